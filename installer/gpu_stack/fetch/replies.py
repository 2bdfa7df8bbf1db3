"""Works out which bytes of a file a server's answer holds."""

import itertools
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass

import requests

from gpu_stack.fetch.failures import login_page, status_failure

_SMALLEST_READ, _LARGEST_READ = 16 * 1024, 512 * 1024
_CONTENT_RANGE = re.compile(r"bytes[ =](?:(\d+)-\d+|\*)/(\d+|\*)")


@dataclass(frozen=True)
class Reply:
    start: int
    size: int | None
    """Of the whole file, when the server tells."""
    ranged: bool
    encoded: bool
    """Compressed for the journey, so that offsets in it are not the file's."""
    chunks: Iterator[bytes]


def read_reply(response: requests.Response, url: str, file: str, size: int | None) -> Reply:
    """Raises for an answer that holds no part of the file."""
    span = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", "").strip())
    total = _number(span[2] if span else response.headers.get("Content-Length", ""))
    if response.status_code == 416 and span and total is not None:
        return Reply(total, total, ranged=True, encoded=False, chunks=iter(()))
    ranged = response.status_code == 206 and span is not None
    if response.status_code != 200 and not ranged:
        raise status_failure(response, url)
    encoded = response.headers.get("Content-Encoding", "identity").lower() not in ("identity", "")
    # Some servers label a .tar.gz as encoded, and send it as it is.
    if total == size if total and size else file.endswith("gz"):
        encoded = False
    chunks = _chunks(response, encoded)
    if "html" in response.headers.get("Content-Type", "") and not (ranged and encoded):
        first = next(chunks, b"")
        if first.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<") and (total is None or total != size):
            raise login_page(url)
        chunks = itertools.chain([first], chunks)
    return Reply(int(span[1] or 0) if span and ranged else 0, None if encoded else total, ranged, encoded, chunks)


def _chunks(response: requests.Response, decode: bool) -> Iterator[bytes]:
    """Reads much at a time on a fast link, and little on a slow one so that progress is seen and kept."""
    size = _SMALLEST_READ
    while True:
        began = time.monotonic()
        data = response.raw.read(size, decode_content=decode)
        if not data:
            return
        size = min(size * 2, _LARGEST_READ) if time.monotonic() - began < 0.1 else max(size // 2, _SMALLEST_READ)
        yield data


def _number(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[0-9]{1,18}", text) else None
