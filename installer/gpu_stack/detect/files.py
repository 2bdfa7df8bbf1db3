"""Looks at files that may be absent or closed to us. Detection goes on either way."""

import glob
import os
from pathlib import Path

_LARGEST_READ = 4 * 2**20


def bytes_of(path: Path, limit: int = _LARGEST_READ) -> bytes:
    if not os.path.isfile(path):  # Opening a pipe would wait for ever.
        return b""
    try:
        with path.open("rb") as stream:
            return stream.read(limit)
    except OSError:
        return b""


def text_of(path: Path) -> str:
    return bytes_of(path).decode("utf-8-sig", errors="replace")


def matching(folder: Path, pattern: str) -> list[Path]:
    return [folder / name for name in sorted(glob.glob(pattern, root_dir=folder))]


def program_files() -> Path:
    return Path(os.environ.get("PROGRAMFILES", "C:/Program Files"))
