"""Undoes gzip, bzip2, xz and zstd in bounded pieces."""

import sys
from collections.abc import Callable, Iterator
from typing import Protocol

from gpu_stack.archives.formats import HEAD, Compression, compression_of
from gpu_stack.archives.member import CUT_SHORT, Damaged
from gpu_stack.archives.stream import CHUNK, Stream

XZ_MEMORY = 160 * 2**20


class Decoder(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int, /) -> bytes: ...


def decompressed(stream: Stream) -> Stream:
    """The stream itself when it is not compressed."""
    compression = compression_of(stream.peek(HEAD))
    return Stream(_frames(stream, compression)) if compression else stream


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


def _frames(stream: Stream, compression: Compression) -> Iterator[bytes]:
    """Parallel compressors write several whole streams, one after another."""
    while compression_of(stream.peek(8)) == compression:
        decoder = _decoder(compression)
        yield from decode(decoder, stream.read_some)
        stream.put_back(decoder.unused_data)
        while compression == "xz" and stream.peek(4) == bytes(4):
            stream.read(4)


def _decoder(compression: Compression) -> Decoder:
    if compression == "gzip":
        from isal import igzip_lib

        return igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP)
    if compression == "bzip2":
        import bz2

        return bz2.BZ2Decompressor()
    if compression == "xz":
        import lzma

        return lzma.LZMADecompressor(lzma.FORMAT_XZ, memlimit=XZ_MEMORY)
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd.ZstdDecompressor()
