"""Where each product comes from: the stack itself, the user's files, a source, or a file to fetch by hand."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from gpu_stack.catalog.catalog import Catalog
from gpu_stack.errors import NoFitError
from gpu_stack.model.artifacts import SOURCES, USER_SUPPLIED, Offer, Product, Profile
from gpu_stack.model.findings import Finding
from gpu_stack.model.request import Request
from gpu_stack.model.versions import major, shorten
from gpu_stack.resolve.archives import archive_offer
from gpu_stack.resolve.demands import named_components
from gpu_stack.resolve.wording import TITLES, listed, sentences
from gpu_stack.tables.components import profile_components
from gpu_stack.tables.cudnn import runs_with


@dataclass(frozen=True)
class Candidate:
    """One release of a product, with what is wanted of it."""

    product: str
    version: str
    cuda: str
    components: tuple[str, ...]


@dataclass(frozen=True)
class Supply:
    catalog: Catalog
    request: Request
    profile: Profile

    def best(self, candidates: Iterable[Candidate]) -> Product:
        """The first that is at hand or can be downloaded; else the first, as a file for the user to fetch."""
        tried = []
        for candidate in candidates:
            if product := self.obtainable(candidate):
                return product
            tried.append(candidate)
        self._refuse_excluded_source(tried)
        first = tried[0]
        installed = self._installed(first)
        offer = self.catalog.manual_offer(first.product, first.version, cuda=first.cuda)
        if offer is None and installed is None:
            raise NoFitError(
                "no-source",
                f"No source has {_title(first)} for CUDA {shorten(first.cuda)} on {self.catalog.platform.name}.",
                "Run `install-gpu-stack update`, or give the file with --archive.",
            )
        offers = (offer,) if offer else installed.offers if installed else ()
        return Product(first.product, first.version, first.components, offers)

    def obtainable(self, candidate: Candidate) -> Product | None:
        bare = Product(candidate.product, candidate.version, candidate.components, ())
        if archives := [archive for archive in self.request.archives if archive.product == candidate.product]:
            return replace(bare, offers=(archive_offer(archives),))
        offers = self._offers(candidate, self.request.sources, self.profile)
        if installed := self._installed(candidate):
            present = installed.offers[0]
            others = tuple(offer for offer in offers if offer.source != present.source)
            if self._is_complete(installed, candidate):
                return replace(installed, offers=(present, *others))
            # Staying with its source keeps the files that are already there.
            offers = (*(offer for offer in offers if offer.source == present.source), *others)
        return replace(bare, offers=offers) if offers else None

    def _installed(self, candidate: Candidate) -> Product | None:
        """This very release in our own stack, if its build suits the CUDA."""
        stack = self.request.installed
        if stack is None or stack.cuda is None:
            return None
        if candidate.product == "cudnn":
            suits = runs_with(candidate.version, shorten(stack.cuda), candidate.cuda)
        else:
            suits = major(stack.cuda) == major(candidate.cuda)
        same = (each for each in stack.products if (each.name, each.version) == (candidate.product, candidate.version))
        return next(same, None) if suits else None

    def _is_complete(self, installed: Product, candidate: Candidate) -> bool:
        assert self.request.installed
        return self.request.installed.profile == self.profile and set(candidate.components) <= set(installed.components)

    def _offers(self, candidate: Candidate, sources: Iterable[str], profile: Profile) -> tuple[Offer, ...]:
        return self.catalog.offers(
            candidate.product,
            candidate.version,
            cuda=candidate.cuda,
            components=candidate.components,
            profile=profile,
            sources=sources,
        )

    def _refuse_excluded_source(self, candidates: Sequence[Candidate]) -> None:
        allowed = self.request.sources
        excluded = [source for source in SOURCES if source not in allowed]
        found = _first_with(candidates, lambda candidate: self._offers(candidate, excluded, self.profile))
        if found is None:
            return
        candidate, offers = found
        remedy = sentences(
            f"Allow a source that has it, as in --source {','.join((*allowed, offers[0].source))}.",
            self._runtime_hint(candidates),
            "--cudnn none leaves cuDNN out." if candidate.product == "cudnn" else "",
            "A file that you already have can be given with --archive.",
        )
        message = (
            f"{_title(candidate)} with the {self.profile} profile comes only from "
            f"{listed((offer.source for offer in offers), 'or')}, and --source allows only {listed(allowed)}."
        )
        raise NoFitError("source-excluded", message, remedy)

    def _runtime_hint(self, candidates: Sequence[Candidate]) -> str:
        if self.profile == "runtime" or "nvcc" in named_components(self.request):
            return ""

        def runtime_offers(candidate: Candidate) -> tuple[Offer, ...]:
            if candidate.product == "cuda":
                libraries = profile_components("runtime", candidate.cuda, self.catalog.platform)
                candidate = replace(candidate, components=libraries)
            return self._offers(candidate, self.request.sources, "runtime")

        found = _first_with(candidates, runtime_offers)
        return f"Or take the libraries of {_title(found[0])} alone, with --profile runtime." if found else ""


def supply_warnings(catalog: Catalog, product: Product, request: Request) -> list[Finding]:
    title, offer = f"{TITLES[product.name]} {product.version}", product.offers[0]
    present = request.installed and any(each.offers[0] == offer for each in request.installed.products)
    warnings = []
    if offer.source == USER_SUPPLIED and not (present or offer.artifacts[0].path):
        file = offer.artifacts[0]
        message = f"{title} cannot be downloaded for you: {file.file} needs a login, or has no checksum that we trust."
        where = f" from {file.location}" if file.location else ""
        remedy = f"Fetch {file.file}{where}, then run this again with --archive and the path to it."
        warnings.append(Finding("manual-download", "warning", message, remedy))
    if catalog.is_withdrawn(product.name, product.version):
        message = f"{title} is a preview, or NVIDIA has withdrawn it."
        warnings.append(Finding("withdrawn-release", "warning", message, "Prefer another release if you can."))
    return warnings


def _first_with(
    candidates: Iterable[Candidate], offers_of: Callable[[Candidate], tuple[Offer, ...]]
) -> tuple[Candidate, tuple[Offer, ...]] | None:
    return next(((candidate, offers) for candidate in candidates if (offers := offers_of(candidate))), None)


def _title(candidate: Candidate) -> str:
    return f"{TITLES[candidate.product]} {candidate.version}"
