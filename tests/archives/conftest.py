import pytest

from gpu_stack.archives.reader import read_members


@pytest.fixture
def save(tmp_path):
    """The name says nothing of the format, as after a browser or a person has renamed the file."""

    def save(data):
        path = tmp_path / "下载 (1).solitairetheme8"
        path.write_bytes(data)
        return path

    return save


@pytest.fixture
def unpack(tmp_path, save):
    """Maps each member to its content, or to the target of a link."""

    def unpack(source, **options):
        source = save(source) if isinstance(source, bytes) else source
        return {
            member.name: b"".join(member.chunks()) if member.kind == "file" else member.target
            for member in read_members(source, "the.file", scratch=tmp_path / "scratch", **options)
        }

    return unpack
