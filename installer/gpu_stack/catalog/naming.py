"""How each source names things, from manifests/catalog/sources.json."""

from typing import Any

from gpu_stack.tables import load_manifest


def source_facts(source: str) -> Any:
    return load_manifest("catalog/sources")[source]


def nvidia_address(path: str) -> str:
    """NVIDIA keeps a few old installers under a second root."""
    facts = source_facts("nvidia")
    return f"{facts['old_root'] if path.startswith(tuple(facts['under_old_root'])) else facts['root']}/{path}"
