"""What `doctor` answers. It imports no check, so that reading a log starts quickly."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from gpu_stack.model.findings import Finding, Fix
from gpu_stack.model.machine import Machine
from gpu_stack.model.options import Options
from gpu_stack.model.results import Installed, Plan

if TYPE_CHECKING:
    from gpu_stack.doctor.machine.copies import Copy

# They put a stack back as it was, so they go before whatever adds to it.
RESTORING = ("interrupted-transaction", "files-altered")


@dataclass(frozen=True)
class Examination:
    machine: Machine
    copies: "tuple[Copy, ...] | None"
    """None when this machine was not inspected."""
    findings: tuple[Finding, ...]
    options: Options = field(repr=False)
    is_of_environments: bool = False
    """It looked at what some Python environments load, and at nothing else."""


@dataclass(frozen=True)
class Step:
    """One command, for one finding or several."""

    fix: Fix
    findings: tuple[Finding, ...]
    status: Literal["planned", "done", "failed", "left"] = "planned"
    reason: str = ""
    """Why it failed, or was left to the user."""
    plan: Plan | None = None
    """Of an install."""
    installed: Installed | None = None
    changed: bool = False

    @property
    def would_change(self) -> bool:
        return self.status == "planned" and (self.plan is None or self.plan.would_change or self.plan.interrupted)

    @property
    def is_restoring(self) -> bool:
        return self.findings[0].code in RESTORING


@dataclass(frozen=True)
class Treatment:
    steps: tuple[Step, ...]
    remaining: tuple[Finding, ...]
    """The errors that are not mended."""

    @property
    def changed(self) -> bool:
        return any(step.changed for step in self.steps)
