"""Pastes quoted words into the real shells."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import gpu_stack
from gpu_stack.host.pasting import quoted
from tests.support.odd_names import ODD_NAMES
from tests.support.requirements import posix_only, require_program, windows_only

WORDS = [*ODD_NAMES, "plain", "a\\\\b'", "a\u201cb", "50%", "c:\\a b\\%OS%\\"]


@posix_only("these shells are Linux programs")
@pytest.mark.parametrize("shell", ["dash", "bash", "zsh", "fish"])
def test_linux_shells(shell):
    script = f"printf '%s\\0' {' '.join(map(quoted, WORDS))}"
    assert subprocess.check_output([require_program(shell), "-c", script]).decode().split("\0")[:-1] == WORDS


@posix_only("Wine has no PowerShell")
def test_powershell(monkeypatch):
    shell = require_program("pwsh")
    # A last backslash is doubled, for the program that PowerShell hands it to.
    words = [word for word in WORDS if not word.endswith("\\")]
    with monkeypatch.context() as windows:
        windows.setattr(sys, "platform", "win32")
        windows.delenv("PROMPT", raising=False)
        script = f"ConvertTo-Json @({','.join(map(quoted, words))})"
    assert json.loads(subprocess.check_output([shell, "-NoProfile", "-Command", script])) == words


@windows_only("cmd")
def test_cmd(monkeypatch):
    monkeypatch.setenv("PROMPT", "$P$G")
    show = [sys.executable, "-c", "import json, sys; print(json.dumps(sys.argv[1:]))"]
    line = " ".join(map(quoted, [*show, *WORDS]))
    assert json.loads(subprocess.check_output(f'{os.environ["COMSPEC"]} /s /c "{line}"')) == WORDS


def test_no_command_quotes_a_path_by_hand():
    sources = Path(gpu_stack.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if re.search(r"""--\w+ ["']\{""", path.read_text("utf-8"))] == []
