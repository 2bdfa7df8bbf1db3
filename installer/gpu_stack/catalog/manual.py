"""Names the file that a user must fetch from NVIDIA when we cannot."""

from collections.abc import Sequence

from gpu_stack.catalog.entries import Entry
from gpu_stack.catalog.naming import nvidia_address, source_facts
from gpu_stack.model.artifacts import USER_SUPPLIED, Artifact
from gpu_stack.model.platform import Platform
from gpu_stack.model.versions import major, shorten, version_key
from gpu_stack.tables.components import TOOLKIT


def manual_artifact(listed: Sequence[Entry], known: Entry, platform: Platform) -> Artifact | None:
    """`listed` are NVIDIA's own files for the release. Without one, the name follows NVIDIA's pattern for `known`."""
    facts = source_facts("nvidia")
    if known.product not in facts["pages"]:
        return None
    component = TOOLKIT if known.product == "cuda" else known.product
    page = facts["pages"][known.product]
    for entry in listed:
        if entry.package == component:
            address = nvidia_address(f"{entry.location}/{entry.file}") if entry.location else page
            return Artifact(component, entry.version, USER_SUPPLIED, entry.file, entry.size, None, address)
    patterns = facts["file_patterns"][known.product][platform.name]
    pattern = next(text for since, text in patterns if version_key(known.release) >= version_key(since))
    file = pattern.format(release=known.release, version=shorten(known.version, 4), cuda=major(known.cuda or "0"))
    return Artifact(component, known.release, USER_SUPPLIED, file, None, None, page)
