"""Runs the command line in a process of its own, as a user's script would."""

import json
import subprocess
import sys
from dataclasses import dataclass

COMMAND = [sys.executable, "-m", "gpu_stack"]


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def text(self):
        return self.stdout + self.stderr

    @property
    def json(self):
        answer = json.loads(self.stdout)
        assert answer["schema"] == 1
        return answer


def run(*arguments, status=0, stdin=b"", **options):
    """Asserts the exit status, unless `status` is None."""
    process = subprocess.run([*COMMAND, *map(str, arguments)], input=stdin, capture_output=True, check=False, **options)
    encoding = "mbcs" if sys.platform == "win32" else "utf-8"
    streams = (data.decode(encoding, "replace").replace("\r\n", "\n") for data in (process.stdout, process.stderr))
    outcome = Outcome(process.returncode, *streams)
    assert "Traceback" not in outcome.text
    assert status in (None, outcome.status), outcome.text
    return outcome


def ask(*arguments, status=0, runner=run, **options):
    """The JSON answer of a command that is told to go ahead."""
    return runner(*arguments, "--yes", "--json", status=status, **options).json


def refusal(*arguments, status, **options):
    error = ask(*arguments, status=status, **options)["error"]
    assert error["message"]
    assert error["remedy"]
    return error
