"""What we tell the user about a machine, a plan or a stack."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, get_args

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


def gravest_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: get_args(Severity).index(finding.severity))


def has_error(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)
