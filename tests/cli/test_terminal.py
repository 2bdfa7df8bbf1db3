import os
import re
import signal
import subprocess
import time

import pytest

from gpu_stack.cli.layout import width_of
from tests.support.command import COMMAND, ask, run
from tests.support.mirror import STACK, home_snapshot
from tests.support.requirements import posix_only
from tests.support.server import Stall


def on_a_terminal(arguments, typed, columns=100, **variables):
    import fcntl
    import pty
    import struct
    import termios

    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    environ = {**os.environ, "TERM": "xterm", "NO_COLOR": "", "COLUMNS": "", **variables}
    process = subprocess.Popen(
        [*COMMAND, *map(str, arguments)], stdin=theirs, stdout=theirs, stderr=theirs, env=environ
    )
    os.close(theirs)
    os.write(ours, typed)
    shown = b""
    with pytest.raises(OSError, match="Input/output"):  # This is how Linux ends a terminal.
        while True:
            shown += os.read(ours, 4096)
    os.close(ours)
    return process.wait(), shown.decode()


@posix_only("needs a pseudo-terminal")
def test_one_question_a_bar_and_colour(mirror, tmp_path):
    arguments = [*STACK, "--prefix", tmp_path / "cuda"]
    status, shown = on_a_terminal(arguments, b"\n", NO_COLOR="1")
    assert (status, "\x1b[1;31m" in shown, (tmp_path / "cuda").exists()) == (2, False, False)
    status, shown = on_a_terminal(arguments, b"y\n")
    assert (status, shown.count("[y/N]"), "B/s" in shown, "\x1b[33mskipped" in shown) == (0, 1, True, True)


@posix_only("needs a pseudo-terminal")
def test_a_narrow_terminal_gets_whole_words_paths_and_commands(mirror, tmp_path):
    prefix = tmp_path / "张三 and me" / "Copy of a stack"
    for arguments in ([*STACK, "--prefix", prefix], ["uninstall"]):
        status, shown = on_a_terminal(arguments, b"y\n", columns=40, NO_COLOR="1")
        lines = [line.rpartition("\r")[2].partition("[y/N] ")[0] for line in shown.split("\r\n")]
        assert status == 0
        assert shown.count(str(tmp_path / "张三")) == shown.count(str(prefix)) >= 2
        for line in (line.removeprefix("Into").strip() for line in lines if width_of(line) >= 40):
            assert re.fullmatch(rf"https://\S+|{re.escape(str(prefix))}\.?|\. '.+/env\.sh'", line)


def test_without_a_terminal_the_output_is_plain_lines(mirror, tmp_path):
    outcome = run(*STACK, "--prefix", tmp_path / "目录 ✓", "--yes")
    assert not {"\r", "\x1b"} & set(outcome.text)
    assert run("uninstall", "--yes", "--quiet").text.count("\n") == 1


def stalled_install(mirror, tmp_path):
    mirror.always(next(path for path in mirror.files if "cudnn-9.13.1-13" in path), Stall(after=10))
    process = subprocess.Popen([*COMMAND, *STACK, "-yq", "--prefix", str(tmp_path / "cuda")], stderr=subprocess.PIPE)
    assert mirror.stalled.wait(60)
    return process


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=posix_only("Windows has no such signal")) for name in ("SIGINT", "SIGTERM")] + ["kill"],
)
def test_a_stalled_install_is_stopped_and_undone(mirror, tmp_path, name):
    before = home_snapshot()
    process = stalled_install(mirror, tmp_path)
    process.kill() if name == "kill" else process.send_signal(getattr(signal, name))
    process.communicate(timeout=30)
    if name == "kill":
        assert ask("rollback")["changed"]
    else:
        assert process.returncode == 130
    assert (list(tmp_path.iterdir()), home_snapshot()) == ([], before)


@posix_only("Windows has no such signal")
def test_ctrl_c_held_down_does_not_stop_the_undo(mirror, tmp_path):
    before = home_snapshot()
    process = stalled_install(mirror, tmp_path)
    while process.poll() is None:
        process.send_signal(signal.SIGINT)
        time.sleep(0.002)
    assert b"Traceback" not in process.communicate()[1]
    # Python gives the signal back to the system just before it exits.
    assert process.returncode in (130, -signal.SIGINT)
    assert (list(tmp_path.iterdir()), home_snapshot()) == ([], before)
