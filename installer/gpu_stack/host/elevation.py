"""The running command, written so that it can be pasted where the user has more rights."""

import os
import shlex
import subprocess
import sys


def elevated_command() -> str:
    """Empty when we are being used as a library, whose caller's command we cannot know."""
    program = os.path.splitext(os.path.abspath(sys.argv[0]))[0]
    if not program.endswith(("install-gpu-stack", os.path.join("gpu_stack", "__main__"))):
        return ""
    # The full path is needed: an administrator's PATH does not have the user's environment on it.
    words = [sys.executable, "-m", "gpu_stack", *sys.argv[1:]]
    if sys.platform == "win32":
        command = subprocess.list2cmdline(words)
        # cmd /c runs a quoted program from PowerShell as well as from cmd.
        return f"cmd /c call {command}" if command.startswith('"') else command
    return shlex.join(["sudo", *words])
