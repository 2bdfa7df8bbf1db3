"""Shares a bounded number of connections among all downloads, most urgent first."""

import heapq
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

MOST_CONNECTIONS = 16
_FEWEST_CONNECTIONS = 2


@dataclass(order=True)
class Job:
    rank: tuple[int, int]
    run: Callable[[], None] = field(compare=False)
    stopped: threading.Event = field(compare=False)


class Connections:
    """Each job has a daemon thread, so that one stuck on a silent server holds up neither others nor the exit."""

    def __init__(self) -> None:
        self._most = MOST_CONNECTIONS
        self._waiting: list[Job] = []
        self._running: dict[int, Job] = {}
        self._lock = threading.Lock()
        self.finished = 0
        """Grows whenever a piece of any file has arrived whole."""

    def submit(self, *jobs: Job) -> None:
        with self._lock:
            for job in jobs:
                heapq.heappush(self._waiting, job)
        self.dispatch()

    def use_fewer(self) -> None:
        """A server has said that it is busy."""
        with self._lock:
            self._most = max(_FEWEST_CONNECTIONS, self._most - 1)

    def dispatch(self) -> None:
        """Starts what there is room for. Jobs that were stopped take no room."""
        with self._lock:
            room = self._most - sum(not job.stopped.is_set() for job in self._running.values())
            while room > 0 and self._waiting:
                job = heapq.heappop(self._waiting)
                if not job.stopped.is_set():
                    room -= 1
                    self._running[id(job)] = job
                    threading.Thread(target=self._run, args=(job,), name="connection", daemon=True).start()

    def _run(self, job: Job) -> None:
        try:
            job.run()
        finally:
            with self._lock:
                del self._running[id(job)]
            self.dispatch()
