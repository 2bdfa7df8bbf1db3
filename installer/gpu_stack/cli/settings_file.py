"""Reads gpu-stack.toml in the forms that people save it."""

import re
from pathlib import Path
from typing import Any

from gpu_stack.cli.grammar import OPTIONS
from gpu_stack.errors import InputError
from gpu_stack.text import did_you_mean, read_text

FILE_NAME = "gpu-stack.toml"
FORMAT = 1

# 12.6.3 and 580.95.05 are not TOML numbers, but nobody means anything else by them.
_BARE_VERSION = re.compile(r"^([\w-]+ = )([0-9]+(?:\.[0-9]+){2,})(?=[ \t]*(?:#.*)?$)", re.MULTILINE)
# Text copied from a web page has no-break spaces, which TOML does not take for spaces. In a value they stay.
_KEY = re.compile(r"^[^\S\n]*([\w-]+)[^\S\n]*=[^\S\n]*", re.MULTILINE)
_QUOTING = "Put text in straight quotes, and a Windows path in single ones: prefix = 'C:\\cuda'."


def read_settings_file(path: Path) -> dict[str, Any]:
    """Returns the file's values by option name."""
    import tomli

    text = _BARE_VERSION.sub(r'\1"\2"', _KEY.sub(r"\1 = ", read_text(path, "settings file")))
    try:
        # As a float, 9.10 would become 9.1.
        table = tomli.loads(text, parse_float=str)
    except (ValueError, RecursionError) as error:
        raise InputError("bad-settings-file", f"{path} is not valid TOML: {error}.", _QUOTING) from error
    if str(version := table.pop("format", FORMAT)) != str(FORMAT):
        raise InputError(
            "bad-settings-file",
            f"{path} has format {version}, and this release reads format {FORMAT}.",
            "Upgrade install-gpu-stack.",
        )
    settings: dict[str, Any] = {}
    for key, value in table.items():
        name = _option_name(path, key, value)
        if name in settings:
            raise InputError("bad-settings-file", f"{path} sets `{name}` twice.", "Remove one of the two lines.")
        if any(re.search(r"[\x00-\x1f]", str(item)) for item in (value if isinstance(value, list) else [value])):
            message = f"`{key}` in {path} holds a control character: in double quotes, \\t is a tab and \\n a new line."
            raise InputError("bad-settings-file", message, _QUOTING)
        settings[name] = value
    return settings


def _option_name(path: Path, key: str, value: object) -> str:
    name = key.lower().replace("_", "-")
    if isinstance(value, dict):
        raise InputError(
            "unknown-setting", f"{path} has a [{key}] section.", "Remove that line: keys stand at the top."
        )
    if name not in OPTIONS:
        remedy = did_you_mean(name, OPTIONS) + "The keys are the options of `install-gpu-stack --help`."
        raise InputError("unknown-setting", f"{path} has the unknown key `{key}`.", remedy)
    return name
