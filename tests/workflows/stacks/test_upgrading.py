"""`upgrade`: what moves to the newer stack, what stays, and the way back."""

import shutil
from contextlib import ExitStack

from gpu_stack import api
from gpu_stack.errors import CheckError
from gpu_stack.host.system import current_platform
from gpu_stack.model.progress import Progress
from gpu_stack.workflows import deployment, runs, upgrading
from tests.support.in_process import ask, refusal, run
from tests.support.mirror import MACHINE, SMALL
from tests.support.projects import OLD_DRIVER, SHOW_RUNTIME, venv_linking
from tests.support.snapshot import snapshot
from tests.support.stacks import RUNTIME, default, listed, outside
from tests.support.venvs import empty_venv, python_in


def stack_of(env):
    return python_in(env, "-B", "-c", "import os; print(os.environ['CUDA_PATH'])")


def test_upgrade_moves_the_default_and_its_environments_and_one_rollback_returns(tmp_path, monkeypatch):
    env = empty_venv(tmp_path / "venv")
    old = ask(*OLD_DRIVER, *RUNTIME)["prefix"]
    ask("use", old, "--for", env)
    before = outside(), snapshot(env)
    # With no driver to be found or described, it is the one on record.
    monkeypatch.setattr("gpu_stack.detect.machine._this_machine", lambda _: api.Machine(current_platform()))
    assert not ask("upgrade")["changed"]
    shown = run("upgrade", "--driver", "580.95.05", status=2).stdout
    assert all(words in shown for words in ("CUDA 12.9.1 -> 13.0.2", "was 576.57", "the default", str(env), "8.9"))

    def fail(_self):
        assert (default()["prefix"], stack_of(env)) == (old, old)
        raise CheckError("broken", "It does not work.", "None.")

    with monkeypatch.context() as broken:
        broken.setattr(deployment.Deployment, "check", fail)
        refusal("upgrade", *MACHINE, status=6)
    assert (outside(), snapshot(env)) == before
    answer = ask("upgrade", *MACHINE)
    new = answer["prefix"]
    assert (answer["cuda"], answer["cudnn"], answer["previous"]["prefix"]) == ("13.0.2", None, old)
    assert (default()["prefix"], stack_of(env), listed()) == (new, new, {old: {}, new: {str(env): "attached"}})
    assert not ask("upgrade", *MACHINE)["changed"]
    assert not ask("upgrade", "12", *MACHINE)["changed"]
    ask("rollback")
    assert (outside(), snapshot(env)) == before
    ask("upgrade", *MACHINE)
    ask("rollback", "--for", env)
    assert (default()["prefix"], stack_of(env)) == (new, old)


def test_a_stack_of_the_users_own_outlives_its_environments_across_upgrades(tmp_path, env):
    pinned = ask(*MACHINE, "--for", env, "--cuda", "12.9")["prefix"]
    ask("use", pinned)
    shutil.rmtree(env)
    assert not ask("upgrade", *MACHINE)["changed"]
    ask("uninstall")
    plain = ask(*OLD_DRIVER, *RUNTIME, "--env", "none")["prefix"]
    ask("use", plain, "--for", empty_venv(env))
    assert ask("upgrade", *MACHINE)["prefix"] != plain
    shutil.rmtree(env)
    assert ask("prune")["removed"] == []


def test_upgrade_follows_the_packages_and_keeps_pins(tmp_path, env):
    pinned = ask(*OLD_DRIVER, *SMALL, "--cudnn", "9.10.2", "--cuda", "12")["prefix"]
    assert "--cuda" in run("upgrade", *MACHINE).stdout
    old = ask(*OLD_DRIVER, "--for", env)["prefix"]
    assert not ask("upgrade", old, *MACHINE)["changed"]
    venv_linking(env, "13.0")
    assert refusal("upgrade", "12", *MACHINE, status=2)["code"] == "ambiguous-stack"
    assert ask("upgrade", old, *MACHINE)["cuda"] == "13.0.2"
    assert (python_in(env, *SHOW_RUNTIME), default()["prefix"]) == ("13000", pinned)
    ask("rollback")
    assert (stack_of(env), default()["prefix"]) == (old, pinned)
    ask("upgrade", old, *MACHINE)
    assert ask("prune")["removed"] == [old]
    for words in ((), ("--for", env)):
        assert refusal("rollback", *words, status=2)["code"] == "old-stack-gone"
    assert python_in(env, *SHOW_RUNTIME) == "13000"


def test_a_named_folder_is_upgraded_where_it_is_and_a_lock_is_not(tmp_path):
    named, locked = (("--prefix", tmp_path / name, "--env", "none") for name in ("named", "locked"))
    ask("plan", *OLD_DRIVER, *RUNTIME, "--write-lock", tmp_path / "lock")
    ask(*OLD_DRIVER, "--lock", tmp_path / "lock", *locked)
    assert "pins these versions" in run("upgrade", locked[1], *MACHINE).stdout
    ask(*OLD_DRIVER, *RUNTIME, *named)
    before = snapshot(named[1], [".gpu-stack"])
    answer = ask("upgrade", named[1], *MACHINE)
    assert (answer["prefix"], answer["cuda"]) == (str(named[1]), "13.0.2")
    ask("rollback")
    assert snapshot(named[1], [".gpu-stack"]) == before


def test_another_stacks_upgrade_that_was_only_running_is_no_change(tmp_path, monkeypatch):
    idle, busy = tmp_path / "idle", tmp_path / "busy"
    for prefix in (idle, busy):
        ask(*MACHINE, *RUNTIME, "--prefix", prefix, "--env", "none")
    with ExitStack() as other_run:
        locked = other_run.enter_context(runs.changing(busy, Progress()))
        other_run.enter_context(locked.begin("upgrade"))
        awaited = []

        def once_it_has_ended(prefix, *rest, **options):
            awaited.append(prefix)
            other_run.close()
            return runs.changing(prefix, *rest, **options)

        monkeypatch.setattr(upgrading, "changing", once_it_has_ended)
        assert (ask("upgrade", idle, *MACHINE)["changed"], awaited) == (False, [busy])


def test_stacks_with_no_record_list_upgrade_and_go(tmp_path, env, monkeypatch):
    before = outside()
    with monkeypatch.context() as released:
        released.setattr(deployment, "record_for", lambda *_: None)
        plain = ask(*MACHINE, *SMALL, "--cuda", "13.0.2", "--cudnn", "9.12.0")["prefix"]
        attached = ask(*MACHINE, "--for", env)["prefix"]
        held = ask(*OLD_DRIVER, *RUNTIME, "--prefix", tmp_path / "held", "--env", "none")["prefix"]
    assert listed() == {plain: {}, attached: {str(env): "attached"}, held: {}}
    assert "not on record" in run("upgrade", held, *MACHINE).stdout
    answer = ask("upgrade", *MACHINE)
    assert (answer["cuda"], answer["cudnn"], answer["profile"]) == ("13.0.2", "9.13.1", "runtime")
    shutil.rmtree(env)
    assert listed()[attached] == {str(env): "unreachable"}, "an empty folder may be where a disk belongs"
    (env.parent / "main.py").touch()
    assert ask("prune")["removed"] == [attached]
    assert len(ask("uninstall", "--all")["removed"]) == 3
    assert outside() == before
