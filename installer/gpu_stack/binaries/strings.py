"""Library names among a program's strings. They show what it opens at run time, which its imports do not."""

import re
from collections.abc import Iterator

from gpu_stack.binaries.reader import Binary
from gpu_stack.binaries.view import Source, open_view

_CHUNK = 4 * 2**20
_LONGEST_NAME = 128
# Searching for the ending, and then looking back, is many times quicker than searching for a whole name.
_ENDING = re.compile(rb"\.(?:so(?:\.[0-9]+)*|dll)(?![A-Za-z0-9_])")
_REVERSED_STEM = re.compile(rb"[A-Za-z0-9_.+-]+")


def mentioned_libraries(source: Source, binary: Binary) -> tuple[str, ...]:
    """Each .so and .dll name in the constants of `binary`, once. GPU code, the bulk of a file, is never read."""
    names: dict[str, None] = {}
    with open_view(source) as view:
        for start, size in binary.constants:
            for offset in range(start, start + size, _CHUNK):
                margin = min(offset - start, _LONGEST_NAME)
                length = min(_CHUNK + _LONGEST_NAME, start + size - offset)
                data = view.read_at(offset - margin, margin + length)
                if not data:
                    break
                names.update(dict.fromkeys(_names_ending_in(data, margin, margin + _CHUNK)))
    return tuple(names)


def _names_ending_in(data: bytes, start: int, stop: int) -> Iterator[str]:
    for ending in _ENDING.finditer(data, start):
        before = data[max(0, ending.start() - _LONGEST_NAME) : ending.start()]
        if ending.start() < stop and (stem := _REVERSED_STEM.match(before[::-1])):
            yield (stem[0][::-1] + ending[0]).decode()
