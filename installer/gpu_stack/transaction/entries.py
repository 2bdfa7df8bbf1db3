"""What the log knows about one file or link in the tree, and how the disk is compared with it."""

import os
import stat
from typing import Literal, NamedTuple

from gpu_stack.host import files
from gpu_stack.host.system import IS_WINDOWS


class Entry(NamedTuple):
    kind: Literal["file", "link"]
    owner: str
    size: int = 0
    mtime: int = 0
    """In nanoseconds."""
    sha256: str | None = None
    mode: int = 0
    target: str | None = None
    borrowed: bool = False
    """It was already there and identical. It belongs to the stack, but it is the user's and is never deleted."""

    def same_content(self, other: "Entry") -> bool:
        return (self.kind, self.sha256, self.target) == (other.kind, other.sha256, other.target)

    def difference(self, where: str, status: os.stat_result | None, *, thorough: bool = False) -> str | None:
        """Why the content at `where` is not this. Unless thorough, a file is read only if its time has changed."""
        if status is None:
            return "missing"
        if self.kind == "link":
            if not stat.S_ISLNK(status.st_mode):
                return "no longer a link"
            return None if os.readlink(where) == self.target else "points elsewhere"
        if not stat.S_ISREG(status.st_mode):
            return "no longer a regular file"
        if status.st_size != self.size:
            return "size changed"
        if (thorough or status.st_mtime_ns != self.mtime) and files.sha256_of(where) != self.sha256:
            return "content changed"
        return None

    def same_mode(self, status: os.stat_result) -> bool:
        return IS_WINDOWS or self.kind == "link" or stat.S_IMODE(status.st_mode) == self.mode


def inside(root: str, path: str) -> str:
    """Where a path from the log is. One that a symlinked folder led out of the prefix is already absolute."""
    return os.path.join(root, path.replace("/", os.sep))


def relative(root: str, where: str) -> str:
    start = os.path.join(root, "")
    return where[len(start) :].replace(os.sep, "/") if where.startswith(start) else where
