"""Lists every CUDA release with its cuDNN builds, and says which of them fit a machine."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpu_stack.catalog.catalog import Catalog
from gpu_stack.model.artifacts import Profile
from gpu_stack.model.machine import Machine
from gpu_stack.resolve.fit import cuda_conflicts, cudnn_conflicts, stack_warnings
from gpu_stack.tables.components import profile_components


@dataclass(frozen=True)
class AvailableCuda:
    cuda: str
    cudnn: tuple[str, ...]
    """Every release with a build for it, newest first."""
    fitting_cudnn: tuple[str, ...]
    fits: bool
    note: str
    """Why it does not fit, or what to know if it does. Empty when there is nothing to say."""
    sources: tuple[str, ...]
    """The allowed sources that have its dev profile. With none, it takes --archive."""
    runtime_sources: tuple[str, ...]


def available_pairs(machine: Machine, catalog: Catalog, sources: Sequence[str]) -> tuple[AvailableCuda, ...]:
    """Newest first, without withdrawn releases."""
    cudas = (cuda for cuda in catalog.versions("cuda") if not catalog.is_withdrawn("cuda", cuda))
    return tuple(_available(machine, catalog, sources, cuda) for cuda in cudas)


def _available(machine: Machine, catalog: Catalog, sources: Sequence[str], cuda: str) -> AvailableCuda:
    def having(profile: Profile) -> tuple[str, ...]:
        components = profile_components(profile, cuda, machine.platform)
        offers = catalog.offers("cuda", cuda, cuda=cuda, components=components, profile=profile, sources=sources)
        return tuple(offer.source for offer in offers)

    fits = not cuda_conflicts(machine, cuda)
    cudnns = tuple(cudnn for cudnn in catalog.versions("cudnn", cuda) if not catalog.is_withdrawn("cudnn", cudnn))
    fitting = tuple(cudnn for cudnn in cudnns if fits and not cudnn_conflicts(machine, cudnn, cuda))
    note = next((warning.message for warning in stack_warnings(machine, cuda, None)), "")
    return AvailableCuda(cuda, cudnns, fitting, fits, note, having("dev"), having("runtime"))
