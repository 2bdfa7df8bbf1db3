"""Runs a program that may hang or crash, as those that talk to a driver do."""

import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpu_stack.text import decode

PATIENCE = 10.0
"""Seconds. A healthy driver takes a few of them to wake many idle GPUs."""

_GRACE = 0.5
_FIRST_CRASH_STATUS = 0xC0000000  # Windows reports a crash as an exit status; Linux as a negative one.


@dataclass(frozen=True)
class Answer:
    text: str
    """What it printed, followed by a line of ours if it did not end by itself."""
    hung: bool = False


def ask(name: str, command: Sequence[str | Path], patience: float = PATIENCE) -> Answer:
    try:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    except OSError as error:
        return Answer(f"{name} could not be run: {error.strerror}")
    try:
        text = decode(process.communicate(timeout=patience)[0])
    except subprocess.TimeoutExpired as timeout:
        output = timeout.output or b""
        process.kill()
        # A process stuck inside the driver outlives even this, so it is never waited for without a limit.
        with suppress(subprocess.TimeoutExpired):
            output = process.communicate(timeout=_GRACE)[0]
        return Answer(f"{decode(output)}\n{name} did not answer within {patience:g} s", hung=True)
    except BaseException:
        process.kill()
        raise
    return Answer(text if 0 <= process.returncode < _FIRST_CRASH_STATUS else f"{text}\n{name} crashed")
