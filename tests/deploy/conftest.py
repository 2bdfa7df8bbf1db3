import pytest

from tests.support.deploying import artifact_at


@pytest.fixture
def prefix(tmp_path):
    return tmp_path / "tree"


@pytest.fixture
def saved(tmp_path):
    """Saves an archive's bytes, and gives its path."""

    def save(name, content):
        path = tmp_path / "downloads" / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
        return path

    return save


@pytest.fixture
def archive(saved):
    """Saves an archive's bytes, and gives its artifact."""
    return lambda name, content, component, source="archive": artifact_at(saved(name, content), component, source)
