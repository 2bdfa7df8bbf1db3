"""What each cuDNN release asks of the GPU, the driver and CUDA. The catalog knows which builds exist."""

from typing import Any

from gpu_stack.model.platform import Platform
from gpu_stack.model.versions import major, starts_with, version_key
from gpu_stack.tables import load_manifest


def _reaches(version: str, floor: str) -> bool:
    return (*version_key(version), 0, 0) >= version_key(floor)


def _row_for(cudnn: str, rows: list[dict[str, Any]]) -> dict[str, Any]:
    return next((row for row in reversed(rows) if _reaches(cudnn, row["from"])), {})


def lowest_capability(cudnn: str) -> str:
    rows = load_manifest("cudnn")["lowest_capability"]
    return str((_row_for(cudnn, rows) or rows[0])["capability"])


def first_release_for(capability: str) -> str | None:
    """The first cuDNN with kernels for this GPU's generation; None when the table sets no such floor."""
    first: str | None = load_manifest("cudnn")["first_for_gpu"].get(str(major(capability)))
    return first


def supports(cudnn: str, capability: str) -> bool:
    return _reaches(capability, lowest_capability(cudnn)) and _reaches(cudnn, first_release_for(capability) or "0")


def minimum_driver(cudnn: str, cuda: str, platform: Platform) -> str | None:
    """The driver floor of the build for this CUDA, which can lie far above CUDA's own."""
    rows = [row for row in load_manifest("cudnn")["drivers"] if row["cuda"] == major(cuda)]
    return _row_for(cudnn, rows).get(platform.system)


def minimum_glibc(cudnn: str) -> str | None:
    return _row_for(cudnn, load_manifest("cudnn")["glibc"]).get("glibc")


def runs_with(cudnn: str, built_for: str, cuda: str) -> bool:
    """Whether the build made for one CUDA, as in 10.2 or 12, runs with another."""
    since = load_manifest("cudnn")["any_minor_from"]
    if _reaches(cudnn, since["cudnn"]) and _reaches(built_for, since["cuda"]):
        return major(built_for) == major(cuda)
    return starts_with(cuda, ".".join(built_for.split(".")[:2]))


def needs_zlibwapi(cudnn: str, platform: Platform) -> bool:
    span = load_manifest("cudnn")["zlibwapi"]
    return platform.is_windows and _reaches(cudnn, span["from"]) and not _reaches(cudnn, span["before"])
