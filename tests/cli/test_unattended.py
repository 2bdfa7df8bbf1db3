import os
import subprocess

import pytest

from gpu_stack.host.system import user_places
from tests.support.command import COMMAND, run
from tests.support.mirror import STACK
from tests.support.requirements import posix_only
from tests.support.snapshot import snapshot


def test_a_mirrors_password_is_in_no_output_and_no_file(mirror, home, tmp_path):
    mirror.login = "me:hunter2"

    def with_login(login, *arguments, status=0):
        address = mirror.url("wheels", login)
        return run(*arguments, *STACK, "-yv", "--source", "wheels", "--index-url", address, status=status).text

    printed = [
        with_login("you:hunter2", "--json", "--prefix", tmp_path / "cuda", status=4),
        with_login("me:hunter2", "download", "--to", tmp_path / "bundle"),
        with_login("me:hunter2", "--prefix", tmp_path / "cuda", "--cache-dir", tmp_path / "cache"),
        with_login("me:hunter2", "uninstall", status=2),
    ]
    assert "hunter2" not in "".join(printed)
    assert "--index-url http://****@127.0.0.1" in (user_places().state / "support.log").read_text("utf-8")
    files = [root / path for root in (home, tmp_path) for path, entry in snapshot(root).items() if entry[0] == "file"]
    assert [file for file in files if b"hunter2" in file.read_bytes()] == []


@posix_only("needs a shell that can close a stream")
def test_closed_streams_do_not_fail_the_job(mirror, tmp_path):
    arguments = [*COMMAND, *STACK, "--yes", "--prefix", tmp_path / "cuda"]
    subprocess.run(["sh", "-c", '"$@" <&- >&- 2>&-', "sh", *arguments], check=True)
    assert (tmp_path / "cuda" / "version.json").is_file()


@pytest.mark.parametrize(
    ("arguments", "status"), [(["doctor", "-"], 6), (["list", "--json"], 0), (["verify"], 2), (["--version"], 0)]
)
def test_a_reader_that_has_left_does_not_change_the_exit_status(arguments, status, monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", "")
    reading, writing = os.pipe()
    os.close(reading)
    log = b"ImportError: libcudnn.so.8: cannot open shared object file: No such file or directory"
    with open(writing, "wb") as closed:
        done = subprocess.run([*COMMAND, *arguments], input=log, stdout=closed, stderr=closed, check=False)
    assert done.returncode == status


@posix_only("Windows has no /dev/full")
def test_output_that_cannot_be_written_is_not_blamed_on_the_stack(monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", "")
    with open("/dev/full", "wb") as full:
        done = subprocess.run([*COMMAND, "list"], stdout=full, stderr=subprocess.PIPE, check=False)
    assert (done.returncode, b"cannot be printed" in done.stderr, b"Exception" in done.stderr) == (5, True, False)
