"""Puts a child Python under two rules of Windows that neither Wine nor an administrator's account has.

TEST_MAX_PATH: a longer path is not found, unless it has the extended form.
TEST_READ_ONLY: this folder and the machine's variables cannot be opened for writing.
"""

import ctypes
import os
import runpy
import sys
import winreg

runpy.run_path(os.path.join(os.path.dirname(__file__), "..", "..", "support", "registry_sandbox", "sitecustomize.py"))

ACCESS_DENIED, PATH_NOT_FOUND = 5, 3


def check_length(*paths):
    for path in paths:
        if isinstance(path, str | os.PathLike):
            text = os.path.abspath(path)
            if len(text) >= int(os.environ["TEST_MAX_PATH"]) and not text.startswith("\\\\?\\"):
                raise FileNotFoundError(2, "The system cannot find the path specified", text, PATH_NOT_FOUND)


def limit_paths():
    calls = ["rename", "remove", "rmdir", "mkdir", "chmod", "utime", "listdir", "scandir"]
    events = {"open", *(f"os.{name}" for name in calls)}
    sys.addaudithook(lambda event, arguments: check_length(*arguments[:2]) if event in events else None)

    def limited(function):
        return lambda path, **options: check_length(path) or function(path, **options)

    # These raise no audit event.
    os.stat, os.lstat = limited(os.stat), limited(os.lstat)


def deny_writing(folder):
    from gpu_stack.host import win32

    create_file, open_key = win32._kernel.CreateFileW, winreg.OpenKey

    def create(path, *rest):
        if folder.lower() not in path.lower():
            return create_file(path, *rest)
        ctypes.set_last_error(ACCESS_DENIED)
        return -1

    def open_for(key, name, reserved=0, access=winreg.KEY_READ):
        if key == winreg.HKEY_LOCAL_MACHINE and access & winreg.KEY_SET_VALUE:
            raise ctypes.WinError(ACCESS_DENIED)
        return open_key(key, name, reserved, access)

    win32._kernel.CreateFileW, winreg.OpenKey = create, open_for


if "TEST_MAX_PATH" in os.environ:
    limit_paths()
if "TEST_READ_ONLY" in os.environ:
    deny_writing(os.environ["TEST_READ_ONLY"])
