"""What the jobs answer. These are part of the public API."""

from dataclasses import dataclass
from pathlib import Path

from gpu_stack.model.artifacts import USER_SUPPLIED, Artifact
from gpu_stack.model.findings import Check, Finding
from gpu_stack.model.machine import Machine
from gpu_stack.model.request import Selection


@dataclass(frozen=True)
class Plan:
    machine: Machine
    selection: Selection
    prefix: Path | None
    """None when nothing is to be installed, or the plan is for another platform."""
    env: str
    foreign: bool
    """The prefix holds a toolkit of the user's own, which stays."""
    findings: tuple[Finding, ...]
    downloads: tuple[Artifact, ...]
    """The artifacts that are neither in the tree nor on this machine yet."""
    would_change: bool

    @property
    def awaited(self) -> tuple[Artifact, ...]:
        """The files that the user has to fetch, and give with --archive."""
        return tuple(artifact for artifact in self.downloads if artifact.source == USER_SUPPLIED)


@dataclass(frozen=True)
class Installed:
    plan: Plan
    """As it was carried out: with the sources that served, and the findings of the check."""
    changed: bool = False
    transaction: str | None = None
    checks: tuple[Check, ...] = ()
    next_steps: tuple[str, ...] = ()


@dataclass(frozen=True)
class Undone:
    prefix: Path | None
    changed: bool = False
    transactions: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
