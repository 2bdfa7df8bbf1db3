"""Debian packages: an ar archive with a control tar and a data tar."""

import posixpath
from collections.abc import Iterator
from dataclasses import replace

from gpu_stack.archives.member import CUT_SHORT, Damaged, Member
from gpu_stack.archives.stream import Stream
from gpu_stack.archives.tars import tar_members

_MAGIC_SIZE = 8
_HEADER_SIZE = 60


def deb_members(stream: Stream) -> Iterator[Member]:
    for member in tar_members(deb_part(stream, "data.tar")):
        yield _rebased(member) if member.kind == "symlink" else member


def deb_part(stream: Stream, prefix: str) -> Stream:
    stream.read(_MAGIC_SIZE)
    while stream.peek(1):
        header = stream.read(_HEADER_SIZE)
        if not header[48:58].strip().isdigit():
            raise Damaged("a header of the package is not valid")
        size = int(header[48:58])
        if header.startswith(prefix.encode()):
            return Stream(stream.take(size))
        stream.seek(stream.tell() + size + size % 2)
    raise Damaged(CUT_SHORT)


def _rebased(link: Member) -> Member:
    """A package is unpacked at /, so its absolute links into /usr and the alternatives mean its own files."""
    if not posixpath.normpath(link.target).startswith(("/usr/", "/etc/alternatives/")):
        return link
    return replace(link, target=posixpath.relpath(link.target, posixpath.dirname(f"/{link.name.lstrip('/')}")))
