"""The README and the guides, on the loopback mirror. Its releases are other ones, so their numbers are not compared.

tests/real/test_guides.py, tests/real/large/test_guides.py and tests/windows/test_guide.py do the rest.
"""

import os
import re
from pathlib import Path

import pytest

from gpu_stack.cli.grammar import OPTIONS
from tests.support.guides import describe, enter_project, follow_guide
from tests.support.indexes import publish, publish_onnxruntime, publish_torch, unset_pip_and_uv
from tests.support.mirror import home_snapshot
from tests.support.pages import examples, page_text
from tests.support.projects import know_only
from tests.support.requirements import needs_python_3_11, posix_only

pytestmark = posix_only("the quoted paths and commands are those of Linux")


@pytest.fixture
def project(mirror, monkeypatch):
    know_only(mirror, monkeypatch)
    unset_pip_and_uv(monkeypatch)
    monkeypatch.setenv("GPU_STACK_VENDOR_INDEX", f"torch={mirror.url('torch/{flavour}')}")
    publish(mirror, "numpy", "2.3.0")
    publish_onnxruntime(mirror, "1.32.0")
    publish_torch(mirror, "2.14.1", "cu130")
    describe(monkeypatch)
    return enter_project(monkeypatch)


def test_the_readme(project):
    (installed,) = follow_guide("../README", "Run it")
    assert installed.count("[y/N]") == 1
    assert "now has torch 2.14.1+cu130" in installed
    Path("error.log").write_text("libcudnn.so.9: cannot open shared object file: No such file or directory")
    follow_guide("../README", "What else it does")
    assert os.listdir(project) == ["error.log"]


@needs_python_3_11
def test_a_framework_on_a_new_machine(project):
    before = home_snapshot()
    # Step 4 is left to the real packages: doctor would rightly miss the cuFFT and cuRAND that the mirror lacks.
    sections = ("1. Look at the machine", "2. Install", "3. Use it", "5. Take it back")
    follow_guide("guides/framework", *sections, numbers=False)
    assert home_snapshot() == before


@needs_python_3_11
def test_an_offline_fleet(project, mirror, monkeypatch, tmp_path):
    # The mirror has no Python to put in the bundle.
    monkeypatch.setenv("GPU_STACK_SOURCE", "wheels")
    follow_guide("guides/offline", "2. Download", numbers=False)
    monkeypatch.setenv("GPU_STACK_CACHE_DIR", str(tmp_path / "empty"))
    describe(monkeypatch, "Tesla T4")
    mirror.requests.clear()
    follow_guide("guides/offline", "4. Install on each machine", numbers=False)
    describe(monkeypatch, "Tesla T4", "550.54.14")
    follow_guide("guides/offline", "A machine that does not fit")
    assert mirror.requests == []


def test_windows_as_described(monkeypatch):
    enter_project(monkeypatch)
    describe(monkeypatch, "GTX 960", "456.71")
    monkeypatch.setenv("GPU_STACK_PLATFORM", "windows-x86_64")
    Path("error.log").write_text(examples("guides/windows")[0].text)
    follow_guide("guides/windows", "1. Ask what the error means", "2. See what fits this PC")


def test_concepts():
    follow_guide("concepts")


@pytest.mark.parametrize(
    "page", ["../README", "guides/framework", "guides/windows", "guides/extension", "guides/offline"]
)
def test_commands_in_the_prose_have_only_options_that_exist(page):
    commands = re.findall(r"`(?:install-gpu-stack ([^`]*)|(--[^`]*))`", page_text(page))
    assert set(re.findall(r"--([a-z-]+)", " ".join(map("".join, commands)))) <= {*OPTIONS, "help"}
