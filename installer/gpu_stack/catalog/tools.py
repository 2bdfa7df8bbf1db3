"""Programs that we fetch for our own use."""

from gpu_stack.catalog.entries import read_entries, shipped_dir, table_path
from gpu_stack.model.artifacts import Artifact
from gpu_stack.model.platform import Platform

UNPACKER = "unpacker"


def unpacker_artifacts(platform: Platform) -> tuple[Artifact, ...]:
    """conda-forge's libarchive, whose bsdtar reads NVIDIA's .exe installers, and what it needs to run."""
    entries = read_entries(table_path(shipped_dir(), platform, UNPACKER))
    return tuple(entry.artifact(entry.package, "conda") for entry in entries)
