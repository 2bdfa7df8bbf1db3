import shutil
import subprocess
import venv

import pytest

from tests.support.advice import commands_in
from tests.support.command import COMMAND, run
from tests.support.in_process import ask, refusal
from tests.support.mirror import MACHINE, SMALL, STACK, home_snapshot
from tests.support.registry import registry_snapshot
from tests.support.requirements import ON_WINDOWS, posix_only

OLDER = (*MACHINE, *SMALL, "--cuda", "12.9.1", "--cudnn", "9.10.2")


def outside():
    return home_snapshot(), registry_snapshot() if ON_WINDOWS else None


def default():
    return next(stack["cuda"] for stack in ask("list")["stacks"] if stack["default"])


@pytest.mark.parametrize("first_to_go", [0, 1])
def test_use_switches_and_stacks_leave_in_any_order(mirror, home, first_to_go):
    (home / ".profile").write_bytes(b"umask 022\r\n")
    before = outside()
    prefixes = [ask(*STACK)["prefix"], ask(*OLDER)["prefix"]]
    assert default() == "12.9.1"
    assert ask("use", "13")["changed"]
    assert not ask("use", "--prefix", prefixes[0])["changed"]
    assert ask("env")["variables"]["CUDA_HOME"] == prefixes[0]
    ask("uninstall", "--prefix", prefixes.pop(first_to_go))
    assert ask("env")["prefix"] == prefixes[0]
    ask("uninstall")
    assert outside() == before


@posix_only("Windows has no login shell")
def test_a_login_shell_follows_use_and_its_rollback(mirror):
    def cuda_home():
        return subprocess.check_output(["bash", "-lc", 'printf %s "$CUDA_HOME"'], text=True)

    first, second = ask(*STACK)["prefix"], ask(*OLDER)["prefix"]
    assert cuda_home() == second
    ask("use", first)
    assert cuda_home() == first
    ask("rollback")
    assert cuda_home() == second


def test_uninstall_clears_up_after_a_stack_deleted_by_hand(mirror, tmp_path):
    before = outside()
    ask(*STACK, "--prefix", tmp_path / "cuda")
    shutil.rmtree(tmp_path / "cuda")
    assert ask("list")["stacks"] == []
    refusal("env", status=2)
    assert ask("uninstall", "--prefix", tmp_path / "cuda")["changed"]
    assert outside() == before


def test_a_moved_stack_is_mended_by_use(mirror, tmp_path):
    before = outside()
    ask(*STACK, "--prefix", tmp_path / "old")
    (tmp_path / "old").rename(tmp_path / "new")
    ask("use", tmp_path / "new")
    assert ask("env")["variables"]["CUDA_HOME"] == str(tmp_path / "new")
    ask("uninstall")
    assert (outside(), (tmp_path / "new").exists()) == (before, False)


def test_runs_at_once_share_the_cache_the_shell_files_and_a_prefix(mirror, tmp_path):
    before = outside()
    folders = [tmp_path / name for name in ("a", "a", "b")]
    runs = [
        subprocess.Popen([*COMMAND, *STACK, "-yq", "--prefix", str(folder)], stdout=subprocess.PIPE)
        for folder in folders
    ]
    for process in runs:
        process.communicate()
    assert sorted(process.returncode for process in runs) in ([0, 0, 0], [0, 0, 5])
    for folder in folders[1:]:
        assert ask("verify", "--prefix", folder)["findings"] == []
        ask("uninstall", "--prefix", folder)
    assert outside() == before


def test_a_stack_that_is_not_the_default_says_how_to_undo_it(mirror, tmp_path):
    ask(*STACK)
    venv.create(tmp_path / "venv")
    prefix = tmp_path / "older"
    assert f'rollback --prefix "{prefix}"' in run(*OLDER, "--for", tmp_path / "venv", "--prefix", prefix, "-y").stdout
    assert f'add --prefix "{prefix}"' in run("rollback", status=2).stdout
    assert str(tmp_path / "venv") in run("uninstall", "--prefix", prefix, status=2).stdout
    assert "already-visible" in {each["code"] for each in ask("plan", *STACK, "--for", tmp_path / "venv")["findings"]}


def test_every_suggested_undo_names_its_stack(mirror, tmp_path):
    ask(*STACK)
    other = ("--prefix", tmp_path / "other")
    ask(*OLDER, *other, "--env", "none")
    ask(*STACK, *other, "--env", "none")
    remedies = [refusal("rollback", "1", *other, status=5), refusal("rollback", "9", *other, status=2)]
    ask("cache", "drop-backups", *other)
    remedies.append(refusal("rollback", *other, status=5))
    suggested = [words for error in remedies for words in commands_in(error["remedy"])]
    assert suggested == [
        [*words, "--prefix", str(other[1])] for words in (["rollback", "2"], ["history"], ["uninstall"])
    ]


@posix_only("only Linux has LD_LIBRARY_PATH")
def test_a_framework_that_is_only_named_is_not_shadowed_in_silence():
    findings = ask("plan", *MACHINE, "--for", "torch==2.9.0", "--profile", "dev")["findings"]
    assert "shadows-framework" in {each["code"] for each in findings}
