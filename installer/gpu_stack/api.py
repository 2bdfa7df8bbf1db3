"""The Python API, which the command line itself uses. Nothing here prints or asks.

Each function takes `Options`, whose fields are the command line's options, and raises a `GpuStackError`.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from gpu_stack.errors import BuildError, CheckError, DiskError, DownloadError, GpuStackError, InputError, NoFitError
from gpu_stack.model.machine import Machine
from gpu_stack.model.options import Options
from gpu_stack.model.progress import Progress
from gpu_stack.model.results import Cleared, Installed, Listing, Plan, Switched, Undone

if TYPE_CHECKING:
    from gpu_stack.doctor.results import Examination, Step, Treatment

__all__ = [
    "CheckError",
    "Cleared",
    "DiskError",
    "DownloadError",
    "GpuStackError",
    "InputError",
    "Installed",
    "Listing",
    "Machine",
    "NoFitError",
    "Options",
    "Plan",
    "Progress",
    "Switched",
    "Undone",
    "detect",
    "doctor",
    "fix",
    "install",
    "list_stacks",
    "plan",
    "prune",
    "rollback",
    "uninstall",
    "uninstall_all",
    "upgrade",
    "use",
]

_DEFAULTS = Options()
_SILENT = Progress()


def _agree(*_what: object) -> None:
    """Calling a function is consent enough."""


def _checked(options: Options) -> Options:
    """Takes one value for a list of one, and a path or a whole number for text."""
    values: dict[str, Any] = {}
    for field in fields(options):
        value = getattr(options, field.name)
        if field.default == ():
            items = value if isinstance(value, (list, tuple, set, frozenset)) else [] if value is None else [value]
            values[field.name] = tuple(_text(field.name, item) for item in items)
        elif field.default is None and value is not None:
            values[field.name] = _text(field.name, value)
    return replace(options, **values)


def _text(name: str, value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, (str, int, os.PathLike)):
        remedy = "Give it as a string. As a number, 9.10 would mean 9.1."
        raise InputError("bad-setting", f"The option {name} has {value!r}, which is not text.", remedy)
    return os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)


def detect(options: Options = _DEFAULTS) -> Machine:
    """This machine, or the one that the options describe."""
    from gpu_stack.workflows.inputs import machine_of

    return machine_of(_checked(options))


def plan(options: Options = _DEFAULTS, *, progress: Progress = _SILENT, pinning: bool = False) -> Plan:
    """What `install` would do, and why. With `pinning` and a venv, it also has the wheel of every package."""
    from gpu_stack.workflows.planning import make_plan
    from gpu_stack.workflows.provider import ArtifactProvider

    options = _checked(options)
    return make_plan(options, ArtifactProvider(options, progress), pinning=pinning)


def install(
    options: Options = _DEFAULTS, *, progress: Progress = _SILENT, confirm: Callable[[Plan], None] = _agree
) -> Installed:
    """Installs, which accepts NVIDIA's licences. `confirm` is called before any change, and may raise to stop."""
    from gpu_stack.workflows import install

    try:
        return install.install(_checked(options), progress, confirm)
    except BuildError as error:
        from gpu_stack.doctor.logs.diagnosis import explain_build

        explain_build(error, detect(options), _checked(options))
        raise


def doctor(options: Options = _DEFAULTS, log: BinaryIO | Path | str | None = None) -> "Examination":
    """What is wrong with this machine, or with what a log shows. `log` is its path, or an open binary file."""
    options = _checked(options)
    if log is None:
        from gpu_stack.doctor.machine.examination import examine

        return examine(options)
    from gpu_stack.doctor.logs.diagnosis import diagnose
    from gpu_stack.doctor.results import Examination

    machine = detect(options)
    return Examination(machine, None, diagnose(log, machine, options), options)


def fix(
    examination: "Examination",
    *,
    progress: Progress = _SILENT,
    confirm: Callable[[Sequence["Step"]], None] = _agree,
) -> "Treatment":
    """Runs the fixes of what `doctor` found, which accepts NVIDIA's licences. `confirm` is called once, before any."""
    from gpu_stack.doctor.treatment import treat

    return treat(examination, progress, confirm)


def rollback(
    options: Options = _DEFAULTS,
    transaction: str | None = None,
    *,
    environment: Path | str | None = None,
    progress: Progress = _SILENT,
    confirm: Callable[[Path, Sequence[str]], None] = _agree,
) -> Undone:
    """Undoes the transaction named, or the last. `confirm` gets the prefix and a line for each transaction.

    With `environment`, or options that are for one, it undoes the last command for that Python environment.
    """
    from gpu_stack.workflows import rollback

    options = _checked(options)
    if environment and transaction:
        raise InputError("usage", "A transaction's id and --for each say what to undo.", "Give only one of them.")
    if not transaction and (environment := environment or rollback.environment_in(options)):
        return rollback.undo_environment(environment, options, progress, confirm, everything=False)
    return rollback.rollback(options, transaction, progress, confirm)


def uninstall(
    options: Options = _DEFAULTS,
    stack: Path | str | None = None,
    *,
    environment: Path | str | None = None,
    progress: Progress = _SILENT,
    confirm: Callable[[Path, Sequence[str]], None] = _agree,
) -> Undone:
    """Undoes every transaction on a stack; or all that was done for `environment`, or for the one in the options."""
    from gpu_stack.workflows import rollback

    options = _checked(options)
    if stack is not None:
        from gpu_stack.workflows.index import prefix_named

        options = replace(options, prefix=prefix_named(_text("stack", stack)), into_existing=False)
    if environment := environment or rollback.environment_in(options):
        return rollback.undo_environment(environment, options, progress, confirm, everything=True)
    return rollback.uninstall(options, progress, confirm)


def uninstall_all(
    options: Options = _DEFAULTS, *, progress: Progress = _SILENT, confirm: Callable[[Sequence[str]], None] = _agree
) -> Cleared:
    """Removes every stack of this user's, and the cache. `confirm` gets a line for each."""
    from gpu_stack.workflows import pruning

    return pruning.uninstall_all(_checked(options), progress, confirm)


def prune(
    options: Options = _DEFAULTS, *, progress: Progress = _SILENT, confirm: Callable[[Sequence[str]], None] = _agree
) -> Cleared:
    """Removes the stacks that no environment uses any more, and the cached files that no stack uses."""
    from gpu_stack.workflows import pruning

    return pruning.prune(_checked(options), progress, confirm)


def list_stacks() -> Listing:
    """The installed stacks, and the environments that use each."""
    from gpu_stack.workflows import users

    return users.list_stacks()


def use(
    options: Options = _DEFAULTS,
    stack: Path | str | None = None,
    *,
    progress: Progress = _SILENT,
    confirm: Callable[[], None] = _agree,
) -> Switched:
    """Makes a stack the default, or attaches the environments in `options.for_`. `stack` is a folder or a version."""
    from gpu_stack.workflows.switching import Switch

    return Switch(_checked(options), None if stack is None else _text("stack", stack)).run(progress, confirm)


def upgrade(
    options: Options = _DEFAULTS,
    stack: Path | str | None = None,
    *,
    progress: Progress = _SILENT,
    confirm: Callable[[Plan], None] = _agree,
) -> Installed:
    """Chooses again for what a stack was asked for, and moves its users over. It accepts NVIDIA's licences."""
    from gpu_stack.workflows import upgrading

    return upgrading.upgrade(_checked(options), None if stack is None else _text("stack", stack), progress, confirm)
