"""Which folders of a tree hold headers and libraries: ours by convention, the user's by looking."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from gpu_stack.model.platform import Platform
from gpu_stack.tables import load_manifest


@dataclass(frozen=True)
class Layout:
    """Folders are relative to `prefix`, with forward slashes."""

    prefix: Path
    platform: Platform
    cuda: str | None
    foreign: bool
    """The tree is a toolkit that we did not install."""
    include_dir: str
    library_dir: str
    link_dir: str
    licence_dir: str = "licenses"


def layout_for(prefix: Path, platform: Platform, cuda: str | None, foreign: bool) -> Layout:
    if not foreign:
        return Layout(prefix, platform, cuda, False, "include", platform.library_dir, platform.link_dir)
    include_dir = _folder_holding(prefix, _include_folders(platform), "cuda.h")
    if platform.is_windows:
        library_dir = _folder_holding(prefix, ("bin", "bin/x64", "bin/x86_64"), "cudart64*.dll")
        link_dir = _folder_holding(prefix, ("lib/x64", "lib"), "cudart.lib", or_existing=False)
    else:
        library_dir = link_dir = _folder_holding(prefix, _library_folders(platform), "libcudart.so*")
    # A prefix such as /usr has its own place for licences.
    licence_dir = "share/licenses" if library_dir.endswith("-gnu") else "licenses"
    return Layout(prefix, platform, cuda, True, include_dir, library_dir, link_dir, licence_dir)


def target_folder(platform: Platform) -> str:
    """Where NVIDIA's Linux installers keep headers and libraries: targets/x86_64-linux."""
    return f"targets/{load_manifest('layouts')['target_names'][platform.name]}"


def searched_folders(layout: Layout) -> list[str]:
    """Every folder of the tree from which a compiler or loader may take a header or library, each once."""
    folders = [layout.include_dir, layout.library_dir, layout.link_dir]
    folders += [*_include_folders(layout.platform), *_library_folders(layout.platform)]
    if layout.platform.is_windows:
        # People copy the folders of cuDNN's installer as they are: bin/12.8 and lib/12.8/x64.
        for pattern in ("bin/[0-9]*", "bin/[0-9]*/x64", "include/[0-9]*", "lib/[0-9]*", "lib/[0-9]*/x64"):
            folders += sorted(path.relative_to(layout.prefix).as_posix() for path in layout.prefix.glob(pattern))
    distinct: dict[str, str] = {}
    for folder in folders:
        if os.path.isdir(layout.prefix / folder):
            distinct.setdefault(os.path.realpath(layout.prefix / folder), _real_name(layout.prefix, folder))
    return list(distinct.values())


def names_in(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def _include_folders(platform: Platform) -> tuple[str, ...]:
    if platform.is_windows:
        return ("include",)
    targets = (target_folder(platform), f"targets/{platform.arch}-linux")
    return ("include", *(f"{target}/include" for target in targets), f"include/{platform.arch}-linux-gnu")


def _library_folders(platform: Platform) -> tuple[str, ...]:
    if platform.is_windows:
        return ("bin", "bin/x64", "bin/x86_64", "lib/x64", "lib", "lib64")
    targets = (target_folder(platform), f"targets/{platform.arch}-linux")
    return ("lib64", "lib", *(f"{target}/lib" for target in targets), f"lib/{platform.arch}-linux-gnu")


def _folder_holding(prefix: Path, folders: Sequence[str], pattern: str, *, or_existing: bool = True) -> str:
    """The first folder with such a file, else the first that exists, else the first; by its real name."""
    holding = [folder for folder in folders if any(fnmatch(name, pattern) for name in names_in(prefix / folder))]
    existing = [folder for folder in folders if or_existing and os.path.isdir(prefix / folder)]
    return _real_name(prefix, (*holding, *existing, *folders)[0])


def _real_name(prefix: Path, folder: str) -> str:
    """The folder's name with links followed, unless they lead out of the tree."""
    root, real = Path(os.path.realpath(prefix)), Path(os.path.realpath(prefix / folder))
    return real.relative_to(root).as_posix() if real.is_relative_to(root) else folder
