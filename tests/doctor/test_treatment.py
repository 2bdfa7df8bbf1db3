"""`doctor --fix`, on the loopback mirror."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from gpu_stack import api
from tests.support import command
from tests.support.compile import library_name
from tests.support.examining import examine
from tests.support.in_process import ask, refusal, run
from tests.support.indexes import publish, publish_onnxruntime, unset_pip_and_uv
from tests.support.layouts import make_tree
from tests.support.mirror import MACHINE, STACK, home_snapshot
from tests.support.projects import know_only
from tests.support.requirements import ON_WINDOWS, needs_python_3_11, posix_only
from tests.support.server import Stall
from tests.support.snapshot import snapshot
from tests.support.standins import library, standin
from tests.support.venvs import empty_venv, python_in, site_of

CUDNN, CUBLAS_12, CUBLAS_13 = library_name("cudnn", 9), library_name("cublas", 12), library_name("cublas", 13)
NO_PROVIDER = "Specified provider 'CUDAExecutionProvider' is not in available provider names. onnxruntime"
FIX = ("doctor", "--fix", *MACHINE)


@pytest.fixture(autouse=True)
def only_the_mirrors_releases(mirror, monkeypatch, tmp_path):
    know_only(mirror, monkeypatch)
    unset_pip_and_uv(monkeypatch)
    monkeypatch.chdir(tmp_path)


def log_of(*lines):
    gone = "{}: cannot open shared object file: No such file or directory"
    text = "\n".join(
        line if " " in line else f"Could not locate {line}" if ON_WINDOWS else gone.format(line) for line in lines
    )
    Path("log").write_text(text)
    return "log"


def statuses(answer):
    return [each["status"] for each in answer["fixes"]]


def put(venv, name, version, files):
    metadata = f"{name.replace('-', '_')}-{version}.dist-info"
    files = files | {f"{metadata}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"}
    make_tree(site_of(venv), files | {f"{metadata}/RECORD": ",,\n".join([*files, f"{metadata}/RECORD", ""])})
    return venv


@pytest.fixture
def needy(tmp_path):
    """An environment whose one package links a cuDNN and a CUDA 13 that are nowhere."""
    needed = [standin("cudnn", "9.13.1", tmp_path / "gone"), standin("cudart", "13.0", tmp_path / "gone")]
    calls = "int {0}(), {1}(); int run() {{ return {0}() + {1}(); }}".format("cudnnGetVersion", "cudaRuntimeGetVersion")
    binary = library(calls, tmp_path / "gone" / "core.bin", *needed).read_bytes()
    shutil.rmtree(tmp_path / "gone")
    files = {"speech/__init__.py": "", f"speech/core.{'pyd' if ON_WINDOWS else 'so'}": binary}
    return put(empty_venv(tmp_path / "v"), "speech", "1.0", files)


def test_from_a_log_to_the_cure_and_back(mirror):
    before = home_snapshot()
    refused = run(*FIX, log_of(CUDNN), "--json", status=2).json
    assert (refused["error"]["code"], refused["changed"], mirror.requests) == ("confirmation-needed", False, [])
    assert home_snapshot() == before
    shown = run(*FIX, "log", "--yes").stdout
    assert shown.index("error: ") < shown.index("Fix ") < shown.index("Licences") < shown.index("Installed: ")
    again = ask(*FIX, "log")
    assert (again["changed"], statuses(again), again["fixes"][0]["plan"]["cudnn"]) == (False, ["done"], "9.13.1")
    ask("uninstall")
    assert home_snapshot() == before


def test_an_environment_is_mended_and_examined_again(needy):
    assert run("doctor", *MACHINE, "--for", needy, status=6)
    answer = ask(*FIX, "--for", needy)
    assert (answer["changed"], answer["remaining"], answer["fixes"][0]["plan"]["packages"]) == (True, [], [])
    assert python_in(needy, "-c", "import os; print(os.environ['CUDA_PATH'])") == answer["fixes"][0]["plan"]["prefix"]
    assert ask(*FIX, "--for", needy)["fixes"] == []


def test_an_error_without_a_fix_exits_6_and_the_rest_is_mended():
    answer = ask(*FIX, log_of(CUDNN, "RuntimeError: Torch not compiled with CUDA enabled"), status=6)
    assert (answer["changed"], [each["code"] for each in answer["remaining"]]) == (True, ["cpu-build"])


def test_a_fix_that_fails_exits_6_and_leaves_nothing(mirror):
    before = home_snapshot()
    answer = ask(*FIX, log_of(CUDNN), "--offline", status=6)
    assert (answer["changed"], statuses(answer), mirror.requests, home_snapshot()) == (False, ["failed"], [], before)


@posix_only("the mirror has no whole CUDA from conda for Windows")
def test_sources_mirrors_and_the_cache_reach_the_fix(mirror, monkeypatch, tmp_path):
    monkeypatch.setenv("GPU_STACK_CONDA_CHANNEL", mirror.url("nowhere"))
    places = ("--source", "conda", "--conda-channel", mirror.url("conda"), "--cache-dir", "kept")
    (fix,) = ask(*FIX, log_of(CUDNN), *places)["fixes"]
    assert {each["source"] for each in fix["plan"]["artifacts"]} == {"conda"}
    cached = {each["file"] for each in ask("cache", "--cache-dir", tmp_path / "kept")["files"]}
    assert cached == {each["file"] for each in fix["plan"]["artifacts"]} and "--conda-channel" not in fix["args"]


@posix_only("the mirror has no dev profile for Windows")
def test_fixes_for_one_stack_are_joined():
    answer = ask(
        *FIX,
        log_of(CUBLAS_13, "fatal error: cudnn.h: No such file or directory", "nvcc: command not found"),
        "--prefix",
        "cuda",
        "--offline",
        status=6,
    )
    assert len({tuple(each["fix"]["args"]) for each in answer["findings"]}) > 1
    (fix,) = answer["fixes"]
    assert (fix["plan"]["profile"], fix["plan"]["cuda"], bool(fix["plan"]["cudnn"])) == ("dev", "13.0.2", True)


def test_a_fix_that_would_undo_another_is_left():
    answer = ask(*FIX, log_of(CUBLAS_13, CUBLAS_12), status=6)
    assert statuses(answer) == ["done", "left"]
    assert [each["prefix"] for each in ask("list")["stacks"]] == [answer["fixes"][0]["plan"]["prefix"]]


def test_the_fix_for_another_machine_is_not_run_here(mirror):
    answer = ask(*FIX, log_of("GPU Compute Capability: 7.5", CUDNN), status=6)
    assert (statuses(answer), mirror.requests) == (["left"], [])


@needs_python_3_11
def test_packages_change_only_with_venv(mirror, tmp_path):
    publish(mirror, "numpy", "2.3.0")
    publish_onnxruntime(mirror)
    venv = put(empty_venv(tmp_path / "v"), "onnxruntime", "1.28.0", {"onnxruntime/__init__.py": ""})
    before = snapshot(venv)
    for log in ([], [log_of(NO_PROVIDER)]):
        answer = ask(*FIX, *log, "--for", venv, status=6)
        (finding,) = answer["remaining"]
        assert (finding["fix"], "--venv" in finding["remedy"], snapshot(venv)) == (None, True, before)
        answer = ask(*FIX, *log, "--venv", venv, status=0 if log else 6)
        (fix,) = answer["fixes"]
        # The mirror has no cuFFT, which the second look at the environment finds out.
        assert [each["code"] for each in answer["remaining"]] == ([] if log else ["library-not-found"])
        assert {each["name"]: each["action"] for each in fix["plan"]["packages"]}["onnxruntime-gpu"] == "add"
        assert "CUDA" in python_in(venv, "-c", "import onnxruntime; print(onnxruntime.get_available_providers())")
        ask("rollback", "--for", venv)
    assert ask(*FIX, log_of("Torch not compiled with CUDA enabled"), "--venv", venv, status=6)["fixes"] == []
    assert refusal(*FIX, "--venv", "absent", status=2)["code"] == "not-an-environment"


def test_altered_files_come_back_and_a_missing_stack_is_not_forgotten(tmp_path):
    for name in ("here", "unmounted"):
        ask(*STACK, "--prefix", name)
    (tmp_path / "here" / "version.json").unlink()
    (tmp_path / "unmounted").rename(tmp_path / "away")
    answer = ask(*FIX, "--prefix", "here", status=None)
    assert {each["codes"][0]: each["status"] for each in answer["fixes"]} == {
        "files-altered": "done",
        "stack-missing": "left",
    }
    (tmp_path / "away").rename(tmp_path / "unmounted")
    assert ((tmp_path / "here" / "version.json").exists(), ask("env")["variables"]["CUDA_PATH"]) == (
        True,
        str(tmp_path / "unmounted"),
    )


def test_a_moved_default_is_mended(tmp_path):
    ask(*STACK, "--prefix", "old")
    (tmp_path / "old").rename(tmp_path / "new")
    assert ask(*FIX, "--prefix", "new", status=None)["changed"]
    assert ask("env")["variables"]["CUDA_PATH"] == str(tmp_path / "new")


def test_an_interrupted_install_is_undone(mirror, tmp_path):
    mirror.always(next(path for path in mirror.files if "cudnn-9.13.1-13" in path), Stall(after=10))
    process = subprocess.Popen([*command.COMMAND, *STACK, "-yq", "--prefix", "cuda"])
    assert mirror.stalled.wait(60)
    process.kill()
    process.wait()
    assert ask("doctor", "--fix", status=None)["changed"]
    assert not (tmp_path / "cuda").exists()


def test_a_found_settings_file_cannot_ask_for_fixes(mirror):
    Path("gpu-stack.toml").write_text("fix = true\n")
    assert "changed" not in ask("doctor", *MACHINE, log_of(CUDNN), status=6)
    assert (refusal(*FIX, "log", status=2)["code"], mirror.requests) == ("untrusted-setting", [])


def test_the_api_asks_once_before_any_change(mirror, tmp_path):
    options = api.Options(driver="580.95.05", gpu="8.9", source="wheels", index_url=mirror.url("wheels"), prefix="cuda")
    asked = []
    treatment = api.fix(api.doctor(options, log_of(CUDNN)), confirm=lambda steps: asked.append(len(mirror.requests)))
    assert (asked, treatment.changed, treatment.remaining) == ([0], True, ())


@posix_only("needs a pseudo-terminal")
@pytest.mark.parametrize(("typed", "status"), [(b"y\n", 0), (b"n\n", 2)])
def test_a_piped_log_leaves_the_terminal_for_the_question(needy, typed, status):
    import pty

    ask(*STACK, "--prefix", "cuda", "--env", "none")
    line = shlex.join([*command.COMMAND, *FIX, "-", "--for", str(needy), "--prefix", "cuda"])
    ours, theirs = pty.openpty()
    log_of("Cannot load cudnn shared library. Cannot invoke method cudnnGetVersion")
    # Opening the terminal by name in a new session makes it the controlling one.
    script = f"exec <>{os.ttyname(theirs)} >&0 2>&0; cat log | {line}"
    os.write(ours, typed)
    assert subprocess.run(["sh", "-c", script], start_new_session=True, timeout=120).returncode == status
    assert os.read(ours, 2**16).count(b"[y/N]") == 1
    assert (site_of(needy) / "gpu-stack.pth").exists() == (status == 0)
    os.close(ours)
    os.close(theirs)


def test_an_environments_report_leaves_out_what_it_never_uses(needy, tmp_path):
    ask(*STACK, "--prefix", "other", "--env", "none")
    (tmp_path / "other" / "version.json").unlink()
    standin("cudnn", "8.6.0", tmp_path / "idle")
    make_tree(tmp_path / "idle", {library_name("cufft", 10): "x" * 2000})
    variables = {"CUDA_HOME": tmp_path / "nowhere", "CUDNN_PATH": tmp_path / "nowhere", "path": [tmp_path / "idle"]}
    ask(*STACK, "--for", needy, "--prefix", "own")
    everything = {code for code, _ in examine(tmp_path, **variables).faults}
    assert everything >= {"files-altered", "variable-points-nowhere", "damaged-library"}
    report = examine(tmp_path, *MACHINE, "--for", needy, **variables)
    assert (report.all, {copy["origin"] for copy in report.copies}) == ([], {"ours"})
    (tmp_path / "own" / "version.json").unlink()
    assert examine(tmp_path, *MACHINE, "--for", needy, **variables).faults == [("files-altered", "error")]
