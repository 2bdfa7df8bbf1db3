"""Turns a log, however it was saved and however long it is, into short passages of plain text."""

import codecs
import re
from collections.abc import Iterator
from typing import BinaryIO

from gpu_stack.text import encoding_of

_BLOCK = 128 * 2**10
_OVERLAP = 4 * 2**10
_SAMPLE_LINES = 50
_MOST_SHAPES = 200_000
_BLOCKS_PER_SAMPLE = 16
_QUOTES_IN_A_LINE = 4
_NOT_ASCII = bytes(range(128, 256))
_COUNTERS = b"0123456789abcdef"

# The escape character also arrives spelled out, from notebooks and from old consoles.
_ESCAPE_SPELLINGS = ("\\u001b[", "\\x1b[", "\\033[", "^[[", "\u2190[", "\u241b[")
_ESCAPES = re.compile(r"\x1b(?:\[[0-9;?]*[A-Za-z]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
_QUOTES = "'\"`\u2018\u2019\u201c\u201d\ufeff\u200b"
_LOOK_ALIKES = {"\u00a0": " ", "\u3000": " ", "\t": " ", "\uff1a": ":", "\uff0c": ",", "\u2502": " ", "\u2503": " "}
_NEW_RECORD = re.compile(r"\[?[0-9]{4}-[0-9]{2}-[0-9]{2}|\[?[0-9]{2}:[0-9]{2}:[0-9]{2}|[IWEF][0-9]{4} [0-9]{2}:")
# What a launcher puts before each line: torchrun, Ray and vLLM, Compose, BuildKit, pytest, the journal, a web UI.
_LABELS = re.compile(
    r"^(?:\[(?:rank|default)[0-9]+\]: ?|\([\w .-]{1,40} pid=[0-9]+[^)\n]{0,40}\) |[\w.-]{1,60}[-_][0-9]+ +\| "
    r"|#[0-9]+ [0-9]+\.[0-9]+ |E   |[A-Z][a-z]{2} [ 0-9]{2} [0-9:]{8} \S+ \S+\[[0-9]+\]: |std(?:err|out): "
    r"|ERROR [0-9-]{5} [0-9:]{8} \[?\w+\.py:[0-9]+\] (?= |Traceback|[\w.]+Error\b))+",
    re.MULTILINE,
)
_TIME = re.compile(r"^\[?(?:[0-9]{4}[-/][0-9]{2}[-/][0-9]{2}[ T])?[0-9]{2}:[0-9]{2}:[0-9]{2}[0-9.,]*Z?\]?(?::| -)? ")

# Advice mentions an error that need not have happened.
_SUPPOSING = (
    r"(?:[Ii]f|When|Should) you (?:\w+ )?(?:encounter|get|see|hit|meet|run into)|To (?:avoid|prevent)|In case of"
)
_ADVICE = re.compile(rf"\b(?:{_SUPPOSING}) (?:(?! because )[^.,:;])*")
_ADVICE_BEFORE = re.compile(rf"(?:{_SUPPOSING}) (?:an? |the )?(?:error |message )?$")
_ADVICE_REACH = 70


def read_passages(stream: BinaryIO) -> Iterator[str]:
    """Each passage starts with the end of the one before, so that no message is cut in two.

    A long log mostly repeats itself, so a block is passed over when its lines differ from earlier ones only in numbers.
    """
    shapes_seen: set[int] = set()
    tail = b""
    is_varied = False
    for number, block in enumerate(_whole_lines(stream)):
        if is_varied and number % _BLOCKS_PER_SAMPLE:
            yield plain(_decode_lines(tail + block))
        else:
            shapes = set(map(hash, block.translate(None, _COUNTERS).split(b"\n")))
            new = shapes - shapes_seen
            if is_full := len(shapes_seen) > _MOST_SHAPES:
                shapes_seen.clear()
            shapes_seen |= new
            # Comparing does not pay while most lines are new, and more than can be remembered.
            is_varied = (is_varied or is_full) and 2 * len(new) > block.count(b"\n")
            if new:
                yield plain(_decode_lines(tail + block))
        # Half a character would pass for another encoding.
        tail = block[-_OVERLAP:].lstrip(_NOT_ASCII)


def plain(text: str) -> str:
    """Drops colour codes, quotation marks and frames, which differ from one copy of a message to the next."""
    for spelling in _ESCAPE_SPELLINGS:
        if spelling[0] in text:
            text = text.replace(spelling, "\x1b[")
    text = _ESCAPES.sub("", text)
    for quote in _QUOTES:
        text = text.replace(quote, "")
    for fancy, simple in _LOOK_ALIKES.items():
        text = text.replace(fancy, simple)
    return text


def without_labels(passage: str) -> str:
    return _LABELS.sub("", passage)


def without_time(line: str) -> str:
    return _TIME.sub("", line)


def without_advice(line: str) -> str:
    return _ADVICE.sub("", line)


def is_advice(hit: re.Match[str]) -> bool:
    """For joined lines, where the end of a sentence is not known."""
    return bool(_ADVICE_BEFORE.search(hit.string, max(0, hit.start() - _ADVICE_REACH), hit.start()))


def unwrap(passage: str) -> str:
    """Joins lines, since a terminal wraps anywhere, even inside a word. Only a time stamp surely starts a new line."""
    lines = passage.split("\n")
    width = max(map(len, lines))
    pieces = []
    before = ""
    for line in lines:
        text = line.lstrip(" >").rstrip()
        if _NEW_RECORD.match(text):
            pieces.append("\n")
        elif before[-1:].isdigit() and text[:1].isdigit() and len(before) < width - _QUOTES_IN_A_LINE:
            # These are two numbers, as the line had room for more.
            pieces.append(" ")
        pieces.append(text)
        before = line
    return re.sub("  +", " ", "".join(pieces))


def _whole_lines(stream: BinaryIO) -> Iterator[bytes]:
    pending = b""
    for block in _narrow_blocks(stream):
        if b"\0" in block:
            # PowerShell appends UTF-16 to a file in any encoding.
            block = block.replace(codecs.BOM_UTF16_LE, b"").replace(b"\0", b"")
        pending += block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block
        if len(pending) >= _BLOCK:
            end = pending.rfind(b"\n") + 1 or len(pending)
            yield pending[:end]
            pending = pending[end:]
    yield pending


def _narrow_blocks(stream: BinaryIO) -> Iterator[bytes]:
    """Recodes UTF-16 and UTF-32, so that a line feed is one byte."""
    block = stream.read(_BLOCK)
    encoding = encoding_of(block[:_OVERLAP]).lower() if b"\0" in block else "utf-8"
    wide = codecs.getincrementaldecoder(encoding)("replace") if encoding.startswith(("utf-16", "utf-32")) else None
    while block:
        yield wide.decode(block).encode() if wide else block
        block = stream.read(_BLOCK)


def _decode_lines(data: bytes) -> str:
    """Programs that write to one log need not agree on an encoding, so the lines in UTF-8 stay as they are."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        lines = data.split(b"\n")
    others = [place for place, line in enumerate(data.decode(errors="replace").split("\n")) if "\ufffd" in line]
    # The English around them would outvote the few words that tell the code page.
    words = (word for place in others[-_SAMPLE_LINES:] for word in lines[place].split() if not word.isascii())
    encoding = encoding_of(b" ".join(dict.fromkeys(words)))
    recoded = b"\n".join([lines[place] for place in others]).decode(encoding, errors="replace").encode()
    for place, line in zip(others, recoded.split(b"\n"), strict=False):
        lines[place] = line
    return b"\n".join(lines).decode(errors="replace")
