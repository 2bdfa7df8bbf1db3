"""Syncs many files or folders at once, which is many times quicker than one by one."""

import os
import stat
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from gpu_stack.host import files
from gpu_stack.host.system import IS_WINDOWS
from gpu_stack.transaction.history import stamp_of

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

_THREADS = 8
_WORTH_THREADS = 32


def for_each(action: Callable[[str], object], paths: Sequence[str]) -> None:
    """For calls that mostly wait for the disk."""
    if len(paths) < _WORTH_THREADS:
        for path in paths:
            action(path)
        return
    from concurrent.futures import ThreadPoolExecutor

    queue = list(paths)

    def work() -> None:
        while True:
            try:
                path = queue.pop()
            except IndexError:
                return
            action(path)

    with ThreadPoolExecutor(_THREADS) as pool:
        try:
            for worker in [pool.submit(work) for _ in range(_THREADS)]:
                worker.result()
        finally:
            queue.clear()


def barrier(folders: Iterable[str]) -> None:
    """Nothing that follows can reach the disk before the changes made so far in these folders."""
    for_each(files.sync_folder, sorted(set(folders)))


class StagedFiles:
    """Makes staged files durable, in the background where the caller announces them early."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._pool: ThreadPoolExecutor | None = None
        self._jobs: list[Future[None]] = []
        self._synced: dict[str, list[int]] = {}

    def sync_later(self, path: str) -> None:
        from concurrent.futures import ThreadPoolExecutor

        with self._guard:
            self._pool = self._pool or ThreadPoolExecutor(_THREADS, "sync")
            self._jobs.append(self._pool.submit(self._sync, path))

    def _sync(self, path: str) -> None:
        # The caller may have dropped the file again, with the source that failed.
        try:
            stamp = stamp_of(os.stat(path))
            files.sync_file(path)
        except FileNotFoundError:
            return
        self._synced[path] = stamp

    def finish(self, modes: dict[str, int]) -> dict[str, os.stat_result]:
        """Gives each of these files its mode, and returns when all are durable."""
        for job in self._jobs:
            job.result()
        statuses = {}
        for path, mode in modes.items():
            statuses[path] = os.lstat(path)
            if not IS_WINDOWS and stat.S_IMODE(statuses[path].st_mode) != mode:
                files.set_mode(path, mode)
                statuses[path] = os.lstat(path)
        for_each(files.sync_file, [path for path in modes if self._synced.get(path) != stamp_of(statuses[path])])
        return statuses

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
