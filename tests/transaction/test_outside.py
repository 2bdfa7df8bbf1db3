import compileall
import os
import shutil

import pytest

from gpu_stack.transaction.operations import OutsideFile, OutsideLink, RefreshLoaderCache
from tests.support.requirements import posix_only
from tests.support.snapshot import snapshot
from tests.support.transactions import Program, install, refused, rollback, uninstall, write_tree


@pytest.mark.parametrize("order", ["ab", "ba"])
@pytest.mark.parametrize("theirs", [{}, {"site/x.pth": b"theirs"}])
def test_two_stacks_share_a_file_and_leave_in_any_order(root, order, theirs):
    (root / "site").mkdir()
    write_tree(root, theirs)
    before = snapshot(root)
    for name in "ab":
        install(root / name, {}, OutsideFile(root / "site/x.pth", name))
    uninstall(root / order[0])
    assert (root / "site/x.pth").read_text() == order[1]
    uninstall(root / order[1])
    assert snapshot(root) == before


def test_bytecode_goes_with_its_source(root, prefix):
    install(prefix, {}, OutsideFile(root / "site/hook.py", "x = 1\n"))
    assert compileall.compile_dir(root / "site", quiet=1)
    uninstall(prefix)
    assert snapshot(root) == {}


def test_a_folder_that_appeared_beside_our_file_stays(root, prefix):
    install(prefix, {}, OutsideFile(root / "site/x", "1"))
    (root / "site/theirs").mkdir()
    uninstall(prefix)
    assert sorted(snapshot(root)) == ["site", "site/theirs"]


def test_what_the_user_deleted_is_simply_gone(root, prefix):
    install(prefix, {}, OutsideFile(root / "venv/site/x", "1"))
    shutil.rmtree(root / "venv")
    uninstall(prefix)
    assert snapshot(root) == {}


def test_an_edited_file_needs_force_and_is_rescued(root, prefix):
    install(prefix, {}, OutsideFile(root / "x", "ours"))
    (root / "x").write_text("mine")
    with refused("changed-by-user"):
        uninstall(prefix)
    rescued = uninstall(prefix, force=True).rescued
    assert [path.read_text() for path in rescued.rglob("x")] == ["mine"]
    assert not (root / "x").exists()


@posix_only("symbolic links need a privilege on Windows")
def test_a_link_displaces_a_file_and_gives_it_back(root, prefix):
    write_tree(root, {"libs/x.so": Program(b"theirs")})
    before = snapshot(root)
    link = OutsideLink(root / "libs/x.so", prefix / "x.so")
    assert install(prefix, {"x.so": b"ours"}, link) and not install(prefix, {}, link)
    assert (root / "libs/x.so").read_bytes() == b"ours"
    uninstall(prefix)
    assert snapshot(root) == before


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
        install(prefix, {"lib": b"1"}, OutsideFile(root / "x.conf", "x"), RefreshLoaderCache())
    assert "no room" in caught.value.message
    assert snapshot(root) == {}
