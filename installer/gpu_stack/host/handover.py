"""Runs another program in our place."""

import os
import signal
import sys
from collections.abc import Mapping, Sequence

from gpu_stack.errors import InputError


def hand_over(command: Sequence[str], environ: Mapping[str, str]) -> int:
    """The program is looked up on the PATH of `environ`. Signals and the exit status are its own."""
    try:
        if sys.platform == "win32":
            import shutil
            import subprocess

            # Windows cannot replace a process, so we wait for the program, and leave Ctrl-C to it.
            signal.signal(signal.SIGINT, lambda _number, _frame: None)
            program = shutil.which(command[0], path=environ.get("PATH")) or command[0]
            return subprocess.call([program, *command[1:]], env=environ)
        # Python ignores these, and the program would inherit that.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.execvpe(command[0], list(command), environ)
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        remedy = "Check its name. nvcc is in a stack only with the dev or full profile."
        raise InputError("cannot-run", f"Cannot run {command[0]!r}: {reason}.", remedy) from error
