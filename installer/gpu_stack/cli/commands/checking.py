"""detect, verify and doctor."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from gpu_stack import api
from gpu_stack.cli.commands import Invocation
from gpu_stack.cli.commands.install import outcome_lines
from gpu_stack.cli.console import Console, ConsoleProgress, finding_lines, table
from gpu_stack.cli.layout import Verbatim, labelled
from gpu_stack.cli.reports import (
    check_lines,
    checks_json,
    driver_name,
    findings_json,
    gpu_name,
    plan_json,
    plan_lines,
    versions_json,
)
from gpu_stack.errors import CheckError, InputError
from gpu_stack.fetch.session import redact
from gpu_stack.host.pasting import command_line
from gpu_stack.host.process import ask_on_the_terminal
from gpu_stack.model.findings import Finding, has_error
from gpu_stack.model.machine import Machine
from gpu_stack.tables.products import title_of
from gpu_stack.text import listed
from gpu_stack.workflows.stacks import contents_of, describe

if TYPE_CHECKING:
    from gpu_stack.doctor.machine.copies import Copy
    from gpu_stack.doctor.results import Examination, Step


def detect_command(call: Invocation) -> int:
    from gpu_stack.detect.described import machine_to_json

    machine = api.detect(call.options)
    call.console.result(machine_to_json(machine), [*_machine_lines(machine), *finding_lines(machine.findings)])
    return 0


def _hardware_lines(machine: Machine) -> list[str]:
    surely_none = any(finding.code == "no-gpu" for finding in machine.findings)
    return [
        *labelled("Platform", machine.platform.name + " (WSL)" * machine.wsl + " (Jetson)" * machine.jetson),
        *labelled("Driver", driver_name(machine)),
        *labelled("GPUs", *([*map(gpu_name, machine.gpus)] or ["none" if surely_none else "unknown"])),
    ]


def _machine_lines(machine: Machine) -> list[str]:
    toolkits = [f"{toolkit.path}: {describe(toolkit.versions)}" for toolkit in machine.toolkits]
    toolkits = toolkits or ["unknown" if machine.described else "none found"]
    return [*_hardware_lines(machine), *labelled("Toolkits", *toolkits)]


def verify_command(call: Invocation) -> int:
    from gpu_stack.workflows.verifying import verify

    stack, verification = verify(call.options)
    payload = {
        "prefix": str(stack.prefix),
        **versions_json(stack.selection.versions),
        "checks": checks_json(verification.checks),
        "findings": findings_json(verification.findings),
    }
    heading = f"{contents_of(stack.selection, foreign=stack.foreign)} in {stack.prefix}"
    checks = check_lines(verification.checks, verbose=call.console.verbose)
    call.console.result(payload, [heading, *checks, *finding_lines(verification.findings)])
    return _status(verification.findings)


def doctor_command(call: Invocation) -> int:
    log = call.arguments.operand
    examination = api.doctor(call.options, sys.stdin.buffer if log == "-" else log)
    findings = examination.findings
    payload, lines = _examined(examination, call.console) if log is None else ({}, finding_lines(findings))
    payload["findings"] = findings_json(findings)
    if call.settings.get("fix"):
        return _fix(call, examination, payload, lines)
    call.console.result(payload, lines)
    return _status(findings)


def _examined(examination: "Examination", console: Console) -> tuple[dict[str, Any], list[str]]:
    copies, findings = examination.copies, examination.findings
    lines = _hardware_lines(examination.machine)
    if copies is not None:
        where = "for this environment" if examination.is_of_environments else "on this machine"
        lines += _copy_lines(copies, where, verbose=console.verbose)
    is_sound = all(finding.severity == "info" for finding in findings)
    lines += ["", *finding_lines(findings), *["No fault was found."] * is_sound]
    listed = None if copies is None else [vars(copy) | {"path": str(copy.path)} for copy in copies]
    return {"copies": listed}, lines


def _copy_lines(copies: Sequence["Copy"], where: str, *, verbose: bool) -> list[str]:
    if not copies:
        return ["", f"There is no copy of the CUDA runtime or of an add-on such as cuDNN {where}."]
    if not verbose:
        taken = [f"{title_of(each.product)} {each.version or '?'} from {each.path}" for each in copies if each.taken]
        others = len(copies) - len(taken)
        unused = f"{others} {'copy' if others == 1 else 'copies'}; --verbose says where and why"
        return [*labelled("In use", *(taken or ["no copy"])), *(labelled("Unused", unused) if others else ())]
    rows = table([(f"{title_of(copy.product)} {copy.version or '?'}", copy.origin, str(copy.path)) for copy in copies])
    return [""] + [
        line
        for copy, row in zip(copies, rows, strict=True)
        for line in (f"{'*' if copy.taken else ' '} {row}", f"    {copy.why}")
    ]


def _fix(call: Invocation, examination: "Examination", payload: dict[str, Any], lines: Sequence[str]) -> int:
    console, shown = call.console, set[Finding]()

    def confirm(steps: Sequence["Step"]) -> None:
        chosen = [step for step in steps if step.would_change]
        for step in chosen:
            console.tell(["", Verbatim(f"{'Fix':10}{command_line(step.fix.args)}")])
            if step.plan:
                console.tell(plan_lines(step.plan, verbose=console.verbose))
                console.warn(step.plan.findings)
                shown.update(step.plan.findings)
        if call.arguments.operand == "-" and not console.assume_yes:
            ask_on_the_terminal()
        if any(step.plan for step in chosen):
            console.permit("accept NVIDIA's licences and run the fixes", question="Accept these licences and go ahead?")
        else:
            console.permit("run the fixes", question="Go ahead?")

    if not console.as_json:
        console.result({}, lines)
    try:
        with ConsoleProgress(console) as progress:
            treatment = api.fix(examination, progress=progress, confirm=confirm)
    except InputError as refusal:
        console.fail(refusal, payload | {"changed": False})
        return refusal.exit_status
    told = [""] * bool(treatment.steps)
    for step in treatment.steps:
        told += _step_lines(step, console)
        console.warn(each for each in (step.installed.plan.findings if step.installed else ()) if each not in shown)
    told += finding_lines(each for each in treatment.remaining if each not in examination.findings)
    if treatment.remaining:
        told.append(f"Not mended: {listed(dict.fromkeys(each.code for each in treatment.remaining))}. See above.")
    elif not treatment.steps:
        told.append("There is nothing to fix.")
    fixes = [_step_json(step) for step in treatment.steps]
    done = {"changed": treatment.changed, "fixes": fixes, "remaining": findings_json(treatment.remaining)}
    console.result(payload | done, told)
    return _status(treatment.remaining)


def _step_lines(step: "Step", console: Console) -> list[str]:
    command = command_line(step.fix.args)
    if step.status != "done":
        return labelled("Failed" if step.status == "failed" else "Not run", f"`{command}`", redact(step.reason))
    if not step.changed:
        hint = "That was in place already. If the error is new, open a new terminal, or run `install-gpu-stack doctor`."
        return labelled("No change", f"`{command}`", hint)
    return [*labelled("Done", f"`{command}`"), *(outcome_lines(step.installed, console) if step.installed else ())]


def _step_json(step: "Step") -> dict[str, Any]:
    plan = step.installed.plan if step.installed else step.plan
    return {
        "args": list(step.fix.args),
        "codes": [finding.code for finding in step.findings],
        "status": step.status,
        "reason": redact(step.reason),
        "changed": step.changed,
        "plan": plan and plan_json(plan),
    }


def _status(findings: Sequence[Finding]) -> int:
    return CheckError.exit_status if has_error(findings) else 0
