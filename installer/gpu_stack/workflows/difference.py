"""Compares a selection with the stack that is already in the tree, archive by archive."""

from dataclasses import dataclass, replace

from gpu_stack.deploy.owners import ENVIRONMENT, GENERATED, owner_of
from gpu_stack.deploy.profiles import takes_same_files
from gpu_stack.model.artifacts import USER_SUPPLIED, Artifact, Product
from gpu_stack.model.request import Selection
from gpu_stack.workflows.stacks import Stack


@dataclass(frozen=True)
class Difference:
    selection: Selection
    """With the installed archives first among a product's offers, where they serve."""
    kept: frozenset[str] = frozenset()
    """The owners whose files are in the tree, whole, and stay as they are."""
    altered: tuple[str, ...] = ()
    is_empty: bool = False

    @property
    def to_stage(self) -> tuple[Artifact, ...]:
        return tuple(
            artifact
            for product in self.selection.products
            for artifact in product.offers[0].artifacts
            if owner_of(product, artifact) not in self.kept
        )


def compare_with_tree(selection: Selection, stack: Stack | None, *, exact: bool, thorough: bool) -> Difference:
    """With `exact`, the same version from another source does not count as installed. `thorough` hashes every file."""
    if stack is None or (selection.cuda, selection.profile) != (stack.selection.cuda, stack.selection.profile):
        return Difference(selection)
    files = stack.state.files
    altered = tuple(path for path, _why in stack.state.altered(thorough))
    damaged = {files[path].owner for path in altered}
    installed = {product.name: product for product in stack.selection.products}
    products, kept = [], set()
    for product in selection.products:
        if (before := installed.get(product.name)) and before.version == product.version:
            if not exact and _serves(before, product, damaged):
                others = tuple(offer for offer in product.offers if offer.artifacts != before.offers[0].artifacts)
                product = replace(before, offers=(before.offers[0], *others))
            kept |= _unchanged_owners(before, product) - damaged
        products.append(product)
    wanted = {owner_of(product, artifact) for product in products for artifact in product.offers[0].artifacts}
    present = {entry.owner for entry in files.values()} - {ENVIRONMENT, GENERATED}
    is_empty = wanted == kept and present <= kept and not damaged
    return Difference(replace(selection, products=tuple(products)), frozenset(kept), altered, is_empty)


def _serves(installed: Product, wanted: Product, damaged: set[str]) -> bool:
    if not set(wanted.components) <= set(installed.components):
        return False
    if any(artifact.path for artifact in wanted.offers[0].artifacts):
        return False
    # A repair has to get the archive again, and may do so only from an allowed source.
    offer = installed.offers[0]
    can_fetch = offer.source != USER_SUPPLIED and any(offer.source == other.source for other in wanted.offers)
    return can_fetch or not any(owner_of(installed, artifact) in damaged for artifact in offer.artifacts)


def _unchanged_owners(installed: Product, wanted: Product) -> set[str]:
    before = {artifact.file: artifact.sha256 for artifact in installed.offers[0].artifacts}
    return {
        owner_of(wanted, artifact)
        for artifact in wanted.offers[0].artifacts
        # A folder has no checksum, so it is read again.
        if before.get(artifact.file, "") == artifact.sha256
        and (artifact.sha256 or not artifact.path)
        and (installed.components == wanted.components or takes_same_files(artifact, installed, wanted))
    }
