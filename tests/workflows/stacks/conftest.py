"""A mirror with a few releases, and an environment that needs one of them."""

import psutil
import pytest

from tests.support.projects import know_only, venv_linking


@pytest.fixture(autouse=True)
def only_the_mirrors_releases(mirror, monkeypatch):
    know_only(mirror, monkeypatch)
    monkeypatch.setenv("GPU_STACK_SOURCE", "wheels")
    # Asking every process on the machine what it has loaded would be much of the time taken.
    monkeypatch.setattr(psutil, "process_iter", lambda: psutil.Process().children(recursive=True))


@pytest.fixture
def env(tmp_path):
    return venv_linking(tmp_path / "one" / ".venv", "12.9")
