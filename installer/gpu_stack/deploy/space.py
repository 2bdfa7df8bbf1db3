"""How much room an archive takes once it is unpacked, for the check before downloading."""

from gpu_stack.model.artifacts import Artifact
from gpu_stack.tables import load_manifest


def estimate_unpacked_size(artifact: Artifact) -> int:
    """In bytes, for the whole archive: a profile may take less. A size that is not known counts as a typical one."""
    table = load_manifest("layouts")
    if artifact.path is not None and artifact.path.is_dir():
        return sum(path.lstat().st_size for path in artifact.path.rglob("*"))
    size = artifact.size
    if size is None:
        size = table["typical_packed_mib"].get(artifact.component, table["typical_packed_mib"]["other"]) * 2**20
    ratios = table["unpacked_ratio"]
    return int(size * ratios.get(artifact.file.rpartition(".")[2].lower(), ratios["other"]))
