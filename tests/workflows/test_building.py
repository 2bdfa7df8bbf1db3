"""Packages that build from source, with the real uv. Their tiny build backend notes what it was given."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from gpu_stack.model.artifacts import Artifact
from gpu_stack.venvs.sdists import read_source
from tests.support.in_process import ask, refusal
from tests.support.indexes import publish, publish_file, publish_torch, source_archive, unset_pip_and_uv
from tests.support.mirror import MACHINE, home_snapshot, library_file
from tests.support.requirements import posix_only
from tests.support.snapshot import snapshot
from tests.support.standins import library
from tests.support.venvs import empty_venv, python_in, site_of

CUDA = (*MACHINE, "--cuda", "13.0.2")
BACKEND = """
import json, os, shutil, zipfile

def build_wheel(folder, config_settings=None, metadata_directory=None):
    stem, seen = os.path.basename(os.getcwd()), dict(os.environ)
    module = stem.partition("-")[0]
    files = {module + "/__init__.py": "", stem + ".dist-info/METADATA": open("PKG-INFO").read()}
    exec(open("steps.py").read())
    files[module + "/seen.json"] = json.dumps(seen)
    files[stem + ".dist-info/WHEEL"] = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
    files[stem + ".dist-info/RECORD"] = ""
    files[stem + ".dist-info/RECORD"] = "".join(name + ",,\\n" for name in files)
    with zipfile.ZipFile(os.path.join(folder, stem + "-py3-none-any.whl"), "w") as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)
    return stem + "-py3-none-any.whl"
"""
with_gcc = posix_only("The plan asks for MSVC")


@pytest.fixture(autouse=True)
def index(mirror, monkeypatch, tmp_path):
    unset_pip_and_uv(monkeypatch)
    monkeypatch.setenv("GPU_STACK_VENDOR_INDEX", f"torch={mirror.url('torch/{flavour}')}")
    monkeypatch.chdir(tmp_path)
    publish(mirror, "numpy", "2.0")
    return mirror


def publish_source(index, name, version, requires=(), steps="", tools=(), files=None):
    system = f"[build-system]\nrequires = {json.dumps(tools)}\nbuild-backend = 'backend'\nbackend-path = ['.']\n"
    files = {"pyproject.toml": system, "backend.py": BACKEND, "steps.py": steps, **(files or {})}
    return publish_file(index, name, *source_archive(name, version, files, requires))


def listing(*lines):
    Path("r.txt").write_text("\n".join(lines))
    return ("--for", "r.txt", "--venv", "v")


def seen_by(module):
    return json.loads((site_of(Path("v")) / module / "seen.json").read_text())


def said(answer, code):
    return " ".join(each["message"] for each in answer["findings"] if each["code"] == code)


def test_a_dependency_with_only_a_source_archive_is_built_rather_than_avoided(index):
    publish(index, "app", "1.0")
    publish(index, "app", "2.0", ["plain==1.*"])
    publish(index, "plain", "2.0")
    for name in ("leaf", "tool"):
        publish(index, name, "1.0")
    steps = "import tool; files[stem + '.dist-info/METADATA'] += 'Requires-Dist: surprise\\n'"
    publish_source(index, "plain", "1.5", ["leaf"], steps, tools=["tool"])
    command = (*MACHINE, *listing("app"))
    planned = ask("plan", *command)
    assert [each["version"] for each in planned["packages"]] == ["2.0", "1.0", "1.5"]
    assert said(planned, "builds-from-source").startswith("plain 1.5 is built from source. Its own build code runs")
    assert not [each for each in index.requests if "/tool/" in str(each)]
    assert refusal("plan", *command, "--write-lock", "lock.json", status=2)["code"] == "source-not-pinned"
    answer = ask(*command)
    assert answer["prefix"] is None
    assert "surprise" in said(answer, "requirements-missing")
    python_in(Path("v").absolute(), "-c", "import app, plain, leaf")
    assert not (site_of(Path("v")) / "tool").exists()
    ask("uninstall", "--for", "v")
    assert not Path("v").exists()
    index.requests.clear()
    assert ask(*command, "--offline")["changed"]
    assert not index.requests


def test_an_archive_is_held_to_the_hashes_of_the_index_and_the_project(index):
    path = publish_source(index, "plain", "1.0")
    pinned = listing(f"plain==1.0 --hash=sha256:{'0' * 64}")
    assert refusal(*MACHINE, *pinned, status=4)["code"] == "checksum-mismatch"
    index.files[path] = source_archive("plain", "1.0", {"setup.py": "other"})[1]
    assert refusal(*MACHINE, *listing("plain"), status=4)["code"] == "checksum-mismatch"
    publish_file(index, "torn", "torn-1.0.tar.gz", index.files[path][:60])
    assert refusal(*MACHINE, *listing("torn"), status=2)["code"] == "bad-source"
    assert not Path("v").exists()


@with_gcc
def test_llama_cpp_in_a_project_is_built_with_cuda_and_a_cpu_build_is_replaced(index, tmp_path, monkeypatch):
    name, content = library_file("cudart", "13.0.2")
    (tmp_path / name).write_bytes(content)
    linked = library("int f(void) { return 0; }", tmp_path / "libggml-cuda.so", tmp_path / name)
    steps = f"files[module + '/libggml-cuda.so'] = open({str(linked)!r}, 'rb').read()"
    publish_source(index, "llama-cpp-python", "0.3.9", steps=steps + "; files['llama_cpp/__init__.py'] = ''")
    monkeypatch.setenv("CMAKE_ARGS", "-DMINE=1")
    monkeypatch.setenv("CUDA_HOME", "/elsewhere")
    command = (*CUDA, "--gpu", "12.1", *listing("llama-cpp-python"))
    answer, seen = ask(*command), seen_by("llama_cpp_python")
    assert "with CUDA 13.0 for compute capability 8.9 and 12.1. That takes" in said(answer, "builds-from-source")
    assert {"name": "llama-cpp-python loads", "status": "passed", "detail": "it imports"} in answer["checks"]
    flags = seen["CMAKE_ARGS"].split()
    assert (*flags[:2], flags[-1]) == ("-DGGML_CUDA=on", "-DCMAKE_CUDA_ARCHITECTURES=89;121", "-DMINE=1")
    assert (seen["CUDA_HOME"], seen["CUDACXX"]) == (answer["prefix"], f"{answer['prefix']}/bin/nvcc")
    assert not ask(*command)["changed"]
    verified = [each["name"] for each in ask("verify", "--for", "v", status=None)["checks"]]
    assert ("llama-cpp-python loads" in verified, "framework computes" in verified) == (True, False)
    (site_of(Path("v")) / "llama_cpp_python/libggml-cuda.so").unlink()
    publish(index, "llama-cpp-python", "0.3.9")
    (change,) = ask("plan", *CUDA, "--venv", "v")["packages"]
    assert (change["action"], change["file"]) == ("replace", "llama_cpp_python-0.3.9.tar.gz")


@with_gcc
def test_extensions_see_the_planned_pytorch_and_then_the_installed_one(index):
    for name in ("setuptools", "wheel", "ninja", "packaging", "psutil"):
        publish(index, name, "2.0")
    publish_torch(index, "2.13.0", "cu130")
    steps = "import ninja, torch; seen['torch'] = torch.version.__version__"
    files = {"setup.py": "from torch.utils.cpp_extension import CUDAExtension", "kernel.cu": ""}
    publish_source(index, "kernels", "1.0", steps=steps, tools=["torch"], files=files)
    publish_source(index, "flash-attn", "2.8.3", ["torch"], steps)
    answer = ask(*CUDA, *listing("kernels", "torch==2.13.0"))
    assert [seen_by("kernels")[key] for key in ("torch", "CUDA_HOME", "TORCH_CUDA_ARCH_LIST")] == [
        "2.13.0+cu130",
        answer["prefix"],
        "8.9+PTX",
    ]
    before = snapshot(site_of(Path("v")))
    assert [each["name"] for each in ask(*CUDA, "--for", "flash-attn", "--venv", "v")["packages"]] == ["flash-attn"]
    assert [seen_by("flash_attn")[key] for key in ("torch", "FLASH_ATTN_CUDA_ARCHS")] == ["2.13.0+cu130", "80"]
    ask("rollback", "--for", "v")
    assert snapshot(site_of(Path("v"))) == before


@with_gcc
def test_a_failed_build_changes_nothing_and_its_log_is_explained(index):
    error = (
        "host_config.h:143:2: error: #error -- unsupported GNU version! gcc versions later than 12 are not supported!"
    )
    publish_source(index, "pycuda", "2026.1", steps=f"print({error!r}); raise SystemExit(1)")
    before = home_snapshot()
    failure = refusal(*CUDA, "--for", "pycuda", "--venv", "v", status=6)
    assert (home_snapshot(), os.listdir()) == (before, [])
    log, *about = shlex.split(failure["remedy"].rpartition(" doctor ")[2])
    assert error in Path(log).read_text()
    diagnosis = ask("doctor", log, *about, status=None)["findings"][0]
    for fix in (shlex.split(failure["remedy"].split("`")[1])[1:], diagnosis["fix"]["args"]):
        mended = ask("plan", *fix)
        assert (mended["venv"], mended["products"][-1]["name"]) == (os.path.abspath("v"), "gcc")
        assert "pycuda" in [each["name"] for each in mended["packages"]]
    assert "--cuda 13.0.2" in failure["remedy"]
    assert (failure["code"], error in failure["message"]) == ("build-failed", True)
    assert diagnosis["message"] in failure["message"]
    before = snapshot(empty_venv(Path("v").absolute()))
    assert "--venv v" in refusal(*CUDA, "--for", "pycuda", "--venv", "v", status=6)["remedy"].split("`")[1]
    assert snapshot(Path("v")) == before


@with_gcc
def test_a_missing_compiler_or_python_h_is_said_before_the_stack_is_downloaded(index, monkeypatch, tmp_path):
    publish_source(index, "pycuda", "2026.1")
    empty_venv(Path("v").absolute())
    command = (*CUDA, "--for", "pycuda", "--venv", "v")
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        patch.delenv("CXX", raising=False)
        assert "--with gcc" in refusal(*command, status=3)["remedy"]
        # The compiler of the stack that this terminal sees is not there for a build in another.
        for name in ("PATH", "_GPU_STACK_ADDED_PATH"):
            patch.setenv(name, str(tmp_path))
        (tmp_path / "g++").touch(0o755)
        assert "--with gcc" in refusal(*command, status=3)["remedy"]
    # As on Debian without python3-dev.
    monkeypatch.setattr("gpu_stack.workflows.build_planning._HEADERS", "print(False)")
    assert "Python.h" in refusal(*command, status=3)["message"]
    assert not [each for each in index.requests if "nvidia" in str(each)]


@posix_only("It sends a signal")
def test_ctrl_c_ends_all_that_the_build_has_started(index, tmp_path):
    mark = tmp_path / "pid"
    job = f"import os, time; open({str(mark)!r}, 'w').write(str(os.getpid())); time.sleep(600)"
    steps = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {job!r}], start_new_session=True)"
    publish_source(index, "slow", "1.0", steps=steps)
    command = [sys.executable, "-m", "gpu_stack", *MACHINE, *listing("slow"), "--yes"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and not (mark.exists() and mark.read_text()):
            time.sleep(0.05)
        compiler = psutil.Process(int(mark.read_text()))
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    with suppress(psutil.NoSuchProcess):
        assert compiler.status() == psutil.STATUS_ZOMBIE
    assert not Path("v").exists()


@pytest.mark.parametrize(
    ("files", "requires", "components"),
    [
        ({"old.egg-info/requires.txt": "six\n\n[docs]\nsphinx\n"}, ("six", 'sphinx; extra == "docs"'), ()),
        ({"setup.py": "", "data/for_nvrtc.cu": ""}, (), ()),
        (
            {"CMakeLists.txt": "project(a LANGUAGES CXX CUDA)", "a.cu": "#include <cufft.h>"},
            (),
            ("nvcc", "cudart", "cufft"),
        ),
    ],
)
def test_an_archive_tells_what_it_requires_and_links(tmp_path, files, requires, components):
    file, content = source_archive("old", "1.0", files)
    (tmp_path / file).write_bytes(content)
    source = read_source(Artifact("old", "1.0", "wheels", file, None, None), tmp_path / file)
    assert (source.requires, source.components) == (requires, components)
