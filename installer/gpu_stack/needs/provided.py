"""The components that a package already has: inside itself, from NVIDIA's wheels, or from conda."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from gpu_stack.errors import InputError
from gpu_stack.model.platform import Platform
from gpu_stack.needs.markers import applies
from gpu_stack.needs.packages import Package
from gpu_stack.needs.wishes import normalised
from gpu_stack.tables.components import canonical
from gpu_stack.tables.libraries import LibraryName, parse_library_name

_NVIDIA_REQUIREMENT = re.compile(r"(nvidia[-_][\w.-]+|cuda[-_]toolkit)\s*(?:\[([^]]*)])?([^;]*)(?:;(.*))?")
_PARTS_OF_NVCC = {"nvcc", "ptxas", "libdevice"}


class NvidiaRequirement(NamedTuple):
    name: str
    extras: str
    """Those of cuda-toolkit are components."""
    specifier: str
    marker: str


def libraries_among(paths: Iterable[str]) -> set[LibraryName]:
    return {library for path in paths if (library := parse_library_name(PurePosixPath(path).name))}


def nvidia_requirements(package: Package) -> list[NvidiaRequirement]:
    found = filter(None, map(_NVIDIA_REQUIREMENT.fullmatch, package.requirements))
    return [NvidiaRequirement(normalised(line[1]), *(part or "" for part in line.groups()[1:])) for line in found]


def from_requirements(package: Package, installed: Mapping[str, Package], platform: Platform) -> set[str]:
    """Of a wheel, what pip will bring with it. Of an installed package, what it asks for that is there."""
    if package.site is None:
        coming = [wanted for wanted in nvidia_requirements(package) if applies(wanted.marker, platform)]
        return _components(name for wanted in coming for name in (wanted.name, *wanted.extras.split(",")))
    names: set[str] = set()
    waiting = [package]
    while waiting:
        fresh = ({wanted.name for wanted in nvidia_requirements(waiting.pop())} & installed.keys()) - names
        names |= fresh
        waiting += [installed[name] for name in fresh]
    return _components(names)


def from_conda(root: Path) -> set[LibraryName]:
    """conda's Python finds these through its own RPATH, or on Windows adds their folder itself."""
    if not os.path.isdir(root / "conda-meta"):
        return set()
    folders = filter(os.path.isdir, (root / "lib", root / "Library" / "bin"))
    found = libraries_among(name for folder in folders for name in os.listdir(folder))
    return {library for library in found if library.soversion}


def _components(names: Iterable[str]) -> set[str]:
    components = set()
    for name in names:
        try:
            components.add(canonical(name))
        except InputError:  # One of NVIDIA's packages that is no part of CUDA.
            continue
    return components | _PARTS_OF_NVCC if "nvcc" in components else components
