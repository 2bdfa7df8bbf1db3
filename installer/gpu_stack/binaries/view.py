"""Random access to a file that may be huge, or a member of a zip, where each step backwards starts over."""

import io
import os
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

Source = Path | IO[bytes]

_BLOCK = 64 * 2**10
_BLOCKS_KEPT = 256


class View:
    """A seekable stream that reads as a stream (for pyelftools) and as bytes (for pefile), keeping recent blocks."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._blocks: OrderedDict[int, bytes] = OrderedDict()
        self._position = 0
        self._size: int | None = None

    def __len__(self) -> int:
        if self._size is None:
            self._size = self._stream.seek(0, os.SEEK_END)
        return self._size

    def __getitem__(self, span: slice) -> bytes:
        start, stop, _ = span.indices(len(self))
        return self.read_at(start, stop - start)

    def read_at(self, offset: int, size: int) -> bytes:
        pieces = []
        while size > 0:
            index, skip = divmod(offset, _BLOCK)
            piece = self._block(index)[skip : skip + size]
            if not piece:
                break
            pieces.append(piece)
            offset += len(piece)
            size -= len(piece)
        return b"".join(pieces)

    def read(self, size: int) -> bytes:
        data = self.read_at(self._position, size)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            offset += len(self)
        elif whence == os.SEEK_CUR:
            offset += self._position
        self._position = offset
        return offset

    def tell(self) -> int:
        return self._position

    def _block(self, index: int) -> bytes:
        if index not in self._blocks:
            try:
                self._stream.seek(index * _BLOCK)
            except (OSError, OverflowError, ValueError) as error:
                if isinstance(error, io.UnsupportedOperation):
                    raise
                return b""  # A damaged header can name an offset that no file has.
            self._blocks[index] = self._stream.read(_BLOCK)
            if len(self._blocks) > _BLOCKS_KEPT:
                self._blocks.popitem(last=False)
        self._blocks.move_to_end(index)
        return self._blocks[index]


@contextmanager
def open_view(source: Source) -> Iterator[View]:
    if isinstance(source, Path):
        with source.open("rb") as stream:
            yield View(stream)
    else:
        yield View(source)
