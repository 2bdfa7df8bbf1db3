"""The Python API, which the command line itself uses. Nothing here prints or asks.

Each function takes `Options`, whose fields are the command line's options, and raises a `GpuStackError`.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

from gpu_stack.errors import CheckError, DiskError, DownloadError, GpuStackError, InputError, NoFitError
from gpu_stack.model.machine import Machine
from gpu_stack.model.options import Options
from gpu_stack.model.progress import Progress
from gpu_stack.model.results import Installed, Plan, Undone

__all__ = [
    "CheckError",
    "DiskError",
    "DownloadError",
    "GpuStackError",
    "InputError",
    "Installed",
    "Machine",
    "NoFitError",
    "Options",
    "Plan",
    "Progress",
    "Undone",
    "detect",
    "install",
    "plan",
    "rollback",
    "uninstall",
]

_DEFAULTS = Options()
_SILENT = Progress()


def _agree(*_what: object) -> None:
    """Calling a function is consent enough."""


def detect(options: Options = _DEFAULTS) -> Machine:
    """This machine, or the one that the options describe."""
    from gpu_stack.workflows.inputs import machine_of

    return machine_of(options)


def plan(options: Options = _DEFAULTS, *, progress: Progress = _SILENT) -> Plan:
    """What `install` would do, and why."""
    from gpu_stack.workflows.planning import Planner

    return Planner(options, progress).plan()


def install(
    options: Options = _DEFAULTS, *, progress: Progress = _SILENT, confirm: Callable[[Plan], None] = _agree
) -> Installed:
    """Installs, which accepts NVIDIA's licences. `confirm` is called before any change, and may raise to stop."""
    from gpu_stack.workflows import install

    return install.install(options, progress, confirm)


def rollback(
    options: Options = _DEFAULTS,
    transaction: str | None = None,
    *,
    progress: Progress = _SILENT,
    confirm: Callable[[Path, Sequence[str]], None] = _agree,
) -> Undone:
    """Undoes the transaction named, or the last. `confirm` gets the prefix and a line for each transaction."""
    from gpu_stack.workflows import undoing

    return undoing.rollback(options, transaction, progress, confirm)


def uninstall(
    options: Options = _DEFAULTS,
    *,
    progress: Progress = _SILENT,
    confirm: Callable[[Path, Sequence[str]], None] = _agree,
) -> Undone:
    """Undoes every transaction on a stack."""
    from gpu_stack.workflows import undoing

    return undoing.uninstall(options, progress, confirm)
