"""Where the user's conda or mamba settings say that a channel is."""

import os
from pathlib import Path
from typing import Any

from gpu_stack.errors import InputError
from gpu_stack.host.system import IS_WINDOWS
from gpu_stack.text import read_text

_FILE_NAMES = (".condarc", "condarc", ".mambarc")


def configured_channel(name: str) -> str | None:
    """None when the settings leave the channel at its usual address."""
    variables = {
        "channel_alias": os.environ.get("CONDA_CHANNEL_ALIAS"),
        "channels": os.environ.get("CONDA_CHANNELS", "").split(","),
    }
    layers = [variables, *map(_parse, reversed(_files()))]
    candidates = [
        *(url for layer in layers for url in _texts(_lookup(layer, "mirrored_channels", name))),
        *(url for layer in layers for url in _texts(layer.get("channels")) if url.endswith(f"/{name}")),
        *(f"{url}/{name}" for layer in layers for url in _texts(_lookup(layer, "custom_channels", name))),
        *(f"{url}/{name}" for layer in layers for url in _texts(layer.get("channel_alias"))),
    ]
    return next((url for url in candidates if "://" in url or os.path.isabs(url)), None)


def _lookup(layer: dict[str, Any], key: str, name: str) -> Any:
    return layer[key].get(name) if isinstance(layer.get(key), dict) else None


def _texts(value: Any) -> list[str]:
    values = value if isinstance(value, list) else [value]
    return [os.path.expandvars(text).strip().rstrip("/") for text in values if isinstance(text, str) and text.strip()]


def _files() -> list[Path]:
    """A later one beats an earlier one."""
    home = Path(os.path.expanduser("~"))
    folders = [
        *([Path("C:/ProgramData/conda")] if IS_WINDOWS else [Path("/etc/conda"), Path("/var/lib/conda")]),
        *_named("CONDA_ROOT", "MAMBA_ROOT_PREFIX"),
        *(program.parent.parent for program in _named("CONDA_EXE")),
        *(folder / "conda" for folder in _named("XDG_CONFIG_HOME")),
        home / ".config" / "conda",
        home / ".conda",
        home,
        *_named("CONDA_PREFIX"),
    ]
    files = [path for folder in folders for path in _files_in(folder)] + _named("CONDARC", "MAMBARC")
    return [path for path in files if os.path.isfile(path) and os.access(path, os.R_OK)]


def _files_in(folder: Path) -> list[Path]:
    parts = sorted((folder / "condarc.d").glob("*.y*ml")) if os.path.isdir(folder / "condarc.d") else []
    return [*(folder / name for name in _FILE_NAMES), *parts]


def _named(*variables: str) -> list[Path]:
    return [Path(os.environ[variable]) for variable in variables if os.environ.get(variable)]


def _parse(path: Path) -> dict[str, Any]:
    import yaml

    try:
        settings = yaml.safe_load(read_text(path, "conda settings file"))
    except (yaml.YAMLError, ValueError, RecursionError):
        # The parser's own message quotes the line, which may hold a password.
        raise InputError(
            "bad-conda-settings",
            f"conda's settings in {path} are not valid YAML, so we cannot tell which mirror to use.",
            "Mend the file, or name the channel's address with --conda-channel.",
        ) from None
    return settings if isinstance(settings, dict) else {}
