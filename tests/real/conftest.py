import os
import shutil

import pytest

from tests.support.command import ask
from tests.support.real import CUDA_13, REAL_SOURCES


@pytest.fixture(autouse=True)
def real_sources(home, monkeypatch):
    for name, value in REAL_SOURCES.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="session")
def real_stack(tmp_path_factory):
    """CUDA 13.0.2 with cuDNN 9.13.1, for tests that only read it."""
    folder = tmp_path_factory.mktemp("real")
    environ = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "GPU_STACK_"))}
    ask(
        *CUDA_13,
        "--with",
        "npp,nvjpeg",
        "--prefix",
        folder / "cuda",
        "--env",
        "none",
        env=environ | REAL_SOURCES | {"HOME": str(folder)},
    )
    yield folder / "cuda"
    shutil.rmtree(folder)
