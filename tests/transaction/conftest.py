import pytest


@pytest.fixture
def root(tmp_path):
    return tmp_path.resolve()


@pytest.fixture
def prefix(root):
    return root / "data" / "cuda"
