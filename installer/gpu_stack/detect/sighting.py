"""What one or more sources say about the driver and GPUs. Each knows a part, so they are merged."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from gpu_stack.model.machine import Driver, Gpu, Machine


@dataclass(frozen=True)
class Fault:
    code: str
    """A row of manifests/driver-faults.json."""
    line: str
    is_mild: bool
    """A tool failed, which says nothing about the GPU."""


@dataclass(frozen=True)
class Sighting:
    driver: str | None = None
    max_cuda: str | None = None
    gpus: tuple[Gpu, ...] = ()
    uuids: tuple[str, ...] = ()
    fault: Fault | None = None

    @property
    def is_complete(self) -> bool:
        return bool(self.driver and self.gpus and all(gpu.name and gpu.compute_capability for gpu in self.gpus))

    def filled_from(self, other: "Sighting") -> "Sighting":
        return Sighting(
            self.driver or other.driver,
            self.max_cuda or other.max_cuda,
            merge_gpu_lists([self.gpus, other.gpus]),
            max(self.uuids, other.uuids, key=len),
            min(filter(None, (self.fault, other.fault)), key=lambda fault: fault.is_mild, default=None),
        )

    def onto(self, machine: Machine) -> Machine:
        return replace(machine, driver=Driver(self.driver, self.max_cuda) if self.driver else None, gpus=self.gpus)


def merge_gpu_lists(lists: Iterable[Sequence[Gpu]]) -> tuple[Gpu, ...]:
    """The longest list, with its gaps filled from others as long. All of them come in the order of the PCI bus."""
    ordered = sorted(lists, key=len, reverse=True)
    whole = [gpus for gpus in ordered if len(gpus) == len(ordered[0])]
    return tuple(_merge(views) for views in zip(*whole, strict=True))


def _merge(views: Sequence[Gpu]) -> Gpu:
    names = sorted((gpu.name for gpu in views if gpu.name), key=lambda name: name.endswith("..."))
    capability = next((gpu.compute_capability for gpu in views if gpu.compute_capability), None)
    return Gpu(names[0] if names else None, capability)
