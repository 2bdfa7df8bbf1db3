"""What the readers of all formats yield, and what they are given."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gpu_stack.errors import Cancelled

Kind = Literal["file", "symlink", "hardlink", "special"]
"""A special member is a device, pipe or the like. None gets past the checks."""


def _no_content() -> Iterator[bytes]:
    return iter(())


@dataclass(frozen=True)
class Member:
    name: str
    """Relative and with forward slashes."""
    kind: Kind
    size: int = 0
    mode: int = 0
    target: str = ""
    """Of a symlink, relative to its folder; of a hard link, the name of an earlier member."""
    sha256: str | None = None
    """What the archive lists for it, as a wheel's RECORD does."""
    container: str = ""
    """The file name of the inner package that holds it, in a local-repo .deb or an old .run."""
    chunks: Callable[[], Iterator[bytes]] = _no_content
    """The content. It can be read once, and only until the next member is taken."""

    @property
    def executable(self) -> bool:
        return bool(self.mode & 0o111)


@dataclass(frozen=True)
class Options:
    name: str
    path: Path | None
    """Set when the whole archive is on disk already."""
    scratch: Path
    wanted: Callable[[str], bool]
    unpacker: Callable[[], Path] | None
    cancelled: threading.Event | None

    def check_cancelled(self) -> None:
        if self.cancelled and self.cancelled.is_set():
            raise Cancelled


class Damaged(Exception):
    """The bytes break their format's rules. The argument completes "The archive is damaged: ..."."""


class Unsafe(Exception):
    """The archive holds something that we do not unpack. The argument completes "It is refused: ..."."""


class Encrypted(Exception):
    """The archive needs a password."""


CUT_SHORT = "it ends too early"


def whole(chunks: Iterator[bytes], most: int = 32 * 2**20) -> bytes:
    """The content of a member that should be small, such as a link or a package's metadata."""
    data = bytearray()
    for chunk in chunks:
        data += chunk
        if len(data) > most:
            raise Damaged("a link or a description in it is impossibly long")
    return bytes(data)
