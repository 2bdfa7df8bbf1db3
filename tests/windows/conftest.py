import pytest

from tests.support.real import REAL_SOURCES
from tests.support.requirements import ON_WINDOWS


@pytest.fixture(autouse=True)
def on_windows():
    if not ON_WINDOWS:
        pytest.skip("these run on Windows Python: scripts/wine.sh pytest tests/windows")


@pytest.fixture
def real_sources(home, monkeypatch):
    for name, value in REAL_SOURCES.items():
        monkeypatch.setenv(name, value)
