"""Seeks within a deflated member of a zip. zipfile starts over at each step backwards, and members reach 2 GB."""

import io
import os
import struct
import zipfile
import zlib
from pathlib import Path
from typing import Any

_LOCAL_HEADER = struct.Struct("<26xHH")
_INPUT = 64 * 2**10
_PAGE = 2 * 2**20


class DeflatedMember(io.BytesIO):
    """Inflates a page at a time, and remembers the inflater's state (40 KB) at the start of each."""

    def __init__(self, archive: Path, member: zipfile.ZipInfo) -> None:
        self._file = archive.open("rb")
        self._file.seek(member.header_offset)
        name_size, extra_size = _LOCAL_HEADER.unpack(self._file.read(_LOCAL_HEADER.size))
        start = member.header_offset + _LOCAL_HEADER.size + name_size + extra_size
        self._starts: list[tuple[int, Any]] = [(start, zlib.decompressobj(-zlib.MAX_WBITS))]
        self._size = member.file_size
        self._position = 0
        self._index = -1
        self._page = b""

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        self._position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def read(self, size: int | None = -1, /) -> bytes:
        stop = self._size if size is None or size < 0 else min(self._size, self._position + size)
        pieces = []
        while self._position < stop:
            index, skip = divmod(self._position, _PAGE)
            while self._index != index:
                self._inflate(min(index, len(self._starts) - 1))
            pieces.append(self._page[skip : skip + stop - self._position])
            self._position += len(pieces[-1])
        return b"".join(pieces)

    def close(self) -> None:
        self._file.close()

    def _inflate(self, index: int) -> None:
        offset, saved = self._starts[index]
        inflater = saved.copy()
        self._file.seek(offset)
        pieces = []
        missing = min(_PAGE, self._size - index * _PAGE)
        while missing:
            data = inflater.unconsumed_tail or self._file.read(_INPUT)
            pieces.append(inflater.decompress(data, missing))
            missing -= len(pieces[-1])
            if missing and (inflater.eof or not (data or pieces[-1])):
                raise zipfile.BadZipFile("a member is shorter than its header says")
        self._index, self._page = index, b"".join(pieces)
        if index + 1 == len(self._starts):
            self._starts.append((self._file.tell(), inflater))
