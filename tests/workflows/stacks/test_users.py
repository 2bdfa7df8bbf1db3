"""Who uses which stack, and so what is shared, pruned and uninstalled."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest

from gpu_stack import api
from gpu_stack.host.system import disk_of, user_places
from gpu_stack.transaction.log import Logged
from gpu_stack.workflows import deployment, pythons, records, users
from gpu_stack.workflows.records import record_of
from tests.support import command
from tests.support.faults import Dead, Fault, power_off, watching
from tests.support.in_process import ask, refusal, run
from tests.support.mirror import MACHINE, STACK, teach_catalog
from tests.support.private_root import private_root
from tests.support.projects import OLD_DRIVER, SHOW_RUNTIME, venv_linking
from tests.support.real import CHECKOUT
from tests.support.requirements import posix_only
from tests.support.snapshot import snapshot
from tests.support.stacks import RUNTIME, listed, outside
from tests.support.venvs import empty_venv, install, package, python_in, standin_python


def codes(answer):
    return [each["code"] for each in answer["findings"] if each["severity"] != "info"]


def test_environments_share_a_stack_that_fits_and_prune_takes_it_after_the_last(tmp_path, mirror):
    before, (one, two) = outside(), (venv_linking(tmp_path / name, "13.0") for name in ("one", "two"))
    prefix = ask(*STACK, "--for", one)["prefix"]
    # By itself, the second would get a folder with no cuDNN.
    for words in (("--write-lock", tmp_path / "lock"), ("--prefix", tmp_path / "named")):
        assert ask("plan", *MACHINE, "--for", two, *words)["cudnn"] is None
    assert ask("download", *MACHINE, "--for", two, "--to", tmp_path / "bundle")["cudnn"] is None
    mirror.requests.clear()
    assert f"{prefix} fits, and is shared with {one}" in run(*MACHINE, "--for", two, "--yes").stdout
    assert (mirror.requests, python_in(two, *SHOW_RUNTIME)) == ([], "13000")
    assert not ask(*MACHINE, "--for", two)["changed"]

    shutil.rmtree(one)
    (stack,) = ask("list")["stacks"]
    assert [(each["path"], each["exists"]) for each in stack["environments"]] == [(str(one), False), (str(two), True)]
    assert stack["size"] == sum(each.lstat().st_size for each in Path(prefix).rglob("*") if _is_plain_file(each))
    assert f"used by {one} (deleted)" in run("list").stdout
    assert ask("prune")["removed"] == []
    shutil.rmtree(two)
    assert prefix in run("prune", status=2).stdout
    files = [each.stat() for each in user_places().home.rglob("*") if _is_plain_file(each)]
    pruned = ask("prune")
    assert (pruned["removed"], ask("cache")["files"], outside()) == ([prefix], [], before)
    left = {each.stat().st_ino for each in user_places().home.rglob("*")}
    gone = sum({each.st_ino: each.st_size for each in files if each.st_ino not in left}.values())
    assert pruned["freed"] == pytest.approx(gone, rel=0.01)
    assert not api.prune().changed


def _is_plain_file(path):
    return path.is_file() and not path.is_symlink()


def test_prune_spares_what_the_user_chose_and_what_is_running(tmp_path, env):
    other = venv_linking(tmp_path / "two", "13.0")
    named = ask(*MACHINE, "--for", env, "--prefix", tmp_path / "named")["prefix"]
    unattached = ask(*STACK, "--env", "none")["prefix"]
    loaded, chosen = (ask(*MACHINE, "--for", each)["prefix"] for each in (env, other))
    assert len({named, unattached, loaded, chosen}) == 4
    ask("use", chosen)
    library = next(each for each in Path(loaded).rglob("*cudart*") if _is_plain_file(each))
    code = "import ctypes, sys; ctypes.CDLL(sys.argv[1]); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code, library], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        for each in (env, other):
            shutil.rmtree(each)
        answer = ask("prune")
        job.communicate(b"\n")
    assert (job.returncode, answer["removed"], codes(answer)) == (0, [], ["stack-in-use"])
    assert ask("prune")["removed"] == [loaded]


def test_an_environment_on_another_disk_is_not_gone(tmp_path, env, monkeypatch):
    """tests/real unmounts a real one."""
    with monkeypatch.context() as mounted:
        mounted.setattr(records, "disk_of", lambda path: "1 /usb" if path == env else disk_of(path))
        prefix = ask(*MACHINE, "--for", env)["prefix"]
    second = venv_linking(tmp_path / "two", "12.9")
    ask(*MACHINE, "--for", second)
    shutil.rmtree(env.parent)
    assert ask("uninstall", "--for", second)["removed"] == ask("prune")["removed"] == []
    assert listed() == {prefix: {str(env): "unreachable"}}
    assert ask("uninstall", "--for", env)["removed"] == [prefix]


def test_a_remade_environment_is_noticed_and_mended_but_a_detached_one_is_not(tmp_path, env, mirror):
    other = venv_linking(tmp_path / "two", "12.9")
    (prefix,) = {ask(*MACHINE, "--for", each)["prefix"] for each in (other, env)}
    ask("uninstall", "--for", other)
    assert listed() == {prefix: {str(env): "attached"}}
    for mend in ((*MACHINE, "--for", env), ("doctor", "--fix", *MACHINE, "--for", env)):
        shutil.rmtree(env)
        venv_linking(env, "12.9")
        assert (codes(ask("list")), ask("prune")["removed"]) == (["environment-remade"], [])
        assert "environment-remade" in codes(ask("doctor", *MACHINE, "--for", env, status=None))
        assert refusal("env", "--for", env, status=2)["code"] == "environment-remade"
        mirror.requests.clear()
        ask(*mend)
        assert (mirror.requests, python_in(env, *SHOW_RUNTIME), codes(ask("list"))) == ([], "12090", [])


def test_env_run_and_verify_act_on_the_environments_stack(tmp_path, env, monkeypatch):
    elsewhere = ask(*MACHINE, *RUNTIME, "--env", "none", "--cuda", "12", "--prefix", tmp_path / "elsewhere")["prefix"]
    assert "stack-not-seen" in codes(ask("verify", "--for", env, status=6))
    assert "no stack of its own" in run("run", "--for", env, "--", "python", status=2).stderr
    assert refusal("env", "--for", "torch", status=2)["code"] == "not-an-environment"
    prefix = ask(*MACHINE, "--for", env)["prefix"]
    newest = ask(*STACK)["prefix"]
    assert ask("verify", "--for", env)["prefix"] == ask("env", "--for", env.parent)["prefix"] == prefix
    assert ask("env", "--for", env, "--prefix", elsewhere)["prefix"] == elsewhere
    code = "import os, sys; print(sys.prefix, os.environ['_GPU_STACK_RUNNING'])"
    assert command.run("run", "--for", env, "--", "python", "-c", code).stdout == f"{env} {prefix}\n"
    monkeypatch.setenv("GPU_STACK_FOR", str(env))
    assert ask("env")["prefix"] == newest
    venv_linking(env, "13.0")
    assert "stack-unfit" in codes(ask("verify", status=6))


@pytest.mark.parametrize("is_own", [True, False])
def test_use_attaches_an_environment_if_the_stack_fits(tmp_path, env, monkeypatch, is_own):
    stack, wrong = tmp_path / "shared", venv_linking(tmp_path / "two", "13.0")
    with monkeypatch.context() as administrator:
        if not is_own:
            for name in ("HOME", "USERPROFILE", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
                administrator.setenv(name, str(tmp_path / "administrator"))
            teach_catalog()
        ask(*OLD_DRIVER, *RUNTIME, "--env", "none", "--prefix", stack)
    if not is_own:
        # Root and Wine may write anywhere. tests/real has a real second user.
        monkeypatch.setattr("gpu_stack.workflows.stacks.can_write", lambda path: not path.is_relative_to(stack))
    before = snapshot(stack, [".gpu-stack"] * is_own), snapshot(env), outside()
    assert "CUDA 13" in refusal("use", stack, "--for", wrong, status=3)["message"]
    assert ask("use", stack, "--for", env)["changed"]
    assert not ask("use", stack, "--for", env)["changed"]
    assert not ask(*MACHINE, "--for", env)["changed"]
    assert (python_in(env, *SHOW_RUNTIME), listed()) == ("12090", {str(stack): {str(env): "attached"}})
    assert ask("verify", "--for", env)["prefix"] == str(stack)
    if not is_own:
        assert snapshot(stack) == before[0]
        assert refusal("upgrade", stack, status=5)["code"] == "permission-denied"
        stack.rename(tmp_path / "away")
        assert (codes(ask("list")), python_in(env, "-B", "-c", "import os; print(os.getenv('CUDA_PATH'))")) == (
            ["stack-missing"],
            "None",
        )
        (tmp_path / "away").rename(stack)
    answer = ask("uninstall", "--for", env)
    assert (answer["prefix"], answer["removed"]) == (str(stack), [])
    assert (snapshot(stack, [".gpu-stack"] * is_own), snapshot(env), outside()) == before


def test_uninstall_takes_one_stack_by_name_or_all_of_them(tmp_path, env, home, monkeypatch):
    before = outside(), snapshot(env)
    prefixes = [ask(*words)["prefix"] for words in (STACK, (*MACHINE, *RUNTIME), (*MACHINE, "--for", env))]
    message = refusal("uninstall", "13", status=2)["message"]
    assert [prefix in message for prefix in prefixes] == [True, True, False]
    for words in (("13", "--all"), ("--for", env, "--all"), ("--prefix", prefixes[0], "--all"), ("",)):
        refusal("uninstall", *words, status=2)
    assert "The cache still holds" in run("uninstall", Path(prefixes[1]).name, "--yes").stdout
    shutil.rmtree(prefixes.pop(0))
    monkeypatch.chdir(tmp_path)
    Path("gpu-stack.toml").write_text("all = true")
    assert refusal("uninstall", status=2)["code"] == "untrusted-setting"
    assert ask("uninstall", "--config", "gpu-stack.toml")["removed"] == prefixes[1:]
    assert ((outside(), snapshot(env)), user_places().cache.exists()) == (before, False)
    assert not api.uninstall_all().changed


@pytest.mark.parametrize("carry", [shutil.move, partial(shutil.copytree, symlinks=True)], ids=["moved", "copied"])
def test_an_environment_that_brings_its_hook_to_a_new_place_is_recorded_there(tmp_path, env, carry):
    prefix = ask(*MACHINE, "--for", env)["prefix"]
    for name, words in (("second", MACHINE), ("third", ("use", prefix))):
        carry(env, new := tmp_path / name)
        shutil.rmtree(env, ignore_errors=True)
        assert f"deleted or moved {tmp_path / 'one' / '.venv'}" in run("prune", status=2).stdout
        assert [ask(*words, "--for", new)["changed"] for _ in range(2)] == [True, False]
        assert (ask("prune")["removed"], python_in(new, *SHOW_RUNTIME)) == ([], "12090")
        env = new
    assert ask("uninstall", "--for", env)["removed"] == [prefix]
    assert not list(env.rglob("*.pth"))


def test_list_stars_only_the_stack_that_terminals_see(env):
    ask(*MACHINE, "--for", env)
    assert "*" not in run("list").stdout
    last = ask(*STACK, "--env", "none")["prefix"]
    assert run("list").stdout.endswith(f"names no stack acts on {last}.\n")
    ask("use", last)
    row, legend = (line for line in run("list").stdout.splitlines() if line.startswith("*"))
    assert ("13.0.2" in row, "default stack" in legend) == (True, True)


def test_uninstall_stops_where_two_stacks_could_be_meant(tmp_path):
    named, usual = (ask(*STACK, *words)["prefix"] for words in (("--prefix", tmp_path / "13.0"), ()))
    assert ask("use", "13.0")["prefix"] == named
    assert f"{named}, {usual}" in refusal("uninstall", "13.0", status=2)["message"]
    for job in ("uninstall", "upgrade"):
        assert refusal(job, usual, "--prefix", named, status=2)["code"] == "usage"


@posix_only("the stand-in Python is a shell script")
@pytest.mark.parametrize("words", [("prune",), ("uninstall", "--all")], ids=" ".join)
def test_a_fetched_python_goes_once_no_environment_can_need_it(tmp_path, monkeypatch, words):
    before, python, app = outside(), standin_python(tmp_path), package(tmp_path, "app", "1.0")
    here, away, theirs = (tmp_path / name for name in ("here", "away", "theirs"))
    prefix = user_places().data / f"python-{python.version}"
    install(here, [app], python=python)
    assert ask(*words)["removed"] == []
    with monkeypatch.context() as mounted:
        mounted.setattr(pythons, "disk_of", lambda path: "1 /usb")
        install(away, [app], python=python)
    for each in (here, away):
        shutil.rmtree(each)
    assert ask(*words)["removed"] == [], "one of the disks is not mounted"

    def made_by_the_user(root):
        settings = empty_venv(root) / "pyvenv.cfg"
        settings.write_text(f"{settings.read_text()}home = {prefix / 'bin'}\n")

    made_by_the_user(theirs)
    ask(*STACK, "--for", theirs)
    made_by_the_user(away)
    assert ask("uninstall", "--for", away)["removed"] == []
    shutil.rmtree(away)
    assert ask("uninstall", "--for", away)["removed"] == []
    assert str(prefix) not in ask(*words)["removed"]
    shutil.rmtree(theirs)
    assert f"the Python in {prefix}, for the deleted or moved {here}" in run(*words, status=2).stdout
    assert (str(prefix) in ask(*words)["removed"], outside()) == (True, before)


@posix_only("it needs a mount namespace")
def test_use_for_everyone_says_how_to_replace_hard_links(tmp_path):
    prefix = Path(ask(*STACK, "--env", "none", "--link-mode", "hardlink")["prefix"])
    with private_root(tmp_path / "root") as root:
        answer = json.loads(root.run(*command.COMMAND, "use", prefix, "--env", "system", *MACHINE, "--yes", "--json"))
        (fix,) = (each["fix"] for each in answer["findings"] if each["code"] == "files-shared")
        root.run(*command.COMMAND, *fix["args"], "--yes")
    assert {each.stat().st_nlink for each in prefix.glob("lib*/*.so*")} == {1}


def test_after_a_kill_doctor_names_the_environment_and_uninstall_the_stack(tmp_path, monkeypatch):
    env, stack = empty_venv(tmp_path / "venv"), tmp_path / "stack"
    with monkeypatch.context() as dying, ExitStack() as dead, pytest.raises(Dead):
        dying.setattr(
            deployment.Deployment, "check", lambda _: dead.enter_context(watching(Fault(0, power_off, lasting=True)))
        )
        install(env, [package(tmp_path, "app", "1.0")], stack=stack)
    fixes = [each["fix"]["args"] for each in ask("doctor", status=6)["findings"] if each["fix"]]
    assert ["rollback", "--for", str(env)] in fixes
    assert f"remove the stack in {stack}" in run("uninstall", "--for", env, status=2).stdout
    assert ask("uninstall", "--for", env)["removed"] == [str(stack)]


def test_the_stored_record_opens(tmp_path):
    logged = Logged(str(tmp_path), "1-00000000")
    os.makedirs(logged.folder)
    shutil.copy(CHECKOUT / "tests/samples/stack-log-1.jsonl", logged.log.path)
    logged = Logged(str(tmp_path), logged.name)
    record = record_of(logged)
    assert (record.driver, record.gpus, record.is_named) == ("580.95.05", ("8.9",), False)
    assert (record.asked[0].cuda, record.asked[0].environments) == ("13", ("/home/ada/speech/.venv",))
    assert users.detached_from(logged) == [record.places[0].hook]
    assert json.loads(json.dumps(record.to_json())) == logged.note["record"] | {"previous": None}
    logged.note["record"]["format"] = 2
    with pytest.raises(api.DiskError, match="newer"):
        record_of(logged)
