"""One transaction's log file: JSON lines, each with a checksum, each durable before the next step."""

import json
import os
import zlib
from contextlib import suppress
from typing import Any

from gpu_stack.errors import DiskError
from gpu_stack.host import files

FORMAT = 1
Record = dict[str, Any]

_HEAD = b'{"crc":"%08x","record":'
_HEAD_SIZE = len(_HEAD % 0)
_TAIL = b"}\n"


class Log:
    def __init__(self, path: str) -> None:
        """Reads the log. A torn last line is dropped; earlier damage, or a newer format, raises."""
        self.path = path
        self.records: dict[str, Record] = {}
        """By type: each occurs at most once."""
        self._size = 0
        with suppress(FileNotFoundError), open(path, "rb") as stream:
            self._load(stream.readlines())

    def _load(self, lines: list[bytes]) -> None:
        for number, line in enumerate(lines, 1):
            record = _decode(line)
            if record is None and number == len(lines):
                return
            if record is None or (number == 1) != (record["type"] == "begin"):
                raise damaged(self.path, f"line {number} is not as it was written")
            if number == 1:
                require_known_format(record.get("format"), self.path)
            self.records[record["type"]] = record
            self._size += len(line)

    def append(self, kind: str, /, **fields: Any) -> None:
        record = {"type": kind, **fields}
        body = json.dumps(record, separators=(",", ":")).encode()
        line = _HEAD % zlib.crc32(body) + body + _TAIL
        descriptor = files.open_for_writing(self.path, os.O_CREAT | os.O_APPEND)
        try:
            if self._size == 0:
                files.set_mode(descriptor, 0o644)
            if os.fstat(descriptor).st_size != self._size:
                os.ftruncate(descriptor, self._size)
            try:
                files.write_all(descriptor, line)
                os.fsync(descriptor)
            except OSError as error:
                # A record that was reported as failed must not take effect later.
                with suppress(OSError):
                    os.ftruncate(descriptor, self._size)
                raise files.disk_error(error, self.path) from error
        finally:
            os.close(descriptor)
        self.records[kind] = record
        self._size += len(line)


def _decode(line: bytes) -> Record | None:
    body = line[_HEAD_SIZE : -len(_TAIL)]
    if not (line.endswith(_TAIL) and line.startswith(_HEAD % zlib.crc32(body))):
        return None
    try:
        record = json.loads(body)
    except ValueError:
        return None
    return record if isinstance(record, dict) and "type" in record else None


def require_known_format(version: object, place: str) -> None:
    if version != FORMAT:
        raise DiskError(
            "newer-format",
            f"{files.plain_path(place)} was written by a newer install-gpu-stack (format {version}).",
            "Upgrade install-gpu-stack, then run the command again.",
        )


def damaged(path: str, reason: str) -> DiskError:
    return DiskError(
        "damaged-log",
        f"The log {files.plain_path(path)} is damaged: {reason}. Nothing was changed.",
        "Restore it from a backup, or install into another --prefix. Any files of yours that were moved aside are "
        "in the folder `old` beside the log.",
    )
