"""Shows progress: a bar on a terminal, and otherwise a plain line now and then."""

import sys
import threading
import time
from typing import TYPE_CHECKING, NoReturn

from gpu_stack.cli.console import Console
from gpu_stack.host.terminal import is_terminal
from gpu_stack.model.progress import Progress
from gpu_stack.text import human_size

if TYPE_CHECKING:
    from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 10


class ConsoleProgress(Progress):
    def __init__(self, console: Console) -> None:
        self._console = console
        self._draws = is_terminal(sys.stderr) and not console.quiet
        self._lock = threading.Lock()
        self._bar: tqdm[NoReturn] | None = None
        self._expected = self._arrived = 0
        self._size_unknown = False
        self._last_line = time.monotonic()

    def __enter__(self) -> "ConsoleProgress":
        return self

    def __exit__(self, *_exception: object) -> None:
        with self._lock:
            self._close_bar()

    def step(self, message: str) -> None:
        with self._lock:
            self._close_bar()
            self._console.note(message)
            self._last_line = time.monotonic()

    def expect(self, size: int | None) -> None:
        with self._lock:
            self._expected += size or 0
            self._size_unknown |= size is None

    def advance(self, size: int) -> None:
        with self._lock:
            self._arrived += size
            total = None if self._size_unknown else max(self._expected, self._arrived)
            if self._draws:
                self._draw(total)
            elif time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
                self._last_line = time.monotonic()
                self._console.note(
                    f"Downloaded {human_size(self._arrived)}" + (f" of {human_size(total)}" if total else "")
                )

    def _draw(self, total: int | None) -> None:
        if self._bar is None:
            from tqdm import tqdm

            self._bar = tqdm(
                initial=self._arrived, unit="B", unit_scale=True, unit_divisor=1024, leave=False, dynamic_ncols=True
            )
        self._bar.total = total
        self._bar.update(self._arrived - self._bar.n)

    def _close_bar(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
