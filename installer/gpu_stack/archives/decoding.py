"""What all decompressors share: one loop that bounds their output, and the threads that work ahead."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

from gpu_stack.archives.member import CUT_SHORT, Damaged
from gpu_stack.archives.stream import CHUNK

WORKERS = min(os.cpu_count() or 1, 8)
POOL = ThreadPoolExecutor(WORKERS, "decoder")
"""One for all archives, so that memory does not grow with their number. It starts threads only when used."""


class Decoder(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int, /) -> bytes: ...


def decode(decoder: Decoder, read: Callable[[], bytes]) -> Iterator[bytes]:
    """Feeds a decoder until its data ends."""
    while not decoder.eof:
        hungry = decoder.needs_input
        data = read() if hungry else b""
        try:
            output = decoder.decompress(data, CHUNK)
        except MemoryError:
            raise
        except Exception as error:  # Each library has an error class of its own.
            raise Damaged(f"it cannot be decompressed ({error})") from error
        if output:
            yield output
        elif hungry and not data and not decoder.eof:
            raise Damaged(CUT_SHORT)
