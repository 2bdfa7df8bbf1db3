"""GitHub Actions, where a step hands variables to later steps through two files."""

import os
from collections.abc import Iterable

from gpu_stack.environment.variables import ADDED, Variables
from gpu_stack.errors import DiskError


def render(variables: Variables) -> str:
    """NAME=value lines, as GITHUB_ENV holds them."""
    return "".join(f"{name}={value}\n" for name, value in _changes(variables).items())


def append_to_runner_files(variables: Variables) -> None:
    """Does nothing outside a workflow, where no variable names these files."""
    # The runner keeps PATH itself, and puts the last line of GITHUB_PATH first.
    changes = {name: value for name, value in _changes(variables).items() if name not in ("PATH", ADDED + "PATH")}
    _append("GITHUB_ENV", (f"{name}={value}" for name, value in changes.items()))
    _append("GITHUB_PATH", reversed(variables.search_paths["PATH"]))


def _changes(variables: Variables) -> dict[str, str]:
    return {name: value for name, value in variables.changes_to(os.environ).items() if value or name in os.environ}


def _append(variable: str, lines: Iterable[str]) -> None:
    if not (path := os.environ.get(variable)):
        return
    try:
        with open(path, "a", encoding="utf-8", errors="surrogateescape") as stream:
            stream.writelines(f"{line}\n" for line in lines)
    except OSError as error:
        raise DiskError(
            "github-file",
            f"Cannot write to {path}, which {variable} names: {error.strerror}.",
            f"Run this in a workflow step that can reach that file, or unset {variable}.",
        ) from error
