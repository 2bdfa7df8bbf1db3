"""Phrases that the resolver's reasons, warnings and errors share."""

import re
from collections.abc import Iterable, Sequence

from gpu_stack.model.machine import Gpu
from gpu_stack.model.versions import major, shorten, version_key

TITLES = {"cuda": "CUDA", "cudnn": "cuDNN", "nccl": "NCCL", "zlib": "zlibwapi"}


def sentences(*parts: str) -> str:
    return " ".join(part for part in parts if part)


def listed(words: Iterable[str], joiner: str = "and") -> str:
    *others, last = dict.fromkeys(words)
    return f"{', '.join(others)} {joiner} {last}" if others else last


def gpu_label(gpu: Gpu) -> str:
    name = f"the {gpu.name}" if gpu.name else "the GPU"
    return f"{name} (compute capability {gpu.compute_capability})" if gpu.compute_capability else name


def span(versions: Sequence[str]) -> str:
    """The oldest and newest series among these: 10.1 to 12.9."""
    return listed((shorten(min(versions, key=version_key)), shorten(max(versions, key=version_key))), "to")


def specifier_in_words(title: str, specifier: str) -> str:
    """CUDA and >=11.8,<12 give "CUDA 11.8 or a later 11.x"."""
    terms = ",".join(sorted(specifier.replace(" ", "").split(","), reverse=True))
    if exact := re.fullmatch(r"==([0-9.]+?)(?:\.\*)?", terms):
        return f"{title} {exact[1]}"
    floor = re.fullmatch(r">=([0-9.]+),<([0-9]+)", terms)
    if floor and int(floor[2]) == major(floor[1]) + 1:
        whole_major = not any(version_key(floor[1])[1:])
        return f"{title} {major(floor[1])}" if whole_major else f"{title} {floor[1]} or a later {major(floor[1])}.x"
    return sentences(title, specifier)
