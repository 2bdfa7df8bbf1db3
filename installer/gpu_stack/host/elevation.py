"""Our own command, written so that it can be pasted into another terminal."""

import os
import re
import shlex
import sys
from collections.abc import Sequence

from gpu_stack.host.pasting import quoted


def elevated_command() -> str:
    """What to run with more rights, each command in backticks.

    Empty when we are being used as a library, whose caller's command we cannot know.
    """
    program = os.path.splitext(os.path.abspath(sys.argv[0]))[0]
    if not program.endswith(("install-gpu-stack", os.path.join("gpu_stack", "__main__"))):
        return ""
    # The full path is needed: an administrator's PATH does not have the user's environment on it.
    words = [sys.executable, "-m", "gpu_stack", *sys.argv[1:]]
    if sys.platform != "win32":
        return f"`{shlex.join(['sudo', *words])}`"
    command = _windows_command(words)
    # cmd /c runs a quoted program from PowerShell as well as from cmd.
    starter = "cmd /c call " if command.startswith(('"', "'")) else ""
    # An administrator's terminal opens in System32, where relative paths and gpu-stack.toml would not be found.
    return f"`{_windows_command(['pushd', os.getcwd()])}` and then `{starter}{command}`"


def _windows_command(words: Sequence[str]) -> str:
    return " ".join(word if re.fullmatch(r"[\w.:\\/=+~-]+", word) else quoted(word) for word in words)
