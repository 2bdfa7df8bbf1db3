"""Undoes gzip, bzip2, xz and zstd in bounded pieces."""

import sys
from collections.abc import Iterator

from isal import igzip_lib

from gpu_stack.archives.decoding import Decoder, decode
from gpu_stack.archives.formats import HEAD, Compression, compression_of
from gpu_stack.archives.stream import Stream


def decompressed(stream: Stream) -> Stream:
    """The stream itself when it is not compressed."""
    compression = compression_of(stream.peek(HEAD))
    return Stream(_frames(stream, compression)) if compression else stream


def _frames(stream: Stream, compression: Compression) -> Iterator[bytes]:
    """Parallel compressors write several whole streams, one after another."""
    while compression_of(stream.peek(8)) == compression:
        if compression == "bzip2":
            from gpu_stack.archives.bzip2 import decode_bzip2

            yield from decode_bzip2(stream)
        elif compression == "xz":
            from gpu_stack.archives.xz import decode_xz

            yield from decode_xz(stream)
        else:
            decoder = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP) if compression == "gzip" else _zstd_decoder()
            yield from decode(decoder, stream.read_some)
            stream.put_back(decoder.unused_data)


def _zstd_decoder() -> Decoder:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd.ZstdDecompressor()
