"""A plain record of the commands that change things, for whoever has to find out what happened."""

import contextlib
import os
import sys
import time
from pathlib import Path

from gpu_stack import __version__
from gpu_stack.fetch.session import redact

_LARGEST = 2**20


class SupportLog:
    """Silent until opened, so that a command that only reads leaves no trace. It never fails a command."""

    def __init__(self) -> None:
        self.path: Path | None = None
        self._earlier: list[str] = []

    def open(self) -> None:
        from gpu_stack.host.system import user_places

        if self.path:
            return
        self.path = user_places().state / "support.log"
        with contextlib.suppress(OSError):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if self.path.stat().st_size > _LARGEST:
                self.path.replace(self.path.with_suffix(".log.1"))
        self.write("\n".join([f"install-gpu-stack {__version__}: {' '.join(sys.argv[1:])}", *self._earlier]))

    def write(self, text: str) -> None:
        if not self.path:
            self._earlier.append(text)
            return
        stamp = f"{time.strftime('%Y-%m-%dT%H:%M:%S%z')} [{os.getpid()}]"
        with contextlib.suppress(OSError), self.path.open("a", encoding="utf-8", errors="backslashreplace") as stream:
            stream.writelines(f"{stamp} {line}\n" for line in redact(text).splitlines() if line)
