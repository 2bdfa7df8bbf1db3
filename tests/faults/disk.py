"""Records what a callable does to a folder, and works out what a kill or a power cut could leave there.

The model of the disk promises as little as POSIX does. A change to a folder's names is durable once that folder is
synced (for a rename: both folders), and a file's content once that file is. Of the other changes any subset may
survive, in any combination. Only one thing is assumed: a rename happens whole or not at all.
"""

import itertools
import os
import shutil
import stat
import sys
from typing import NamedTuple

from tests.support.faults import watching

_ROOT = 0


class Node(NamedTuple):
    mode: int
    data: bytes | str | None
    """A file's content, a link's target, or None for a folder."""
    mtime: int = 0


class Change(NamedTuple):
    sets: dict
    """(folder, name) to a node's number or None; or a node's number to its new content."""
    needs: frozenset
    """The nodes that have to be synced for this to be durable."""


class Sync(NamedTuple):
    node: int | None
    callers: tuple
    """As module.function:line, innermost first."""


def _walk(folder):
    for entry in os.scandir(folder):
        status = entry.stat(follow_symlinks=False)
        if stat.S_ISDIR(status.st_mode):
            yield entry, status, Node(status.st_mode, None)
            yield from _walk(entry.path)
        elif stat.S_ISLNK(status.st_mode):
            yield entry, status, Node(status.st_mode, os.readlink(entry.path), status.st_mtime_ns)
        else:
            descriptor = os.open(entry.path, os.O_RDONLY)
            data = os.read(descriptor, status.st_size)
            os.close(descriptor)
            yield entry, status, Node(status.st_mode, data, status.st_mtime_ns)


def capture(root):
    """An image: (relative path, Node) pairs, parents first."""
    start = len(str(root)) + 1
    return tuple(sorted((entry.path[start:], node) for entry, _, node in _walk(root)))


def restore(root, image):
    shutil.rmtree(root)
    os.mkdir(root)
    for name, node in image:
        path = f"{root}/{name}"
        if node.data is None:
            os.mkdir(path)
        elif isinstance(node.data, str):
            os.symlink(node.data, path)
        else:
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT)
            os.write(descriptor, node.data)
            os.close(descriptor)
        if not isinstance(node.data, str):
            os.chmod(path, stat.S_IMODE(node.mode))
        if node.data is not None:
            os.utime(path, ns=(node.mtime, node.mtime), follow_symlinks=False)


class Recording:
    """Looks at the whole folder before each change, so it needs to know nothing of the calls that were made."""

    def __init__(self, root, action):
        self.steps = []
        self._root = str(root)
        self._numbers = {os.stat(root).st_ino: _ROOT}
        self._fresh = itertools.count(1)
        self._born = {}
        self._start = self._now = self._scan()
        with watching(self._before):
            action()
        self._before("end", None)

    def _scan(self):
        """Inode numbers are used again, so a node gets a number of its own when it first appears."""
        state, folders, numbers = {}, {self._root: _ROOT}, {os.stat(self._root).st_ino: _ROOT}
        for entry, status, node in _walk(self._root):
            number = numbers[status.st_ino] = self._numbers.get(status.st_ino) or next(self._fresh)
            folders[entry.path] = state[folders[entry.path.rpartition("/")[0]], entry.name] = number
            state[number] = node
        self._numbers = numbers
        return state

    def _before(self, event, subject):
        old, new = self._now, self._scan()
        self._now = new
        names = {key: new.get(key) for key in old.keys() | new.keys() if isinstance(key, tuple)}
        names = {key: number for key, number in names.items() if old.get(key) != number}
        if names:
            self.steps.append(Change(names, frozenset(folder for folder, _ in names)))
        for number, node in new.items():
            if isinstance(number, int) and old.get(number) != node:
                if number not in old:
                    self._born[number] = node._replace(data=b"") if isinstance(node.data, bytes) else node
                if number in old or node != self._born[number]:
                    self.steps.append(Change({number: node}, frozenset([number])))
        if event == "fsync":
            self.steps.append(Sync(self._numbers.get(os.fstat(subject).st_ino), _callers()))

    def image(self, end, lost=()):
        """The folder after the steps before `end`, without the steps in `lost`."""
        state = {**self._born, **self._start}
        for index, step in enumerate(self.steps[:end]):
            if isinstance(step, Change) and index not in lost:
                state.update(step.sets)
        children = {}
        for key, number in state.items():
            if isinstance(key, tuple) and number is not None:
                children.setdefault(key[0], []).append((key[1], number))
        found, queue = [], [("", _ROOT)]
        for path, folder in queue:
            for name, number in children.get(folder, ()):
                found.append((path + name, state[number]))
                queue.append((f"{path}{name}/", number))
        return tuple(sorted(found))

    def kill_images(self):
        """What a kill leaves, after each change."""
        return [self.image(index + 1) for index, step in enumerate(self.steps) if isinstance(step, Change)]

    def unsynced(self, end, skipped=lambda sync: False):
        waiting = {}
        for index, step in enumerate(self.steps[:end]):
            if isinstance(step, Change):
                waiting[index] = step.needs
            elif not skipped(step):
                waiting = {earlier: rest for earlier, needs in waiting.items() if (rest := needs - {step.node})}
        return set(waiting)

    def power_cuts(self, skipped=None):
        """Yields (finished, image), for a cut just before each sync and after the end.

        Of the unsynced changes it loses all, each one alone, and all but each one. With `skipped`, the syncs that it
        chooses count as never made, and only the cuts that this makes possible are given.
        """
        ends = [index for index, step in enumerate(self.steps) if isinstance(step, Sync)] + [len(self.steps)]
        for end in ends:
            unsynced = self.unsynced(end)
            losses = [unsynced, *({index} for index in unsynced), *(unsynced - {index} for index in unsynced)]
            if skipped:
                exposed = self.unsynced(end, skipped) - unsynced
                losses = [exposed, *({index} for index in exposed)] if exposed else []
            for lost in losses:
                yield end == len(self.steps), self.image(end, lost)

    def torn_images(self, name):
        """The folder with each append to a file of this name cut short at every byte."""
        before = dict(self.image(0))
        for image in self.kill_images():
            for position, (path, node) in enumerate(image):
                if path.endswith(name) and path in before:
                    for size in range(len(before[path].data) + 1, len(node.data)):
                        torn = (path, node._replace(data=node.data[:size]))
                        yield (*image[:position], torn, *image[position + 1 :])
            before = dict(image)


def _callers():
    names, frame = [], sys._getframe()
    while frame:
        module = frame.f_globals.get("__name__", "")
        if module.startswith("gpu_stack."):
            names.append(f"{module.rpartition('.')[2]}.{frame.f_code.co_name}:{frame.f_lineno}")
        frame = frame.f_back
    return tuple(names)
