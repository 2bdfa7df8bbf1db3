"""Finds the CUDA and cuDNN releases that meet some demands on a machine, best first."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gpu_stack.catalog.catalog import Catalog
from gpu_stack.model.machine import Machine
from gpu_stack.model.request import Selection
from gpu_stack.model.versions import shorten, version_key
from gpu_stack.resolve.demands import Demands, Limit, archive_limit
from gpu_stack.resolve.driver import DRIVER_TOO_OLD, is_above_driver, outruns_its_cuda
from gpu_stack.resolve.fit import cuda_conflicts, cudnn_conflicts, known_gpus
from gpu_stack.tables.cuda import Support, support
from gpu_stack.tables.cudnn import runs_with


@dataclass(frozen=True)
class Search:
    machine: Machine
    catalog: Catalog
    installed: Selection | None = None

    def can_meet(self, demands: Demands) -> bool:
        return next(self.fitting_cudas(demands), None) is not None

    def fitting_cudas(self, demands: Demands) -> Iterator[str]:
        """The allowed releases that this machine runs, with a cuDNN that it runs too if one is demanded."""
        for cuda in self.allowed_cudas(demands):
            if (demands.toolkit_is_foreign or not cuda_conflicts(self.machine, cuda)) and (
                not demands.cudnn or self.usable_cudnns(demands, cuda)
            ):
                yield cuda

    def forced_cudas(self, demands: Demands) -> list[str]:
        """The least unfit of those that meet the demands."""
        cudas = [
            cuda for cuda in self.allowed_cudas(demands) if not demands.cudnn or self.allowed_cudnns(demands, cuda)
        ]
        faults = {cuda: len(cuda_conflicts(self.machine, cuda)) for cuda in cudas}
        least_unfit = [cuda for cuda in cudas if faults[cuda] == min(faults.values())]
        return least_unfit if demands.preferred_cuda else sorted(least_unfit, key=version_key, reverse=True)

    def allowed_cudas(self, demands: Demands) -> list[str]:
        known = [demands.toolkit.version] if demands.toolkit else self.catalog.versions("cuda")
        allowed = self._allowed("cuda", known, demands.cuda)
        # The sort is stable, so the newest patch of each series stays in front.
        return sorted(allowed, key=lambda cuda: self._rank(cuda, demands.preferred_cuda))

    def allowed_cudnns(self, demands: Demands, cuda: str) -> list[str]:
        """Newest first."""
        known = self.catalog.versions("cudnn", cuda)
        if archive := demands.cudnn_archive:
            version = shorten(archive.version, 3)
            if archive.built_for_cuda:
                runs = runs_with(version, archive.built_for_cuda, cuda)
            else:
                runs = version in known or version not in self.catalog.versions("cudnn")
            known = (version,) if runs else ()
        elif (kept := self.kept_cudnn(demands, cuda)) and kept not in known:
            known = (*known, kept)
        return self._allowed("cudnn", known, demands.cudnn)

    def cudnns_instead_of_archive(self, demands: Demands, cuda: str) -> list[str]:
        """What the user should have fetched."""
        own = archive_limit(demands.cudnn_archive) if demands.cudnn_archive else None
        limits = tuple(limit for limit in demands.cudnn if str(limit) != str(own))
        return self.usable_cudnns(Demands(cudnn=limits), cuda) or self.usable_cudnns(Demands(), cuda)

    def usable_cudnns(self, demands: Demands, cuda: str, *, force: bool = False) -> list[str]:
        """Those that fit. When none does and that is forced, or is the fault of the CUDA, the least unfit."""
        allowed = self.allowed_cudnns(demands, cuda)
        fitting = [cudnn for cudnn in allowed if not cudnn_conflicts(self.machine, cudnn, cuda)]
        if fitting or not (force or cuda_conflicts(self.machine, cuda)):
            return fitting
        return sorted(allowed, key=lambda cudnn: self._cudnn_unfitness(cudnn, cuda))

    def kept_cudnn(self, demands: Demands, cuda: str) -> str | None:
        """The cuDNN of our own stack, if its files can stay beside this CUDA."""
        stack = self.installed
        if not (stack and stack.cuda and stack.cudnn) or demands.cudnn_archive:
            return None
        allowed = all(limit.allows(stack.cudnn) for limit in demands.cudnn)
        return stack.cudnn if allowed and runs_with(stack.cudnn, shorten(stack.cuda), cuda) else None

    def _allowed(self, product: str, versions: Iterable[str], limits: Iterable[Limit]) -> list[str]:
        """A withdrawn release is left only when nothing else meets the limits."""
        allowed = [version for version in versions if all(limit.allows(version) for limit in limits)]
        return [version for version in allowed if not self.catalog.is_withdrawn(product, version)] or allowed

    def _rank(self, cuda: str, preferred: str | None) -> tuple[bool, bool, bool, int]:
        above = is_above_driver(self.machine, cuda)
        inexact = any(support(cuda, capability) < Support.EXACT for capability in known_gpus(self.machine))
        if preferred:
            distance = abs(_position(cuda) - _position(preferred))
        else:
            distance = _position(cuda) if above else -_position(cuda)
        return above, shorten(cuda) != preferred, inexact, distance

    def _cudnn_unfitness(self, cudnn: str, cuda: str) -> tuple[int, bool]:
        """Counts the conflicts that are its own, and not those of every build for this CUDA."""
        conflicts = cudnn_conflicts(self.machine, cudnn, cuda)
        own = [conflict for conflict in conflicts if conflict.code != DRIVER_TOO_OLD]
        return len(own), outruns_its_cuda(self.machine, cudnn, cuda)


def _position(cuda: str) -> int:
    """Numbers the series of releases, as CUDA_VERSION does."""
    first, second = (*version_key(cuda), 0)[:2]
    return first * 1000 + second * 10
