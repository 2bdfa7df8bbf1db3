"""Faults of single files: the wrong processor, a false name, a link that is no longer one, a stub."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpu_stack.detect.files import bytes_of
from gpu_stack.doctor.logs.spans import intersect
from gpu_stack.doctor.logs.supply import library_needs
from gpu_stack.doctor.machine.loader import Loader, binary_at, names_in
from gpu_stack.doctor.machine.loading import Loading, is_soname
from gpu_stack.doctor.machine.remedies import install_advice
from gpu_stack.doctor.machine.scene import Scene
from gpu_stack.host.loader import DRIVER_LIBRARY
from gpu_stack.model.findings import Finding, Severity
from gpu_stack.resolve.wording import listed
from gpu_stack.tables.libraries import LibraryName, parse_library_name

_LONGEST_LINK_TEXT = 1024


def file_findings(scene: Scene, loadings: Sequence[Loading], folders: Sequence[Path]) -> Iterator[Finding]:
    """A fault is an error in a file that is really loaded, and a warning in one that only lies about."""
    taken = {_identity(found.path) for loading in loadings for found in loading.taken.values()}
    searched = {os.path.realpath(place.folder) for place in scene.loader.places()}
    for folder in folders:
        libraries = {folder / name: library for name in names_in(folder) if (library := parse_library_name(name))}
        yield from _broken_links(list(libraries), taken, os.path.realpath(folder) in searched)
        yield from _flattened_links(list(libraries))
        for file, library in libraries.items():
            if is_soname(file.name, library) and binary_at(file):
                severity: Severity = "error" if _identity(file) in taken else "warning"
                yield from _posing(file, library, severity, scene)
                if os.path.realpath(folder) in searched and scene.loader.is_alien(file):
                    yield _alien(file, library, scene)


def stub_findings(loader: Loader, loadings: Sequence[Loading]) -> Iterator[Finding]:
    taken = [found for loading in loadings for found in loading.taken.values()]
    taken += filter(None, [loader.find(DRIVER_LIBRARY)])
    for place in {place.folder: place for place in reversed(loader.places())}.values():
        if _holds_stubs(place.folder) and any(name.startswith("libcu") for name in names_in(place.folder)):
            names = sorted({found.path.name for found in taken if found.path.parent == place.folder})
            effect = f"Programs get {listed(names)} from there" if names else "A program may get one of them"
            yield Finding(
                "stubs-on-path",
                "error" if names else "warning",
                f"{place.folder} holds stubs, which are only for linking, yet {place.why}. {effect}, and no GPU.",
                "Take that folder out of LD_LIBRARY_PATH and /etc/ld.so.conf.d. To link against it, use LIBRARY_PATH.",
            )
    driver = loader.find(DRIVER_LIBRARY)
    if driver and not _holds_stubs(driver.path.parent) and _holds_stubs(Path(os.path.realpath(driver.path)).parent):
        message = f"{driver.path} is a link to a stub, which hides the driver's own library."
        yield Finding("stubs-on-path", "error", message, "Delete that link.")


def _holds_stubs(folder: Path) -> bool:
    return folder.name == "stubs"


def _identity(file: Path) -> tuple[str, str]:
    return os.path.realpath(file.parent), file.name.lower()


def _posing(file: Path, library: LibraryName, severity: Severity, scene: Scene) -> Iterator[Finding]:
    binary = binary_at(file)
    true = parse_library_name(binary.soname) if binary and binary.soname else None
    if binary is None or true is None or true.stem != library.stem:
        return
    if any(intersect([getattr(true, each), getattr(library, each)]) is None for each in ("cuda", "cudnn", "nccl")):
        yield Finding(
            "renamed-library",
            severity,
            f"{file} is really {binary.soname} under another name. Releases are not interchangeable, so a program "
            "that loads it may crash or compute wrong numbers.",
            f"Delete it, and get the real one. {install_advice([library], scene)}",
            library_needs([library]) or {},
        )


def _alien(file: Path, library: LibraryName, scene: Scene) -> Finding:
    binary = binary_at(file)
    assert binary
    kind = "32-bit" if binary.bits == 32 else f"{binary.system}-{binary.arch}"
    other = scene.loader.find(file.name)
    effect = " On Windows that shows as error 193, 'not a valid Win32 application'." * (binary.system == "windows")
    return Finding(
        "wrong-architecture",
        "warning" if other else "error",
        f"{file} is a {kind} library, which programs for {scene.machine.platform.name} cannot load.{effect}",
        f"Delete it. {f'The right one is {other.path}.' if other else install_advice([library], scene)}",
        {} if other else library_needs([library]) or {},
    )


def _broken_links(files: Sequence[Path], taken: set[tuple[str, str]], searched: bool) -> Iterator[Finding]:
    if dangling := [file for file in files if file.is_symlink() and not os.path.exists(file)]:
        message = f"These links in {files[0].parent} lead nowhere: {listed(file.name for file in dangling)}."
        remedy = "Delete them, or install again the release that they belong to."
        yield Finding("dangling-link", "error" if searched else "warning", message, remedy)
    unreadable = [file for file in files if os.path.isfile(file) and os.access(file, os.R_OK) and not binary_at(file)]
    # A linker script is text by design.
    unreadable = [file for file in unreadable if not (file.suffix == ".so" and b"(" in bytes_of(file, 256))]
    texts = [file for file in unreadable if file.stat().st_size < _LONGEST_LINK_TEXT and ".so" in file.name]
    damaged = [file for file in unreadable if file not in texts]
    for code, group, what in (
        ("flattened-links", texts, "should be symbolic links, but a copy or a zip has made tiny files of them"),
        ("damaged-library", damaged, "are cut short or damaged"),
    ):
        if group:
            yield Finding(
                code,
                "error" if any(_identity(file) in taken for file in group) else "warning",
                f"In {files[0].parent}, these {what}: {listed(file.name for file in group)}.",
                "Install them again. For cuDNN, `install-gpu-stack --into-existing` does that.",
            )


def _flattened_links(files: Sequence[Path]) -> Iterator[Finding]:
    """What `cp` without -P leaves: the same library, whole, under each of its names."""
    sizes = {file: file.stat().st_size for file in files if not file.is_symlink() and binary_at(file)}
    copies = {
        file: longer
        for file in sizes
        for longer in sizes
        if longer.name.startswith(f"{file.name}.") and sizes[file] == sizes[longer] and not file.samefile(longer)
    }
    if copies:
        file, longer = next(iter(copies.items()))
        yield Finding(
            "flattened-links",
            "warning",
            f"In {file.parent}, these are whole copies where there should be symbolic links: "
            f"{listed(file.name for file in copies)}. ldconfig complains of that, and an upgrade leaves them behind.",
            f"In that folder, replace each with a link, as in: ln -sf {longer.name} {file.name}",
        )
