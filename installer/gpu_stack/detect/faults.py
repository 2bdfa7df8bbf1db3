"""Recognises what NVML and nvidia-smi say when they fail, and explains it."""

import re

from gpu_stack.detect.sighting import Fault
from gpu_stack.model.findings import Finding
from gpu_stack.model.machine import Machine
from gpu_stack.tables import load_manifest

_LONGEST_QUOTE = 160


def fault_in(text: str) -> Fault | None:
    for row in load_manifest("driver-faults")["faults"]:
        if found := re.search(row["pattern"], text, re.IGNORECASE):
            line = text[text.rfind("\n", 0, found.start()) + 1 :].partition("\n")[0]
            return Fault(row["code"], " ".join(line.split())[:_LONGEST_QUOTE], row.get("mild", False))
    return None


def explain(fault: Fault, machine: Machine) -> Finding:
    row = next(row for row in load_manifest("driver-faults")["faults"] if row["code"] == fault.code)
    remedy = row.get("wsl" if machine.wsl else machine.platform.system, row["remedy"])
    return Finding(fault.code, "warning" if fault.is_mild else "error", f"{row['message']} ({fault.line})", remedy)
