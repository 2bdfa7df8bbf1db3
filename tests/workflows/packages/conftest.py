"""--venv, with the real uv, tiny wheels on a loopback index, and stand-in libraries for the stack."""

import pytest

from tests.support.indexes import publish, publish_onnxruntime, publish_torch, unset_pip_and_uv
from tests.support.venvs import empty_venv


@pytest.fixture(autouse=True)
def index(mirror, monkeypatch, tmp_path):
    unset_pip_and_uv(monkeypatch)
    monkeypatch.setenv("GPU_STACK_VENDOR_INDEX", f"torch={mirror.url('torch/{flavour}')}")
    monkeypatch.chdir(tmp_path)
    for version in ("1.26.4", "2.3.0"):
        publish(mirror, "numpy", version)
    publish_onnxruntime(mirror)
    publish_torch(mirror, "2.13.0", "cu126")
    return mirror


@pytest.fixture
def venv(tmp_path):
    return empty_venv(tmp_path / "v")
