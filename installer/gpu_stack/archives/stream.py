"""A forward-only reader that passes big chunks on without copying them."""

from collections.abc import Iterable, Iterator
from typing import BinaryIO

from gpu_stack.archives.member import CUT_SHORT, Damaged

CHUNK = 512 * 1024
"""Large enough to make calls rare, small enough to stay in the processor's cache."""

_LARGEST_HEADER = 16 * 2**20


class Stream:
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = iter(chunks)
        self._buffer = b""
        self._start = 0
        self._position = 0

    def tell(self) -> int:
        return self._position

    def peek(self, size: int) -> bytes:
        while len(self._buffer) - self._start < size and (more := next(self._chunks, None)) is not None:
            self._buffer = self._buffer[self._start :] + more
            self._start = 0
        return self._buffer[self._start : self._start + size]

    def read_some(self, most: int = CHUNK) -> bytes:
        """Empty only at the end."""
        if not self.peek(1):
            return b""
        data = self._buffer[self._start : self._start + most]
        self._start += len(data)
        self._position += len(data)
        return data

    def put_back(self, data: bytes) -> None:
        self._buffer = data + self._buffer[self._start :]
        self._start = 0
        self._position -= len(data)

    def take(self, size: int) -> Iterator[bytes]:
        while size > 0:
            data = self.read_some(size)
            if not data:
                raise Damaged(CUT_SHORT)
            size -= len(data)
            yield data

    def read(self, size: int) -> bytes:
        """Exactly this many bytes of a header."""
        if not 0 <= size <= _LARGEST_HEADER:
            raise Damaged("a header has an impossible size")
        return b"".join(self.take(size))

    def seek(self, position: int) -> None:
        if position < self._position:
            raise Damaged("its parts overlap")
        for _ in self.take(position - self._position):
            pass

    def drain(self, most: int) -> None:
        """Reads to the end, where a compressed stream keeps its checksum."""
        for data in self._chunks:
            most -= len(data)
            if most < 0:
                raise Damaged("it goes on long after its last file")


class FileStream(Stream):
    """Skips by seeking, so that what nobody wants is not read."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(iter(lambda: file.read(CHUNK), b""))
        self._file = file

    def seek(self, position: int) -> None:
        if position - self._position > len(self._buffer) - self._start:
            self._file.seek(position)
            self._buffer, self._start, self._position = b"", 0, position
        else:
            super().seek(position)

    def drain(self, most: int) -> None:
        """Plain bytes end in no checksum."""
