"""Lists NVIDIA's archives from the manifests on its server, or on a mirror of it."""

import json
import re
from collections.abc import Iterable, Sequence

import requests

from gpu_stack.catalog.entries import Entry
from gpu_stack.errors import DownloadError
from gpu_stack.fetch.session import redact
from gpu_stack.model.platform import Platform
from gpu_stack.model.progress import Progress
from gpu_stack.model.versions import version_key
from gpu_stack.sources.mirrors import Mirrors
from gpu_stack.sources.redist import PRODUCTS, manifest_entries
from gpu_stack.sources.web import get, in_parallel

_MANIFEST_NAME = re.compile(rb"redistrib_([0-9]+(?:\.[0-9]+){2,3})\.json")
_ABSENT = ("file-not-found", "access-denied")
"""Servers give either answer for a file or a listing that they do not have."""


def list_nvidia_server(
    mirrors: Mirrors, session: requests.Session, platform: Platform, known: Sequence[Entry], progress: Progress
) -> list[Entry]:
    """A mirror that lists no folders is asked for the manifests of the `known` releases."""

    def read(product: str, label: str) -> list[Entry]:
        url = mirrors.nvidia(f"{product}/redist/redistrib_{label}.json")
        content = _get_if_there(session, url)
        try:
            return list(manifest_entries(product, label, json.loads(content or "{}"), platform))
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            progress.step(f"Passing over {redact(url)}: it is not one of NVIDIA's manifests.")
            return []

    manifests = []
    for product in PRODUCTS:
        listing = _get_if_there(session, mirrors.nvidia(f"{product}/redist/"))
        labels = {label.decode() for label in _MANIFEST_NAME.findall(listing)}
        labels = labels or {entry.release for entry in known if entry.product == product}
        manifests += [(product, label) for label in _in_order(labels)]
    found = in_parallel(lambda manifest: read(*manifest), manifests)
    return [entry for entries in found for entry in entries if entry.sha256]


def _in_order(labels: Iterable[str]) -> list[str]:
    """Where a release has a four-part label too, its three-part one comes later, and so wins."""
    return sorted(labels, key=lambda label: (-label.count("."), version_key(label)))


def _get_if_there(session: requests.Session, url: str) -> bytes:
    try:
        return get(session, url)
    except DownloadError as error:
        if error.code not in _ABSENT:
            raise
        return b""
