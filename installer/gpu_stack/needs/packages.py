"""A Python package's name, requirements and files, whether it is installed or still a wheel."""

import csv
import os
import re
import zipfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import IO

from gpu_stack.needs.wishes import normalised
from gpu_stack.needs.zip_member import DeflatedMember

_METADATA_NAME = re.compile(r"([^-]+)(?:-([^-]+))?.*\.(?:dist|egg)-info")
_BINARY_NAME = re.compile(r".*\.(?:pyd|dll|so(?:\.[0-9]+)*)", re.IGNORECASE)
_WHEEL_DATA = re.compile(r"^[^/]+\.data/(?:purelib|platlib)/")
_LARGEST_TEXT = 2**20


@dataclass
class Package:
    name: str
    version: str | None
    metadata_dir: str
    list_files: Callable[[], Iterable[str]]
    open: Callable[[str], IO[bytes]]
    """Opens a file by its path within site-packages. Raises OSError when there is none."""
    site: Path | None = None
    """The folder that it is installed in; None for a wheel."""

    @property
    def label(self) -> str:
        return f"{self.name} {self.version or ''}".strip()

    @cached_property
    def binaries(self) -> list[str]:
        return [name for name in self.list_files() if _BINARY_NAME.fullmatch(name)]

    @cached_property
    def requirements(self) -> list[str]:
        return re.findall(r"^Requires-Dist: *(.*\S)", self.text(f"{self.metadata_dir}/METADATA"), re.MULTILINE)

    def text(self, name: str) -> str:
        """Empty when the file is absent."""
        try:
            with self.open(name) as stream:
                return stream.read(_LARGEST_TEXT).decode(errors="replace")
        except OSError:
            return ""


def installed_packages(sites: Iterable[Path]) -> dict[str, Package]:
    """By name, from the names of their metadata folders alone. Of two alike, Python takes the earlier site's."""
    packages: dict[str, Package] = {}
    for site in sites:
        for entry in sorted(os.listdir(site), reverse=True):
            if found := _METADATA_NAME.fullmatch(entry):
                name, files = normalised(found[1]), partial(_recorded_files, site / entry)
                packages.setdefault(name, Package(name, found[2], entry, files, partial(_open_in, site), site))
    return packages


def folders_as_package(name: str, version: str | None, site: Path, folders: Iterable[str]) -> Package:
    """For an install that has no list of its files, as with conda, Debian and builds from source."""
    paths = (Path(parent, file) for folder in folders for parent, _, files in os.walk(site / folder) for file in files)
    files = [path.relative_to(site).as_posix() for path in paths if _BINARY_NAME.fullmatch(path.name)]
    return Package(name, version, "", lambda: files, partial(_open_in, site), site)


def wheel_package(path: Path, wheel: zipfile.ZipFile) -> Package | None:
    """None for a zip that is not a wheel."""
    members = {_WHEEL_DATA.sub("", member.filename): member for member in wheel.infolist()}

    def open_member(name: str) -> IO[bytes]:
        if name not in members:
            raise FileNotFoundError(name)
        member = members[name]
        return DeflatedMember(path, member) if member.compress_type == zipfile.ZIP_DEFLATED else wheel.open(member)

    for folder, _, file in (name.partition("/") for name in members):
        if file in ("METADATA", "WHEEL") and (found := _METADATA_NAME.fullmatch(folder)):
            return Package(normalised(found[1]), found[2], folder, members.keys, open_member)
    return None


def _recorded_files(metadata: Path) -> list[str]:
    try:
        lines = (metadata / "RECORD").read_text("utf-8", "replace").splitlines()
    except OSError:
        return []
    return [row[0].replace("\\", "/") for row in csv.reader(lines) if row]


def _open_in(site: Path, name: str) -> IO[bytes]:
    return (site / name).open("rb")
