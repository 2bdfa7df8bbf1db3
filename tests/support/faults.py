"""Injects faults beneath any callable, at the Nth change that it makes. The product has no hooks for this."""

import errno
import os
import signal
import stat
import sys
import threading
from contextlib import contextmanager, suppress

from tests.support.requirements import ON_WINDOWS

_CHANGES = {
    *(f"os.{name}" for name in ("rename", "remove", "rmdir", "mkdir", "symlink", "link", "chmod", "chown", "truncate")),
    *(f"winreg.{name}" for name in ("SetValue", "DeleteValue", "DeleteKey")),
}
_listeners = []
_guard = threading.RLock()


class Dead(BaseException):
    """Raised by `power_off`."""


def _announce(event, subject):
    with _guard:
        listeners = _listeners.copy()
        _listeners.clear()  # What a listener itself does is not a change.
        try:
            for listener in reversed(listeners):
                listener(event, subject)
        finally:
            _listeners.extend(listeners)


def _audit(event, arguments):
    if event in _CHANGES or (event == "open" and _opens_for_change(*arguments)):
        _announce(event, arguments[0])


def _opens_for_change(path, mode, flags):
    return flags & (os.O_CREAT | os.O_TRUNC) and not isinstance(path, int)


sys.addaudithook(_audit)


@contextmanager
def watching(listener):
    """Calls listener(event, subject) just before each change. write and fsync raise no audit event, so are wrapped."""
    originals = {name: getattr(os, name) for name in ("write", "fsync") if not _listeners}

    def wrap(name):
        def call(descriptor, *rest):
            if name == "fsync" or stat.S_ISREG(os.fstat(descriptor).st_mode):
                _announce(name, descriptor)
            return originals[name](descriptor, *rest)

        return call

    wrote_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    for name in originals:
        setattr(os, name, wrap(name))
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)
        sys.dont_write_bytecode = wrote_bytecode
        for name, original in originals.items():
            setattr(os, name, original)


class Fault:
    """A listener that strikes at change number `point`, and at every later one if it is `lasting`."""

    def __init__(self, point, strike, lasting=False):
        self.point, self.strike, self.lasting = point, strike, lasting
        self.seen = 0

    def __call__(self, event, subject):
        self.seen += 1
        if self.seen - 1 == self.point or (self.lasting and self.struck):
            self.strike()

    @property
    def struck(self):
        return self.seen > self.point


def kill():
    """SIGKILL, or on Windows TerminateProcess."""
    os.kill(os.getpid(), 9 if ON_WINDOWS else signal.SIGKILL)


def power_off():
    """As a lasting fault this leaves what a kill leaves, with no new process: no cleanup can change anything."""
    raise Dead


def disk_full():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def permission_denied():
    raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))


def ctrl_c():
    raise KeyboardInterrupt


def sigterm():
    os.kill(os.getpid(), signal.SIGTERM)


def _in_child(action, listener):
    child = os.fork()
    if child == 0:
        status = 1
        try:
            with watching(listener):
                action()
            status = 0
        finally:
            os._exit(status)
    return child


def killed_at(point, action):
    """Runs `action` in a forked child, which is killed at that change. False if it finished before that."""
    status = os.waitstatus_to_exitcode(os.waitpid(_in_child(action, Fault(point, kill)), 0)[1])
    assert status in (0, -signal.SIGKILL), f"the action failed by itself, with status {status}"
    return status != 0


def frozen_at_each_change(action, look):
    """Runs `action` in a forked child, and returns what look() sees each time SIGSTOP has halted all its threads.

    That is what a SIGKILL at that moment would leave on the disk, for the price of one run instead of one a change.
    """
    child, seen = _in_child(action, lambda event, subject: os.kill(os.getpid(), signal.SIGSTOP)), []
    while os.WIFSTOPPED(status := os.waitpid(child, os.WUNTRACED)[1]):
        try:
            seen.append(look())
        except BaseException:
            os.kill(child, signal.SIGKILL)
            raise
        os.kill(child, signal.SIGCONT)
    assert status == 0, "the action failed by itself"
    return seen


def stopped_at(point, action, only=""):
    """The same in this process, for any system. It counts the changes whose event starts with `only`."""
    fault = Fault(point, power_off, lasting=True)

    def listen(event, subject):
        if fault.struck or event.startswith(only):
            fault(event, subject)

    with watching(listen), suppress(Dead):
        action()
    return fault.struck
