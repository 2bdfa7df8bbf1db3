"""Explains an error log, by the rules in manifests/diagnoses/."""

from gpu_stack.doctor.logs.diagnosis import diagnose_log

__all__ = ["diagnose_log"]
