"""What a requirements file, project file or lock asks for on one platform, whichever tool wrote it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Kind = Literal[
    "requirements",
    "pip list",
    "conda list",
    "environment.yml",
    "pyproject.toml",
    "uv.lock",
    "poetry.lock",
    "pylock.toml",
]


@dataclass(frozen=True)
class Index:
    url: str
    """As written, so it may hold a password. For links it may be an absolute path."""
    role: Literal["default", "extra", "links"] = "extra"
    """As pip's --index-url, --extra-index-url and --find-links."""
    packages: tuple[str, ...] = ()
    """The normalised names that come from it and from no other. Empty when it is open to all."""
    is_last_resort: bool = False
    """It is asked only for what the others lack."""


@dataclass(frozen=True)
class Supply:
    """One of NVIDIA's wheels or conda packages that a project lists."""

    label: str
    components: tuple[str, ...]
    cuda: str
    """The specifier of the CUDA that it is of, or for."""
    specifier: str = ""
    """An add-on's own."""
    from_conda: bool = False


@dataclass(frozen=True)
class Checksum:
    """One of the files that a project accepts for a package."""

    name: str
    version: str
    """Empty when the package is not pinned."""
    sha256: str
    file: str = ""
    """A requirements file does not name it."""


@dataclass(frozen=True)
class Project:
    path: Path
    kind: Kind
    requirements: tuple[str, ...] = ()
    """PEP 508. One that only some of its Pythons take has a marker, after " ; "."""
    wheels: tuple[Path, ...] = ()
    """The wheels on this machine that it requires, besides those."""
    unindexed: tuple[str, ...] = ()
    """What it requires from no index, as written: -e ., a folder, a repository."""
    constraints: tuple[str, ...] = ()
    """PEP 508."""
    indexes: tuple[Index, ...] = ()
    conda: tuple[str, ...] = ()
    """The match specs of what it takes from conda, without Python itself."""
    python: str = ""
    """The specifier of the Pythons that it allows."""
    preferred_python: str | None = None
    """The one that it was written with or for, as in 3.11."""
    is_complete: bool = False
    """It lists its requirements' own requirements too, as a lock does."""
    checksums: tuple[Checksum, ...] = ()
    otherwise_hashed: tuple[str, ...] = ()
    """The packages that have hashes, but no SHA-256."""
