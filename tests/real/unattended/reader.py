"""Follows a page as its reader would, and stands in for GitHub's runner and for Docker's builder."""

import os
import re
import shlex
import string
import sys
from pathlib import Path

import yaml

from tests.support.pages import examples
from tests.support.requirements import require_program

_SHELLS = {"bash": ("--norc", "-eo", "pipefail"), "zsh": ("-fe",), "fish": ("--no-config",)}


def follow(root, page, section=None, *, first="", **variables):
    """Yields the output of each example that is not just a file. `first` is run before each shell example."""
    for example in examples(page):
        if section not in (None, example.section):
            continue
        if example.language == "dockerfile":
            yield _build_image(root, example.text, variables)
        elif example.language == "python":
            yield root.run(sys.executable, "-c", example.text, **variables)
        elif example.file and example.file.startswith(".github/"):
            yield _run_workflow(root, example.text, variables)
        elif example.file:
            (root.folder / example.file).write_text(example.text)
        else:
            shell = (require_program(example.language), *_SHELLS[example.language])
            yield root.run(*shell, "-c", f"{first}\n{example.text}", **variables)


def _run_workflow(root, text, variables):
    """The output of the last step."""
    files = {name: str(root.folder / name) for name in ("GITHUB_ENV", "GITHUB_PATH")}
    for file in files.values():
        Path(file).touch()
    for step in yaml.safe_load(text)["steps"]:
        added, folders = (Path(file).read_text().splitlines() for file in files.values())
        handed_on = dict(line.split("=", 1) for line in added)
        handed_on["PATH"] = ":".join([*reversed(folders), os.environ["PATH"]])
        output = root.run("bash", "-ec", step["run"], **variables | files | handed_on)
    return output


def _build_image(root, text, variables):
    """The output of the last RUN. This machine is the base image."""
    variables = dict(variables)
    for line in text.replace("\\\n", "").splitlines():
        instruction, _, rest = line.partition(" ")
        if instruction == "ENV":
            expanded = string.Template(rest).substitute(os.environ | variables)
            variables |= dict(pair.split("=", 1) for pair in shlex.split(expanded))
        elif instruction == "RUN":
            if mount := re.match(r"--mount=source=(\S+),target=(/opt/\S+)", rest):
                source, target = mount.groups()
                mounted = f"mkdir {target}; mount --bind -o ro {source} {target}"
                rest = f"set -e; {mounted}; ({rest[mount.end() :]}); umount {target}; rmdir {target}"
            output = root.run("sh", "-c", rest, **variables)
        else:
            assert instruction in ("#", "FROM"), line
    return output
