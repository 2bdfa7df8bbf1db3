import os
import shutil

import pytest

from gpu_stack.transaction.operations import BlockClaim, RefreshLoaderCache
from tests.support.requirements import posix_only
from tests.support.snapshot import snapshot
from tests.support.transactions import Program, install, refused, rollback, uninstall, write_tree


def test_a_folder_that_appeared_beside_our_file_stays(root, prefix):
    install(prefix, {}, BlockClaim(root / "site/x", "1"))
    (root / "site/theirs").mkdir()
    uninstall(prefix)
    assert sorted(snapshot(root)) == ["site", "site/theirs"]


def test_what_the_user_deleted_is_simply_gone(root, prefix):
    install(prefix, {}, BlockClaim(root / "venv/site/x", "1"))
    shutil.rmtree(root / "venv")
    uninstall(prefix)
    assert snapshot(root) == {}


@pytest.fixture
def ldconfig(home, monkeypatch):
    """Puts a script first on PATH, so that this machine's own loader cache is never touched."""
    monkeypatch.setenv("PATH", str(home), prepend=os.pathsep)
    return lambda script: write_tree(home, {"ldconfig": Program(f"#!/bin/sh\n{script}\n".encode())})


@posix_only("ldconfig")
def test_the_loader_cache_is_refreshed_after_each_change_and_undo(root, prefix, home, ldconfig):
    ldconfig(f"echo $(cat {prefix}/lib 2>/dev/null) >> {home}/seen")
    assert install(prefix, {"lib": b"one"}, RefreshLoaderCache())
    assert not install(prefix, {"lib": b"one"}, RefreshLoaderCache())
    install(prefix, {"lib": b"two"})
    rollback(prefix)
    uninstall(prefix)
    assert (home / "seen").read_text().splitlines() == ["one", "two", "one", ""]


@posix_only("ldconfig")
def test_a_failing_ldconfig_undoes_the_install(root, prefix, ldconfig):
    ldconfig("echo no room >&2; exit 1")
    with refused("ldconfig-failed") as caught:
        install(prefix, {"lib": b"1"}, BlockClaim(root / "x.conf", "x"), RefreshLoaderCache())
    assert "no room" in caught.value.message
    assert snapshot(root) == {}
