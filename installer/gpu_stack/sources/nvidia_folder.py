"""Lists NVIDIA's archives from a folder of its manifests and of tables of older downloads. See docs/sources.md."""

import csv
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from gpu_stack.catalog.entries import Entry, merged
from gpu_stack.catalog.naming import nvidia_address, source_facts
from gpu_stack.host.files import sha256_of
from gpu_stack.model.platform import LINUX, Platform
from gpu_stack.model.versions import shorten, version_key
from gpu_stack.sources.redist import PRODUCTS, is_preview, manifest_entries
from gpu_stack.tables.components import TOOLKIT

_Row = Mapping[str, str]
_REBUILT_BY = "NixOS/nixpkgs"
"""Its copies are put together again field by field, so only a pinned hash shows that they are NVIDIA's."""


def list_nvidia_folder(folder: Path, platform: Platform) -> list[Entry]:
    entries = [*_downloads(folder, platform), *_manifests(folder, platform)]
    if platform.is_windows:
        entries = [*map(_windows_twin, _legacy_cudnn(folder)), *entries]
    # Of two entries for one slot, the one that we can download stays.
    return merged([], sorted(entries, key=lambda entry: entry.sha256 is not None))


def _rows(path: Path) -> list[_Row]:
    with path.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def _manifests(folder: Path, platform: Platform) -> Iterator[Entry]:
    for row in _rows(folder / "redist" / "index.csv"):
        if row["product"] in PRODUCTS and row["file_here"] == "yes":
            path = folder / "redist" / row["product"] / f"redistrib_{row['version']}.json"
            copied_hash = "" if row["source"].startswith(_REBUILT_BY) else row["file_sha256"]
            trusted = sha256_of(path) == (row["pinned_sha256"] or copied_hash)
            for entry in manifest_entries(row["product"], row["version"], json.loads(path.read_bytes()), platform):
                yield entry if trusted else entry._replace(sha256=None)


def _downloads(folder: Path, platform: Platform) -> Iterator[Entry]:
    facts = source_facts("nvidia")
    runs_with = {
        (row["cudnn"], row["built_for_cuda"]): row["runs_with_cuda"].removesuffix(".x")
        for row in _rows(folder / "cudnn.csv")
    }
    unlisted = [
        dict(zip(("product", "version", "cuda", "platform", "url"), row, strict=True)) for row in facts["unlisted"]
    ]
    for row in (
        *unlisted,
        *_rows(folder / "legacy-archives.csv"),
        *_rows(folder / "cudnn-archives-without-manifest.csv"),
    ):
        is_ours = row["platform"] == facts["platforms"][platform.name]
        if is_ours and version_key(row["cuda"]) >= version_key(facts["oldest_cuda"]):
            yield _download(row, runs_with.get((shorten(row["version"], 3), row["cuda"]), row["cuda"]))


def _download(row: _Row, runs_with: str) -> Entry:
    facts = source_facts("nvidia")
    product = row["product"]
    version = facts["whole_versions"].get(row["version"], row["version"])
    release = shorten(version, 3)
    folder, _, file = row["url"].rpartition("/")
    location = folder.partition("/compute/")[2]
    is_open = row["url"] == nvidia_address(f"{location}/{file}") and "/secure/" not in row["url"]
    return Entry(
        product=product,
        release=release,
        cuda="" if product == "cuda" else runs_with,
        package=TOOLKIT if product == "cuda" else product,
        version=version,
        location=location if is_open else "",
        file=file,
        size=None,
        sha256=row["sha256"] if is_open and row["sha256"] else None,
        withdrawn=is_preview(product, release),
    )


def _legacy_cudnn(folder: Path) -> Iterator[Entry]:
    return (entry for entry in _downloads(folder, LINUX) if entry.product == "cudnn")


def _windows_twin(entry: Entry) -> Entry:
    """NVIDIA built each cuDNN for both systems. Where the tables lack the Windows file, we can still name it."""
    file = entry.file
    for pattern, replacement in source_facts("nvidia")["windows_twin"]:
        file = re.sub(pattern, replacement, file)
    return entry._replace(file=file, location="", sha256=None)
