"""Reads text as people save it: with a byte-order mark, as UTF-16, in GBK, with CRLF."""

import codecs
from collections.abc import Iterable
from pathlib import Path

from gpu_stack.errors import InputError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_LARGEST_FILE = 16 * 2**20


def guess_encoding(head: bytes) -> str:
    """Names the encoding of a text that starts with these bytes."""
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    # Mostly-ASCII UTF-16 has a zero in every other byte.
    for start, encoding in ((1, "utf-16-le"), (0, "utf-16-be")):
        if head[start::2].count(0) > len(head) // 4:
            return encoding
    for encoding in ("utf-8", "gb18030"):
        try:
            codecs.getincrementaldecoder(encoding)().decode(head)
        except UnicodeDecodeError:
            continue
        return encoding
    return "cp1252"


def decode(data: bytes) -> str:
    text = data.decode(guess_encoding(data), errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, what: str) -> str:
    """Reads a small file of the user's. `what` names it in errors, as in "lock file"."""
    try:
        with path.open("rb") as stream:
            data = stream.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise InputError(
            "unreadable-file",
            f"Cannot read the {what} {path}: {error.strerror}.",
            "Check the path and its permissions.",
        ) from error
    if len(data) > _LARGEST_FILE:
        raise InputError("unreadable-file", f"{path} is too large to be a {what}.", "Check that it is the right file.")
    return decode(data)


def human_size(size: int) -> str:
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} B"


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the closest choice, with a space after it; empty when nothing is close."""
    import difflib

    close = difflib.get_close_matches(word.lower(), list(choices), n=1)
    return f"Did you mean {close[0]}? " if close else ""
