"""Lets the disk work while we go on writing, so that a later fsync has little left to wait for."""

import sys
from collections.abc import Callable
from functools import cache

_START_WRITING = 2  # SYNC_FILE_RANGE_WRITE


def start_writeback(descriptor: int) -> None:
    """Only a hint, which makes nothing durable. Windows writes behind by itself."""
    if sync_file_range := _sync_file_range():
        sync_file_range(descriptor, 0, 0, _START_WRITING)


@cache
def _sync_file_range() -> Callable[[int, int, int, int], int] | None:
    if sys.platform != "linux":
        return None
    import ctypes

    function = getattr(ctypes.CDLL(None), "sync_file_range", None)
    if function:
        function.argtypes = (ctypes.c_int, ctypes.c_int64, ctypes.c_int64, ctypes.c_uint)
    return function
