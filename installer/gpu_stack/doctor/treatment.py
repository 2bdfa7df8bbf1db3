"""Carries out the findings' fixes: joins those that would undo each other, plans them all, asks once, and runs them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from gpu_stack.doctor.fixes import meets
from gpu_stack.doctor.machine.examination import examine
from gpu_stack.doctor.results import RESTORING, Examination, Step, Treatment
from gpu_stack.errors import GpuStackError, InputError
from gpu_stack.host.pasting import command_line
from gpu_stack.model.artifacts import PROFILES
from gpu_stack.model.findings import Finding, Fix
from gpu_stack.model.options import Options
from gpu_stack.model.progress import Progress
from gpu_stack.model.results import Plan
from gpu_stack.workflows.install import install
from gpu_stack.workflows.planning import make_plan
from gpu_stack.workflows.preflight import check_install
from gpu_stack.workflows.provider import ArtifactProvider
from gpu_stack.workflows.runs import changing
from gpu_stack.workflows.stacks import DEFAULT_SCOPES, absolute
from gpu_stack.workflows.switching import Switch
from gpu_stack.workflows.venvs import recover_venv

# These say where files come from, and no fix shows them.
_FETCHING = ("source", "index_url", "conda_channel", "nvidia_url", "vendor_index", "offline", "cache_dir", "link_mode")
_DESCRIBING = ("driver", "gpu", "platform", "machine")
_DEFAULT = "the default stack"
_YOURS = "Run it yourself if you mean to."


def treat(examination: Examination, progress: Progress, confirm: Callable[[Sequence[Step]], None]) -> Treatment:
    """A fix that fails takes itself back, and does not stop the others."""
    treating = _Treating(examination.options, progress)
    steps = treating.plan(examination.findings)
    if any(step.would_change for step in steps):
        confirm(steps)
    steps = [treating.run(step) if step.status == "planned" else step for step in steps]
    mended = [finding for step in steps if step.status == "done" for finding in step.findings]
    findings = [finding for finding in examination.findings if finding not in mended]
    # An environment sees its new stack at once, so it can be asked. This terminal does not see a new default.
    if examination.is_of_environments and mended:
        findings = list(examine(examination.options).findings)
    return Treatment(tuple(steps), tuple(finding for finding in findings if finding.severity == "error"))


class _Treating:
    def __init__(self, options: Options, progress: Progress) -> None:
        self._options, self._progress = options, progress

    def plan(self, findings: Sequence[Finding]) -> list[Step]:
        grouped: dict[Fix, list[Finding]] = {}
        for finding in sorted(findings, key=lambda each: each.code not in RESTORING):
            if finding.fix and finding.severity != "info":
                grouped.setdefault(finding.fix, []).append(finding)
        steps: list[Step] = []
        for fix, group in grouped.items():
            step = self._planned(Step(fix, tuple(group)))
            rivals = [each for each in steps if not set(_taken_by(each)).isdisjoint(_taken_by(step))]
            if not rivals:
                steps.append(step)
            elif len(rivals) == 1 and (both := self._joined(rivals[0], step, steps)):
                steps[steps.index(rivals[0])] = both
            else:
                reason = f"It would undo `{command_line(rivals[0].fix.args)}`. Give each program its own --for."
                steps.append(replace(step, status="left", reason=reason))
        return steps

    def _planned(self, step: Step) -> Step:
        try:
            if reason := self._objection(step):
                return replace(step, status="left", reason=reason)
            if step.fix.options is None:
                return step
            options = self._with_sources(step.fix.options)
            provider = ArtifactProvider(options, self._progress)
            plan = make_plan(options, provider)
            if plan.would_change:
                check_install(plan, options, provider)
            return replace(step, plan=plan)
        except GpuStackError as error:
            return _failed(step, error)

    def _objection(self, step: Step) -> str | None:
        options, code = step.fix.options, step.findings[0].code
        if options:
            differs = any(
                (getattr(options, name) or None) != (getattr(self._options, name) or None) for name in _DESCRIBING
            )
            return "The log is from another machine. Run it there." if differs else None
        if code == "environment-remade":
            return None
        if step.fix.args[0] == "use":
            had_it = code == "stack-moved" and Switch(Options(), step.fix.args[1]).stack.scopes & {*DEFAULT_SCOPES}
            return None if had_it else f"It would make another stack the default. {_YOURS}"
        return None if step.is_restoring else f"It removes what you may still need. {_YOURS}"

    def _joined(self, first: Step, second: Step, steps: Sequence[Step]) -> Step | None:
        """One install that gives what the findings of both need."""
        one, other, findings = first.fix.options, second.fix.options, (*first.findings, *second.findings)
        if not (one and other) or (one.prefix, one.into_existing, one.env) != (
            other.prefix,
            other.into_existing,
            other.env,
        ):
            return None
        taken = {place for step in steps if step is not first for place in _taken_by(step)}
        for options in (_union(one, other), _union(other, one)):
            step = self._planned(Step(Fix.install(options), findings))
            suits = step.plan and all(meets(step.plan.selection, finding.needs) for finding in findings)
            if suits and taken.isdisjoint(_taken_by(step)):
                return step
        return None

    def _with_sources(self, options: Options) -> Options:
        return replace(options, **{name: getattr(self._options, name) for name in _FETCHING})

    def run(self, step: Step) -> Step:
        try:
            if step.fix.options is None:
                return replace(step, status="done", changed=self._run_command(*step.fix.args))
            if not step.would_change:
                return replace(step, status="done")
            installed = install(
                self._with_sources(step.fix.options), self._progress, lambda plan: _as_shown(plan, step)
            )
            return replace(step, status="done", installed=installed, changed=installed.changed)
        except GpuStackError as error:
            return _failed(step, error)

    def _run_command(self, command: str, *args: str) -> bool:
        path = absolute(args[-1])
        if command == "use":
            options = Options(for_=args[2:], **{name: getattr(self._options, name) for name in _DESCRIBING})
            return Switch(options, args[0]).run(self._progress, lambda: None).changed
        # Only what is unfinished is undone. A run that was merely going on has ended once we hold the lock.
        if args[0] == "--for":
            return recover_venv(path, self._progress)
        with changing(path, self._progress, create=False) as locked:
            return bool(locked.recovered)


def _failed(step: Step, error: GpuStackError) -> Step:
    # The usual remedy repeats this process's command line with sudo, and doctor never asks for root.
    remedy = f"It needs rights that you lack here. {_YOURS}" if error.code == "permission-denied" else error.remedy
    return replace(step, status="failed", reason=f"{error.message} {remedy}".strip())


def _as_shown(plan: Plan, step: Step) -> None:
    shown = step.plan
    assert shown
    same_stack = (plan.prefix, plan.selection.versions) == (shown.prefix, shown.selection.versions)
    if not same_stack or any(change not in shown.packages for change in plan.packages):
        raise InputError("plan-changed", "It would now do something else than was shown.", "Run the command again.")


def _taken_by(step: Step) -> Iterator[Path | str]:
    """What can hold only one stack: a folder, an environment, and the default."""
    if step.status != "planned" or step.is_restoring:
        return
    plan = step.plan
    if step.findings[0].code == "environment-remade":
        yield Path(step.fix.args[-1]).resolve()
    elif plan is None or plan.env in DEFAULT_SCOPES:
        yield _DEFAULT
    if plan and plan.env == "python":
        yield from (python.root.resolve() for python in plan.request.pythons)
    if plan and plan.prefix:
        yield plan.prefix.resolve()


def _union(one: Options, other: Options) -> Options:
    """Where both name a version, that of `one` is taken."""
    values: dict[str, Any] = {each.name: getattr(one, each.name) or getattr(other, each.name) for each in fields(one)}
    parts = {word.partition("==")[0]: word for word in (*other.with_, *one.with_)}
    # With no profile named, a new stack that is for no program gets dev.
    profiles = [
        each.profile or (None if each.for_ or each.prefix or each.into_existing else "dev") for each in (one, other)
    ]
    profile = next((name for name in reversed(PROFILES) if name in profiles), None)
    for_ = tuple(dict.fromkeys((*one.for_, *other.for_)))
    return replace(Options(**values), for_=for_, with_=sorted(parts.values()), profile=profile)
