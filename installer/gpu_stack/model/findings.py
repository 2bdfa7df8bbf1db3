"""What we tell the user about a machine, a plan or a stack."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

Severity = Literal["error", "warning", "info"]
CheckStatus = Literal["passed", "failed", "skipped"]


@dataclass(frozen=True)
class Finding:
    code: str
    severity: Severity
    message: str
    remedy: str = ""
    needs: Mapping[str, str] = field(default_factory=dict, hash=False)
    """cuda, cudnn or nccl to a PEP 440 specifier. Empty when installing something would not help."""


@dataclass(frozen=True)
class Check:
    name: str
    status: CheckStatus
    detail: str = ""


@dataclass(frozen=True)
class Verification:
    checks: tuple[Check, ...] = ()
    findings: tuple[Finding, ...] = ()


def has_error(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)
