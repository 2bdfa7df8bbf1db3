"""Tar archives, compressed or not, read once from front to back."""

import tarfile
from collections.abc import Iterator
from functools import partial
from typing import IO, cast

from gpu_stack.archives.checks import Totals, clean_name
from gpu_stack.archives.compression import decompressed
from gpu_stack.archives.member import Damaged, Kind, Member
from gpu_stack.archives.stream import Stream

_MOST_PADDING = 64 * 2**20


class _Headers:
    """What tarfile reads from. It takes a bad header for the end, so the last one is kept to tell them apart."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self.tell = stream.tell
        self.seek = stream.seek
        self.last = b""

    def read(self, size: int) -> bytes:
        self.last = self._stream.read(size)
        return self.last


def tar_members(packed: Stream) -> Iterator[Member]:
    stream = decompressed(packed)
    headers = _Headers(stream)
    folders = Totals()
    try:
        with tarfile.TarFile(fileobj=cast(IO[bytes], headers), encoding="utf-8") as archive:
            while info := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # Else it keeps every header.
                if info.isdir():
                    clean_name(info.name)
                    folders.add(0)
                else:
                    yield _member(info, stream)
    except (tarfile.TarError, ValueError, RecursionError) as error:
        raise Damaged(f"it holds no valid tar archive ({error})") from error
    if any(headers.last):
        raise Damaged("a tar header is not valid")
    stream.drain(_MOST_PADDING)


def _member(info: tarfile.TarInfo, stream: Stream) -> Member:
    if info.size < 0:
        raise Damaged("a tar header is not valid")
    if info.isreg() and not info.issparse():
        return Member(info.name, "file", info.size, info.mode, chunks=partial(stream.take, info.size))
    kind: Kind = "symlink" if info.issym() else "hardlink" if info.islnk() else "special"
    return Member(info.name, kind, mode=info.mode, target=info.linkname)
