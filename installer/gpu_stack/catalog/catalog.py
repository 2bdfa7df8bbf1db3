"""Every release that we know for one platform. Each source's table is read when first needed."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from gpu_stack.catalog.entries import Entry, merged, read_entries, read_updates, shipped_dir, table_path
from gpu_stack.catalog.manual import manual_artifact
from gpu_stack.catalog.offers import make_offer
from gpu_stack.model.artifacts import SOURCES, USER_SUPPLIED, Offer, Profile
from gpu_stack.model.platform import Platform
from gpu_stack.model.versions import version_key

_Releases = dict[str, list[Entry]]


class Catalog:
    def __init__(self, platform: Platform, shipped: Path, updates: Path | None = None) -> None:
        self.platform = platform
        self._shipped = shipped
        self._updates = updates
        self._products: dict[str, dict[str, _Releases]] = {}
        self._versions: dict[tuple[str, str | None], tuple[str, ...]] = {}

    def versions(self, product: str, cuda: str | None = None) -> tuple[str, ...]:
        """Newest first. With `cuda`, only the releases that have a build for it."""
        if (product, cuda) not in self._versions:
            found = {
                release
                for source in SOURCES
                for release, entries in self._releases(source, product).items()
                if any(entry.runs_with(cuda) for entry in entries)
            }
            self._versions[product, cuda] = tuple(sorted(found, key=version_key, reverse=True))
        return self._versions[product, cuda]

    def is_withdrawn(self, product: str, version: str) -> bool:
        """Whether some source calls the release a preview, or has yanked all of it."""
        listings = (self._entries(source, product, version) for source in SOURCES)
        return any(entries and all(entry.withdrawn for entry in entries) for entries in listings)

    def offers(
        self,
        product: str,
        version: str,
        *,
        cuda: str,
        components: Sequence[str],
        profile: Profile,
        sources: Iterable[str],
    ) -> tuple[Offer, ...]:
        """One for each source, in the order given, that has all of these components."""
        cuda = version if product == "cuda" else cuda
        offers = (
            make_offer(source, self._entries(source, product, version, cuda), components, cuda, self.platform, profile)
            for source in sources
        )
        return tuple(offer for offer in offers if offer)

    def manual_offer(self, product: str, version: str, *, cuda: str | None) -> Offer | None:
        """The file that the user can fetch from NVIDIA. Its `location` is the address, or the page that links to it."""
        listed = self._entries("nvidia", product, version, cuda)
        elsewhere = [entry for source in SOURCES for entry in self._entries(source, product, version, cuda)]
        artifact = manual_artifact(listed, elsewhere[0], self.platform) if elsewhere else None
        return Offer(USER_SUPPLIED, (artifact,)) if artifact else None

    def entries(self, source: str) -> list[Entry]:
        """A source's whole table, with what `update` has learned laid over it."""
        shipped = read_entries(table_path(self._shipped, self.platform, source))
        updates = read_updates(table_path(self._updates, self.platform, source)) if self._updates else []
        return merged(shipped, updates) if updates else shipped

    def _entries(self, source: str, product: str, version: str, cuda: str | None = None) -> list[Entry]:
        return [entry for entry in self._releases(source, product).get(version, ()) if entry.runs_with(cuda)]

    def _releases(self, source: str, product: str) -> _Releases:
        if source not in self._products:
            products: dict[str, _Releases] = {}
            for entry in self.entries(source):
                products.setdefault(entry.product, {}).setdefault(entry.release, []).append(entry)
            self._products[source] = products
        return self._products[source].get(product, {})


def load_catalog(platform: Platform, updates_dir: Path | None = None) -> Catalog:
    return Catalog(platform, shipped_dir(), updates_dir)
