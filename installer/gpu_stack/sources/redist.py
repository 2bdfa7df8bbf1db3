"""Reads NVIDIA's manifests of redistributable archives, in every shape that they come in."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from typing import Any

from gpu_stack.catalog.entries import Entry
from gpu_stack.catalog.naming import source_facts
from gpu_stack.model.platform import Platform
from gpu_stack.model.versions import shorten
from gpu_stack.tables.components import package_names

PRODUCTS = ("cuda", "cudnn")


def manifest_entries(product: str, label: str, manifest: Mapping[str, Any], platform: Platform) -> Iterator[Entry]:
    facts = source_facts("nvidia")
    release = shorten(label, 3)
    for package in sorted(package_names("nvidia", product) & set(manifest)):
        component = manifest[package]
        for variant, archive in _archives(component.get(facts["platforms"][platform.name], {})):
            # A preview's path climbs out of the product's folder.
            path = posixpath.normpath(f"{product}/redist/{archive['relative_path']}")
            location, file = posixpath.split(path)
            cuda = "" if product == "cuda" else variant or _variant_in(file)
            yield Entry(
                product=product,
                release=release,
                cuda=facts["variant_runs_with"].get(cuda, cuda),
                package=package,
                version=component["version"],
                location=location,
                file=file,
                size=int(archive["size"]) if archive.get("size") else None,
                sha256=archive.get("sha256", "").lower() or None,
                withdrawn=is_preview(product, release) or ".." in archive["relative_path"].split("/"),
            )


def is_preview(product: str, release: str) -> bool:
    return release in source_facts("nvidia")["previews"][product]


def _archives(listing: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """A platform holds one archive, one for each CUDA variant, or both at once."""
    if "relative_path" in listing:
        yield "", listing
    for key, archive in listing.items():
        if key.startswith("cuda") and isinstance(archive, dict):
            yield key.removeprefix("cuda"), archive


def _variant_in(file: str) -> str:
    found = re.search(r"_cuda([0-9]+(?:\.[0-9]+)?)", file)
    return found[1] if found else ""
