"""Self-extracting .run installers: a shell script, which is never run, and then a tar."""

import re
from collections.abc import Iterator

from gpu_stack.archives.formats import compression_of, is_tar
from gpu_stack.archives.member import Damaged, Member
from gpu_stack.archives.stream import Stream
from gpu_stack.archives.tars import tar_members

_LONGEST_SCRIPT = 2**20


def makeself_members(stream: Stream) -> Iterator[Member]:
    stream.seek(stream.tell() + _script_size(stream.peek(_LONGEST_SCRIPT)))
    return tar_members(stream)


def makeself_label(stream: Stream) -> str:
    match = re.search(rb'^label="(.*)"', stream.peek(_LONGEST_SCRIPT), re.MULTILINE)
    return match[1].decode(errors="replace") if match else ""


def _script_size(head: bytes) -> int:
    """Each generation states the script's length in its own way, but in all the tar starts on a new line."""
    for newline in re.finditer(b"\n", head):
        rest = head[newline.end() : newline.end() + 512]
        # A tar header seen from an earlier line would have its mark elsewhere.
        if is_tar(rest) or compression_of(rest):
            return newline.end()
    raise Damaged("no archive follows the installer's script")
