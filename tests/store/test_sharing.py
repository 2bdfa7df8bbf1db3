"""Stacks that share the files of the store, through the whole command."""

import errno
import json
import os
import shutil
import stat
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

from gpu_stack import api
from gpu_stack.fetch.cache import Cache
from gpu_stack.host import files
from gpu_stack.host.system import user_places
from gpu_stack.model.artifacts import Artifact
from gpu_stack.store.store import Store
from gpu_stack.workflows.lockfile import lock_text, read_whole_lock
from tests.support.command import COMMAND
from tests.support.in_process import ask, refusal
from tests.support.mirror import MACHINE, STACK, library_file
from tests.support.requirements import ON_WINDOWS, posix_only, unavailable
from tests.support.snapshot import contents

SAMPLES = Path(__file__).parents[1] / "samples"
OPTIONS = {
    "driver": "580.95.05",
    "gpu": "8.9",
    "cuda": "13.0.2",
    "cudnn": "9.13.1",
    "profile": "runtime",
    "only": ["cudart", "cudnn"],
}


def install(prefix, *more):
    return ask(*STACK, "--env", "none", "--prefix", prefix, *more)


def cudnn_in(prefix):
    return prefix / ("bin" if ON_WINDOWS else "lib64") / library_file("cudnn", "9.13.1")[0]


def unpacked():
    return {each["unpacked"] for each in ask("cache")["files"]}


def bytes_on_disk(*folders):
    statuses = (path.lstat() for folder in folders for path in folder.rglob("*"))
    return sum({each.st_ino: each.st_size for each in statuses if stat.S_ISREG(each.st_mode)}.values())


def overwrite(path, *, keep_time):
    before = path.stat()
    path.chmod(0o755)
    with path.open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(b"oops")
    path.chmod(before.st_mode)
    if keep_time:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_second_stack_shares_the_files_and_outlives_the_cache(mirror, home):
    install(home / "a")
    mirror.requests.clear()
    assert not api.plan(api.Options(**OPTIONS, prefix=home / "b")).downloads
    install(home / "b", "--offline")
    assert (mirror.requests, unpacked()) == ([], {True})
    assert cudnn_in(home / "a").samefile(cudnn_in(home / "b"))
    assert ON_WINDOWS or stat.S_IMODE(cudnn_in(home / "a").stat().st_mode) == 0o555
    install(home / "b", "--cudnn", "9.12.0")

    folders = (user_places().cache, home / "a", home / "b")
    before = bytes_on_disk(*folders)
    assert ask("cache", "clean")["freed"] == before - bytes_on_disk(*folders) > 0
    assert not any(user_places().cache.iterdir())
    ask("rollback", "--prefix", home / "b")
    assert contents(home / "a") == contents(home / "b")
    ask("verify", "--prefix", home / "b")


@pytest.mark.parametrize("keep_time", [False, True])
def test_a_file_that_is_overwritten_is_found_mended_and_never_handed_on(mirror, home, keep_time):
    install(home / "a")
    install(home / "b")
    right = contents(home / "a")
    overwrite(cudnn_in(home / "a"), keep_time=keep_time)
    for link_mode in ("auto", "copy"):
        shutil.copytree(user_places().cache, home / link_mode)
        offline = ("--offline", "--link-mode", link_mode, "--cache-dir", home / link_mode, "--prefix", home / "c")
        assert "damaged" in refusal(*STACK, *offline, status=4)["message"]
    assert "damaged" in refusal("download", *STACK, "--offline", "--to", home / "bundle", status=4)["message"]
    install(home / "c")
    assert contents(home / "c") == right
    for prefix in (home / "a", home / "b"):
        assert "files-altered" in {each["code"] for each in ask("verify", "--prefix", prefix, status=6)["findings"]}
        assert install(prefix)["changed"]
        assert cudnn_in(prefix).samefile(cudnn_in(home / "c"))
        ask("verify", "--prefix", prefix)


@posix_only("Windows has no modes")
def test_a_file_whose_mode_was_changed_is_copied(mirror, home):
    install(home / "a")
    cudnn_in(home / "a").chmod(0o700)
    install(home / "b", "--offline")
    assert (cudnn_in(home / "b").stat().st_nlink, stat.S_IMODE(cudnn_in(home / "b").stat().st_mode)) == (1, 0o755)


def test_copies_are_written_once_from_the_archive_and_else_from_the_entry(mirror, home):
    install(home / "a", "--link-mode", "copy")
    assert unpacked() == {False}
    install(home / "b", "--offline")
    for archive in user_places().cache.rglob("*.whl"):
        archive.unlink()
    install(home / "c", "--link-mode", "copy", "--offline")
    assert [cudnn_in(home / name).stat().st_nlink for name in "abc"] == [1, 2, 1]
    assert contents(home / "a") == contents(home / "c")
    refusal(*STACK, "--link-mode", "symlink", status=2)


@posix_only("/dev/shm is the other filesystem")
def test_across_filesystems_the_archives_are_kept_and_an_explicit_mode_warns(mirror, home):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other:
        findings = install(Path(other, "a"), "--link-mode", "hardlink")["findings"]
    assert "files-copied" in {each["code"] for each in findings}
    assert unpacked() == {False}


@posix_only("Windows goes by the folder's place")
@pytest.mark.parametrize("mode", [0o2775, 0o777, 0o1777], ids=oct)
def test_entries_are_neither_made_nor_believed_where_others_can_write(mirror, home, mode):
    install(home / "a")
    user_places().cache.chmod(mode)
    error = refusal(*STACK, "--prefix", home / "b", "--offline", status=4)
    assert error["code"] == "not-cached" and "only as unpacked files" in error["message"]
    install(home / "b")
    install(home / "c", "--offline")
    assert cudnn_in(home / "b").stat().st_nlink == 1
    assert unpacked() == {False, True}


@posix_only("it needs a second user")
def test_a_cache_of_another_user_keeps_archives(mirror, home):
    if os.geteuid():
        unavailable("Only root can give a folder away")
    user_places().cache.mkdir(parents=True)
    os.chown(user_places().cache, 61001, 61001)
    install(home / "a")
    assert unpacked() == {False}


def test_runs_side_by_side_fetch_each_archive_once(mirror, home):
    command = [*COMMAND, *STACK, "--env", "none", "--yes", "--quiet", "--prefix"]
    runs = [subprocess.Popen([*command, home / name], stdout=subprocess.DEVNULL) for name in "abc"]
    assert [run.wait() for run in runs] == [0, 0, 0]
    fetched = [each.path for each in mirror.requests if each.path.endswith(".whl")]
    assert (len(fetched), cudnn_in(home / "a").stat().st_nlink) == (len({*fetched}), 4)


@pytest.mark.parametrize("link_mode", ["auto", "copy"])
def test_cleaning_all_the_while_disturbs_no_install(mirror, home, link_mode):
    store, done = Store(Cache(user_places().cache)), threading.Event()

    def clean():
        while not done.wait(0.002):
            store.clean()

    cleaner = threading.Thread(target=clean)
    cleaner.start()
    try:
        for cudnn in ("9.13.1", "9.12.0", "9.13.1"):
            install(home / "a", "--cudnn", cudnn, "--link-mode", link_mode)
        ask("rollback", "--prefix", home / "a")
    finally:
        done.set()
        cleaner.join()
    assert ask("verify", "--prefix", home / "a")["cudnn"] == "9.12.0"


@pytest.mark.parametrize("source", ["wheels", "conda"])
def test_a_bundle_is_written_offline_from_the_entries(mirror, home, source):
    bundle, stack = home / "bundle", (*STACK, "--source", source, "--cuda", "12.9.1", "--cudnn", "9.10.2")
    pinned = install(home / "a", *stack[len(STACK) :])["artifacts"]
    assert ask("download", *stack, "--offline", "--to", bundle)["changed"]
    assert not ask("download", *stack, "--offline", "--to", bundle)["changed"]
    lock = bundle / "gpu-stack.lock"
    assert json.loads(lock.read_text())["format"] == 3

    fresh = (*MACHINE, "--env", "none", "--cache-dir", home / "empty", "--prefix")
    mirror.requests.clear()
    assert ask(*fresh, home / "b", "--from", bundle)["artifacts"] == pinned
    assert not ask(*fresh, home / "b", "--from", bundle)["changed"]
    assert (contents(home / "b"), mirror.requests) == (contents(home / "a"), [])
    packed = next(bundle.glob("*cudnn*"))
    packed.write_bytes(bytes(packed.stat().st_size))
    assert packed.name in refusal(*fresh, home / "c", "--from", bundle, status=2)["message"]
    # The lock still names the real archives, and with a network `download` writes those.
    ask(*fresh, home / "c", "--lock", lock)
    assert contents(home / "c") == contents(home / "a")
    ask("download", *stack, "--to", bundle)
    assert json.loads(lock.read_text())["format"] == 1


def test_the_stored_samples_open(home):
    sample = SAMPLES / "lock-format-3.json"
    assert lock_text(*read_whole_lock(sample)) == sample.read_text()
    shutil.copytree(SAMPLES / "store", home / "cache")
    for folder in (home / "cache", home / "cache" / "unpacked-v1"):
        folder.chmod(0o755)
    store = Store(Cache(home / "cache"))
    (listed,) = store.contents()
    entry = store.entry(Artifact("cudnn", "9", "conda", listed.file, None, listed.sha256))
    assert [(each.name, each.target, b"".join(each.chunks())) for each in entry.members()] == [
        ("lib/libcudnn.so.9", "", b"library"),
        ("lib/libcudnn.so", "libcudnn.so.9", b""),
    ]


@posix_only("Windows has no modes")
def test_a_shared_file_that_was_made_writable_is_mended(mirror, home):
    install(home / "a")
    cudnn_in(home / "a").chmod(0o755)
    assert install(home / "a")["changed"]
    ask("verify", "--prefix", home / "a")
    assert cudnn_in(home / "a").stat().st_nlink == 1


@posix_only("on Windows the log does not tell a link from a copy")
def test_a_stack_that_is_asked_for_copies_later_stops_sharing(mirror, home):
    install(home / "a")
    assert api.plan(api.Options(**OPTIONS, prefix=home / "a", env="system")).to_stage
    assert install(home / "a", "--link-mode", "copy", "--offline")["changed"]
    assert {path.lstat().st_nlink for path in (home / "a/lib64").iterdir() if path.is_file()} == {1}
    assert not install(home / "a", "--link-mode", "copy")["changed"]
    assert not install(home / "a")["changed"]


def test_a_rollback_tells_of_a_backup_that_was_overwritten_through_another_stack(mirror, home):
    install(home / "a")
    install(home / "b")
    install(home / "b", "--cudnn", "9.12.0")
    overwrite(cudnn_in(home / "a"), keep_time=False)
    (finding,) = ask("rollback", "--prefix", home / "b")["findings"]
    assert finding["code"] == "files-altered"
    assert cudnn_in(home / "b").name in finding["message"]


@posix_only("Windows syncs nothing here")
def test_entries_serve_from_a_filesystem_that_cannot_sync(mirror, home, monkeypatch):
    """Such as the SquashFS of an Apptainer image."""
    install(home / "a")
    image, sync_file = shutil.copytree(user_places().cache, home / "image"), files.sync_file

    def sync(path):
        if Path(path).is_relative_to(image):
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        sync_file(path)

    monkeypatch.setattr(files, "sync_file", sync)
    install(home / "b", "--offline", "--cache-dir", image)
    assert contents(home / "b") == contents(home / "a")


@posix_only("it needs a second user")
def test_cleaning_a_teams_cache_leaves_the_entries_of_another_user():
    if os.geteuid():
        unavailable("Only root can act as two users")
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Cache(shutil.copytree(SAMPLES / "store", Path(folder), dirs_exist_ok=True)))
        store.root.chmod(0o755)
        os.chmod(folder, 0o777)
        before = store.contents()
        os.seteuid(61001)
        try:
            assert store.clean() == (0, 0)
        finally:
            os.seteuid(0)
        assert store.contents() == before


def test_links_from_ones_own_read_only_cache_are_not_called_copies(mirror, home, monkeypatch):
    install(home / "a")
    can_write = files.can_write  # No mode would stop root.
    monkeypatch.setattr(files, "can_write", lambda path: Path(path).name != "unpacked-v1" and can_write(path))
    findings = install(home / "b", "--offline", "--link-mode", "hardlink")["findings"]
    assert cudnn_in(home / "a").samefile(cudnn_in(home / "b"))
    assert "files-copied" not in {each["code"] for each in findings}
