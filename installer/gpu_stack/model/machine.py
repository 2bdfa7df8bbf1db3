"""A machine, found or described."""

from dataclasses import dataclass, field
from pathlib import Path

from gpu_stack.model.findings import Finding
from gpu_stack.model.platform import Platform


@dataclass(frozen=True)
class Driver:
    version: str
    max_cuda: str | None


@dataclass(frozen=True)
class Gpu:
    name: str | None
    compute_capability: str | None


@dataclass(frozen=True)
class Toolkit:
    """A CUDA tree on disk. `cuda` is None for a folder that holds cuDNN alone."""

    path: Path
    cuda: str | None
    cudnn: str | None
    has_cudnn_headers: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class Machine:
    platform: Platform
    driver: Driver | None = None
    gpus: tuple[Gpu, ...] = ()
    toolkits: tuple[Toolkit, ...] = ()
    findings: tuple[Finding, ...] = ()
    described: bool = False
    """The user described it, so this machine was not inspected."""
    jetson: bool = False
    wsl: bool = False
    glibc: str | None = None


@dataclass(frozen=True)
class Places:
    """The current user's folders."""

    home: Path
    data: Path
    cache: Path
    state: Path
    config: Path
