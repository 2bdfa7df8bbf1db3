import os

import pytest

from gpu_stack.fetch.session import make_session


@pytest.fixture(autouse=True)
def no_mirror_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("PIP_", "MAMBA", "VIRTUAL_ENV")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)


@pytest.fixture
def session():
    with make_session() as session:
        yield session
