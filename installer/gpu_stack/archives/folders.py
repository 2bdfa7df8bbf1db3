"""An archive that the user has unpacked already."""

import os
import stat
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from gpu_stack.archives.member import Member
from gpu_stack.archives.stream import CHUNK


def folder_members(root: Path) -> Iterator[Member]:
    waiting = [root]
    while waiting:
        for path in sorted(waiting.pop().iterdir()):
            name = path.relative_to(root).as_posix()
            status = path.lstat()
            if stat.S_ISDIR(status.st_mode):
                waiting.append(path)
            elif stat.S_ISLNK(status.st_mode):
                yield Member(name, "symlink", target=_link_target(path, root))
            elif stat.S_ISREG(status.st_mode):
                chunks = partial(file_chunks, path)
                yield Member(name, "file", status.st_size, stat.S_IMODE(status.st_mode), chunks=chunks)
            else:
                yield Member(name, "special")


def file_chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb", buffering=0) as file:
        yield from iter(partial(file.read, CHUNK), b"")


def _link_target(link: Path, root: Path) -> str:
    """An absolute link that stays within the folder is as good as a relative one."""
    target = os.readlink(link)
    if os.path.isabs(target) and Path(os.path.realpath(link)).is_relative_to(root.resolve()):
        return os.path.relpath(os.path.realpath(link), link.parent.resolve())
    return target
