"""What the user asks of the resolver, and what it answers."""

from dataclasses import dataclass, field
from pathlib import Path

from gpu_stack.model.artifacts import SOURCES, Artifact, Product, Profile, UserArchive
from gpu_stack.model.findings import Finding
from gpu_stack.model.machine import Toolkit


@dataclass(frozen=True)
class FrameworkWish:
    """A framework named on the command line or in a requirements file. The tables say what it needs."""

    framework: str
    """paddle, cupy, tensorflow, torch, jax, onnxruntime or mxnet."""
    package: str
    """As the user wrote it, normalised: paddle, paddlepaddle-gpu, cupy-cuda12x."""
    specifier: str = ""
    """As written, with any .post117 or +cu126: ==2.5.2.post117."""
    extras: tuple[str, ...] = ()
    python: str | None = None
    """The Python that it has to run on, when known."""
    installed: bool = False


@dataclass(frozen=True)
class Need:
    """What one build of a framework, or one program, needs."""

    label: str
    """Names it to the user: paddlepaddle-gpu 2.6.2."""
    framework: str | None = None
    version: str | None = None
    cuda: str = ""
    """A PEP 440 specifier."""
    built_with_cuda: str | None = None
    cudnn: str | None = None
    """A PEP 440 specifier; None when cuDNN is not needed."""
    components: tuple[str, ...] = ()
    """Besides cuDNN."""
    self_contained: bool = False
    """It brings its own CUDA."""
    cpu_only: bool = False
    evidence: str = ""
    """Where this was read."""
    files: tuple[Path, ...] = field(default=(), compare=False)
    """The binaries that were read, when they are installed on this machine."""


@dataclass(frozen=True)
class PythonEnvironment:
    root: Path
    interpreter: Path
    version: str | None
    site_packages: Path


@dataclass(frozen=True)
class Target:
    """One --for argument, read."""

    wishes: tuple[FrameworkWish, ...] = ()
    needs: tuple[Need, ...] = ()
    environment: PythonEnvironment | None = None
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True)
class Selection:
    cuda: str | None
    cudnn: str | None
    profile: Profile
    products: tuple[Product, ...] = ()
    """What goes into the tree. It has no cuda when the user's own toolkit stays."""
    reasons: tuple[str, ...] = ()
    framework_commands: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    needs: tuple[Need, ...] = field(default=(), compare=False)
    """Those of the builds that it was chosen for."""

    @property
    def artifacts(self) -> tuple[Artifact, ...]:
        return tuple(artifact for product in self.products for artifact in product.offers[0].artifacts)


@dataclass(frozen=True)
class Request:
    cuda: str | None = None
    """Short or whole: 12, 12.6, 12.6.3."""
    cudnn: str | None = None
    """Likewise, or "none"."""
    targets: tuple[Target, ...] = ()
    profile: Profile | None = None
    extra_components: tuple[str, ...] = ()
    only_components: tuple[str, ...] = ()
    sources: tuple[str, ...] = SOURCES
    archives: tuple[UserArchive, ...] = ()
    existing: Toolkit | None = None
    """A toolkit in the prefix that we did not install. It stays, and decides which cuDNN fits."""
    installed: Selection | None = None
    """Our own stack in the prefix. What the request does not change is kept."""
    require_gpu: bool = False
    force: bool = False
