"""Whole files and links outside the prefix.

They may be on another filesystem, so what they displace waits beside them under a hidden name. When a second stack
displaces the first one's file, those backups form a chain, and either stack can leave it first.
"""

import os
import stat
from pathlib import Path

from gpu_stack.host import files
from gpu_stack.host.locks import edit_lock
from gpu_stack.transaction.history import Logged
from gpu_stack.transaction.log import Record
from gpu_stack.transaction.tree import free_rescue_place

_BACKUP_SUFFIX = ".gpu-stack-old"


def matches(change: Record, where: str) -> bool:
    status = files.status_of(where)
    if status is None:
        return False
    if "target" in change:
        return stat.S_ISLNK(status.st_mode) and files.plain_path(os.readlink(where)) == change["target"]
    data = _encode(change)
    return stat.S_ISREG(status.st_mode) and status.st_size == len(data) and Path(where).read_bytes() == data


def place(change: Record, transaction: str) -> None:
    where = change["path"]
    folder = os.path.dirname(where)
    files.make_folders(folder)
    with edit_lock(folder):
        if os.path.lexists(where):
            files.rename(where, _backup(where, transaction))
            files.sync_folder(folder)
        if "target" in change:
            os.symlink(change["target"], where)
            files.sync_folder(folder)
        else:
            files.write_durably(where, _encode(change))


def changed_by_user(change: Record, transaction: str) -> bool:
    return os.path.lexists(change["path"]) and _find(change, transaction) is None and not _is_original(change)


def take_back(change: Record, logged: Logged) -> None:
    """A file that is not ours is rescued if it is in the way of a backup, or if the undo's record names it."""
    where, backup = change["path"], _backup(change["path"], logged.name)
    folder = os.path.dirname(where)
    if not os.path.isdir(folder):
        return
    with edit_lock(folder):
        files.remove(files.scratch_name(where))
        if (where in logged.to_rescue or os.path.lexists(backup)) and changed_by_user(change, logged.name):
            _rescue(logged, where)
        ours = _find(change, logged.name)
        if os.path.lexists(backup):
            if ours or not os.path.lexists(where):
                files.rename(backup, ours or where)
        elif ours:
            files.remove(ours)
        _remove_bytecode(where)
        files.sync_folder(folder)


def _is_original(change: Record) -> bool:
    status = files.status_of(change["path"])
    return status is not None and [status.st_size, status.st_mtime_ns] == change["before"]


def _find(change: Record, transaction: str) -> str | None:
    """Where our file is now: in its place, or displaced by a later transaction."""
    where = str(change["path"])
    if matches(change, where):
        return where
    folder, name = os.path.split(where)
    if not os.path.isdir(folder):
        return None
    backups = (n for n in os.listdir(folder) if n.startswith(f".{name}.") and n.endswith(_BACKUP_SUFFIX))
    others = {os.path.join(folder, backup) for backup in backups} - {_backup(where, transaction)}
    return next((other for other in sorted(others) if matches(change, other)), None)


def _backup(where: str, transaction: str) -> str:
    folder, name = os.path.split(where)
    return os.path.join(folder, f".{name}.{transaction}{_BACKUP_SUFFIX}")


def _encode(change: Record) -> bytes:
    return str(change["content"]).encode("utf-8", "surrogateescape")


def _rescue(logged: Logged, where: str) -> None:
    """The prefix may be on another filesystem, so this copies, in a way that can be repeated after a kill."""
    import shutil

    status = os.lstat(where)
    if stat.S_ISREG(status.st_mode):
        data = Path(where).read_bytes()
        place = free_rescue_place(logged, where, holding=data)
        files.write_durably(place, data, stat.S_IMODE(status.st_mode))
        files.remove(where)
    else:
        place = free_rescue_place(logged, where)
        shutil.move(where, place)
        files.sync_folder(os.path.dirname(place))


def bytecode_folder(where: str) -> str | None:
    return os.path.join(os.path.dirname(where), "__pycache__") if where.endswith(".py") else None


def _remove_bytecode(where: str) -> None:
    cache = bytecode_folder(where)
    if cache and os.path.isdir(cache) and not os.path.lexists(where):
        for name in os.listdir(cache):
            if name.startswith(f"{Path(where).stem}.") and name.endswith(".pyc"):
                files.remove(os.path.join(cache, name))
