"""Turns the releases that fit into the products of one stack."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, takewhile

from gpu_stack.model.artifacts import Product
from gpu_stack.model.findings import Finding
from gpu_stack.model.request import Request
from gpu_stack.model.versions import shorten
from gpu_stack.resolve.archives import check_suits
from gpu_stack.resolve.contents import Contents
from gpu_stack.resolve.dead_ends import no_stack_error
from gpu_stack.resolve.demands import Demands, named_components
from gpu_stack.resolve.driver import is_above_driver
from gpu_stack.resolve.search import Search
from gpu_stack.resolve.supply import Candidate, Supply
from gpu_stack.resolve.wording import TITLES


@dataclass(frozen=True)
class Stack:
    cuda: str
    cudnn: str | None
    products: tuple[Product, ...]
    findings: tuple[Finding, ...]


class Assembly:
    def __init__(self, search: Search, demands: Demands, contents: Contents, request: Request) -> None:
        self._search = search
        self._demands = demands
        self._contents = contents
        self._request = request
        self._supply = Supply(search.catalog, request, contents.profile)

    def stack(self) -> Stack:
        candidates = self._toolkits()
        first = next(candidates)
        foreign = self._demands.toolkit_is_foreign
        self._check_archives(first.cuda)
        products = [] if foreign or not first.components else [self._supply.best(chain([first], candidates))]
        cuda = products[0].version if products else first.cuda
        cudnn = None
        if cudnns := self._cudnns(cuda):
            products.append(self._supply.best(Candidate("cudnn", each, cuda, ("cudnn",)) for each in cudnns))
            cudnn = products[-1].version
        findings = []
        for name in ("nccl", "zlib"):
            if components := self._contents.components(name, cuda, cudnn):
                if product := self._companion(name, cuda, components):
                    products.append(product)
                else:
                    findings.append(_left_out(name, cuda))
        return Stack(cuda, cudnn, tuple(products), tuple(findings))

    def _toolkits(self) -> Iterator[Candidate]:
        cudas = self._search.fitting_cudas(self._demands)
        best = next(cudas, None)
        if best is None and self._request.force:
            cudas = iter(self._search.forced_cudas(self._demands))
            best = next(cudas, None)
        if best is None:
            raise no_stack_error(self._search, self._demands)
        # An easier download is no reason to go above the driver.
        machine, above = self._search.machine, is_above_driver(self._search.machine, best)
        for cuda in chain([best], takewhile(lambda other: above or not is_above_driver(machine, other), cudas)):
            cudnn = next(iter(self._cudnns(cuda)), None)
            yield Candidate("cuda", cuda, cuda, self._contents.components("cuda", cuda, cudnn))

    def _cudnns(self, cuda: str) -> list[str]:
        demands, installed = self._demands, self._search.installed
        kept = self._search.kept_cudnn(demands, cuda)
        if not demands.cudnn and (self._request.cudnn or not self._contents.default_cudnn):
            return [kept] if kept else []
        if kept and self._request.force:
            return [kept]
        usable = self._search.usable_cudnns(demands, cuda, force=self._request.force and bool(demands.cudnn))
        return [installed.cudnn] if installed and installed.cudnn and installed.cudnn in usable else usable

    def _companion(self, name: str, cuda: str, components: tuple[str, ...]) -> Product | None:
        """NCCL or zlibwapi. Being without one is an error only when an option names it."""
        installed = self._request.installed.products if self._request.installed else ()
        versions = [
            *(shorten(archive.version, 3) for archive in self._request.archives if archive.product == name),
            *(product.version for product in installed if product.name == name),
            *(
                each
                for each in self._search.catalog.versions(name, cuda)
                if not self._search.catalog.is_withdrawn(name, each)
            ),
        ]
        candidates = [Candidate(name, version, cuda, components) for version in versions]
        if set(components) & set(named_components(self._request)):
            return self._supply.best(candidates or [Candidate(name, "", cuda, components)])
        return next(filter(None, map(self._supply.obtainable, candidates)), None)

    def _check_archives(self, cuda: str) -> None:
        search = self._search
        for archive in self._request.archives:
            usable = (
                search.cudnns_instead_of_archive(self._demands, cuda)
                if archive.product == "cudnn"
                else [archive.version]
            )
            check_suits(archive, search.machine.platform, search.catalog, cuda, usable)


def _left_out(product: str, cuda: str) -> Finding:
    title = TITLES[product]
    return Finding(
        f"{product}-missing",
        "warning",
        f"{title} is needed too, but none of the allowed sources has it for CUDA {shorten(cuda)}.",
        f"Allow every source by leaving out --source, or install {title} yourself.",
    )
