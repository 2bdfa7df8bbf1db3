"""The Windows calls that Python does not wrap."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import wintypes

assert sys.platform == "win32"

_ADD_FILE, _ADD_SUBFOLDER, _GENERIC_WRITE = 0x2, 0x4, 0x40000000
_SHARE_ALL, _OPEN_EXISTING, _ALLOW_FOLDERS = 0x7, 3, 0x02000000
_SHARING_VIOLATION = 32
_ACQUIRED, _ABANDONED = 0, 0x80
_ALL_WINDOWS, _SETTING_CHANGE, _SKIP_IF_HUNG = 0xFFFF, 0x1A, 0x2

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateFileW.restype = _kernel.CreateMutexW.restype = wintypes.HANDLE


@contextmanager
def _opened(path: str, access: int) -> Iterator[wintypes.HANDLE | None]:
    handle = wintypes.HANDLE(_kernel.CreateFileW(path, access, _SHARE_ALL, None, _OPEN_EXISTING, _ALLOW_FOLDERS, None))
    if handle.value == wintypes.HANDLE(-1).value:
        yield None
        return
    try:
        yield handle
    finally:
        _kernel.CloseHandle(handle)


def flush_folder(path: str) -> None:
    """NTFS can flush a folder. Where it cannot be done there is no other way, so a failure is not an error."""
    with _opened(path, _GENERIC_WRITE) as handle:
        if handle is not None:
            _kernel.FlushFileBuffers(handle)


def may_write(path: str, *, only_subfolders: bool) -> bool:
    """Asks for the right without using it, since os.access ignores access control lists."""
    with _opened(path, _ADD_SUBFOLDER if only_subfolders else _ADD_FILE | _ADD_SUBFOLDER) as handle:
        return handle is not None or ctypes.get_last_error() == _SHARING_VIOLATION


@contextmanager
def mutex(name: str, timeout: float) -> Iterator[bool]:
    """Yields whether the mutex was won. Windows releases it when its holder dies."""
    handle = wintypes.HANDLE(_kernel.CreateMutexW(None, False, f"Global\\{name}"))
    if not handle.value:  # Another user holds it.
        yield False
        return
    try:
        yield _kernel.WaitForSingleObject(handle, int(timeout * 1000)) in (_ACQUIRED, _ABANDONED)
    finally:
        _kernel.ReleaseMutex(handle)
        _kernel.CloseHandle(handle)


def broadcast_setting_change(area: str) -> None:
    send = ctypes.WinDLL("user32").SendMessageTimeoutW
    send(wintypes.HWND(_ALL_WINDOWS), _SETTING_CHANGE, wintypes.WPARAM(0), area, _SKIP_IF_HUNG, 1000, None)
