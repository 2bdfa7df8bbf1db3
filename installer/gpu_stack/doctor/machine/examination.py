"""Runs every check of the machine, and judges whether the driver and the GPUs can run what is installed."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gpu_stack.detect.toolkits import selected_places
from gpu_stack.doctor.machine.context import Context, survey
from gpu_stack.doctor.machine.copies import Copy, find_copies, library_places, removal_findings, version_of
from gpu_stack.doctor.machine.dependencies import dependency_findings, header_findings, mixed_findings
from gpu_stack.doctor.machine.library_files import file_findings, stub_findings
from gpu_stack.doctor.machine.loader import (
    InstalledProgram,
    Loading,
    binary_at,
    cached_files,
    load_everything,
    load_program,
    names_in,
)
from gpu_stack.doctor.machine.reach import Reach
from gpu_stack.doctor.machine.surroundings import compiler_findings, variable_findings
from gpu_stack.doctor.results import Examination
from gpu_stack.errors import NoFitError
from gpu_stack.model.findings import MUSL, Finding, gravest_first
from gpu_stack.model.options import Options
from gpu_stack.model.request import PackageRequirement, Request, Target
from gpu_stack.model.versions import major, shorten
from gpu_stack.resolve import driver, fit
from gpu_stack.resolve.resolver import resolve
from gpu_stack.tables.products import CUDA, products
from gpu_stack.text import listed, sentences
from gpu_stack.verify.stack import check_files
from gpu_stack.workflows.mending import with_repair

_ANOTHER = "`install-gpu-stack plan` shows a stack that fits this machine as it is."


def examine(options: Options) -> Examination:
    for remembering in (binary_at, names_in, cached_files, version_of):
        remembering.cache_clear()
    context = survey(options)
    # Elsewhere it is a warning, as such a machine can still download for another.
    of_machine = (replace(each, severity="error") if each == MUSL else each for each in context.machine.findings)
    findings = [*of_machine, *context.findings, *program_findings(context)]
    if not context.is_local:
        return Examination(context.machine, None, _in_order([*findings, *hardware_findings(context, ())]), options)
    loadings = [load_program(program) for program in context.programs if _loads_by_itself(program)]
    if not (context.is_of_environments or any(program.named for program in context.programs)):
        loadings.append(load_everything(context.loader))
    folders = library_places(context, loadings)
    reach = Reach(context, loadings, folders)
    copies = find_copies(context, loadings, reach)
    findings += _local_findings(context, loadings, folders, copies, reach)
    return Examination(context.machine, tuple(copies), _in_order(findings), options, context.is_of_environments)


def _loads_by_itself(program: InstalledProgram) -> bool:
    """An extension takes what its framework has loaded, and a package like XGBoost has CUDA linked in."""
    need = program.need
    return not (need.cpu_only or need.incidental or (program.python and need.self_contained and not need.files))


def _local_findings(
    context: Context, loadings: Sequence[Loading], folders: Sequence[Path], copies: Sequence[Copy], reach: Reach
) -> Iterator[Finding]:
    yield from (each for prefix, found in context.of_stacks.items() if reach.has_tree(prefix) for each in found)
    yield from variable_findings(context, reach)
    for stack in context.stacks:
        if not stack.state.interrupted and reach.has_tree(stack.prefix):
            altered = stack.state.altered(thorough=False)
            if finding := check_files(stack.state.files, altered, stack.prefix, thorough=False).finding:
                yield with_repair(finding, stack, context.adviser.options)
    yield from hardware_findings(context, copies)
    yield from (each for each in stub_findings(context.loader, loadings) if reach.is_all or each.severity == "error")
    yield from file_findings(context, loadings, reach.folders)
    for loading in loadings:
        yield from dependency_findings(loading, context, folders)
        yield from mixed_findings(loading, context)
    if reach.compiles:
        yield from header_findings(copies, context)
        yield from compiler_findings(context)
    yield from removal_findings(context, copies, reach)


def _in_order(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """The same words from two programs, or about two names of one file, are said once."""
    ordered = gravest_first(findings)
    firsts = {replace(finding, severity="info", remedy=""): finding for finding in reversed(ordered)}
    return tuple(finding for finding in dict.fromkeys(ordered) if finding in firsts.values())


def hardware_findings(context: Context, copies: Sequence[Copy]) -> Iterator[Finding]:
    """What the user has chosen has to fit. Another CUDA that happens to be on the search path earns a warning."""
    machine = context.machine
    if conflict := driver.gpu_driver_conflict(machine):
        yield conflict
    is_chosen = context.is_local and not (
        context.is_of_environments or any(program.named for program in context.programs)
    )
    places = [context.prefix] if context.prefix else selected_places(machine.platform)
    chosen = next(filter(None, map(context.toolkit_at, places)), None) if is_chosen else None
    taken = [copy for copy in copies if copy.taken and copy.version]
    root = os.path.realpath(chosen.path) if chosen else None
    inside = [copy for copy in taken if root and Path(os.path.realpath(copy.path)).is_relative_to(root)]
    if chosen and chosen.cuda:
        add_ons = {copy.product: str(copy.version) for copy in inside if copy.product != CUDA}
        yield from _judge(context, chosen.cuda, {**add_ons, **chosen.add_ons}, chosen.path)
    cudas = [str(copy.version) for copy in taken if copy.product == CUDA]
    for copy in (each for each in taken if each not in inside):
        if copy.product == CUDA:
            found = list(_judge(context, str(copy.version), {}, copy.path.parent))
            yield from fit.as_warnings(found) if chosen else found
        # Which CUDA an add-on was built for is known only when there is no choice.
        elif len(set(map(major, cudas))) == 1:
            yield from _judge_add_ons(context, cudas[0], {copy.product: str(copy.version)})


def _judge(context: Context, cuda: str, add_ons: Mapping[str, str], place: Path) -> Iterator[Finding]:
    label = f"CUDA {shorten(cuda)} in {place}"
    conflicts = fit.cuda_conflicts(context.machine, cuda, label)
    if not conflicts and driver.is_above_driver(context.machine, cuda):
        yield driver.compatibility_warning(context.machine, cuda, label)
    yield from map(_with_another, conflicts) if conflicts else _judge_add_ons(context, cuda, add_ons)


def _judge_add_ons(context: Context, cuda: str, add_ons: Mapping[str, str]) -> Iterator[Finding]:
    """Frameworks link the optional ones and run on GPUs that those do not serve, so there it is only a warning."""
    for name, version in add_ons.items():
        conflicts = fit.add_on_conflicts(context.machine, name, version, cuda, context.adviser.catalog)
        for conflict in map(_with_another, conflicts):
            yield conflict if products()[name].is_default else replace(conflict, severity="warning")


def _with_another(conflict: Finding) -> Finding:
    return replace(conflict, remedy=sentences(conflict.remedy, _ANOTHER))


def program_findings(context: Context) -> Iterator[Finding]:
    for program in context.programs:
        need, python = program.need, program.python
        for finding in _cpu_build(program, context) if need.cpu_only else _misfit(Target(needs=(need,)), context):
            # A CPU build beside a GPU one is there on purpose, and so only a warning.
            is_replaceable = python and need.framework and finding.severity == "error"
            yield context.adviser.with_new_build(finding, need.framework, python) if is_replaceable else finding
    installed = {program.need.framework for program in context.programs}
    named = (package for target in context.targets for package in target.packages)
    for package in (each for each in named if each.framework not in installed):
        yield from _misfit(Target(packages=(package,)), context)
        if not package.installed:
            message = f"{package.package} was not found in the active Python, so only its table entry was checked."
            remedy = f"Name its environment with --for, or see `install-gpu-stack plan --for {package.framework}`."
            yield Finding("framework-not-examined", "info", message, remedy)


def _misfit(target: Target, context: Context) -> Iterator[Finding]:
    try:
        resolve(context.machine, Request(targets=(target,)), context.adviser.catalog)
    except NoFitError as error:
        yield Finding(error.code, "error", error.message, error.advice)


def _cpu_build(program: InstalledProgram, context: Context) -> Iterator[Finding]:
    need = program.need
    if need.framework is None:
        yield Finding("cpu-build", "warning", f"{need.label} does not use CUDA, so no CUDA will change what it does.")
        return
    python = program.python.version if program.python else None
    package = PackageRequirement(need.framework, need.framework, python=python)
    try:
        request = Request(targets=(Target(packages=(package,)),))
        commands = resolve(context.machine, request, context.adviser.catalog).framework_commands
        remedy = f"Uninstall it, and get a GPU build: {listed(f'`{command}`' for command in commands)}"
    except NoFitError as error:
        remedy = error.message
    message = f"{need.label} is a CPU build. No CUDA will make it use the GPU."
    # faster-whisper, for one, wants the CPU build of ONNX Runtime.
    others = (each.need for each in context.programs if each.python == program.python)
    has_gpu_build = any(each.framework and not (each.cpu_only or each.incidental) for each in others)
    yield Finding("cpu-build", "error" if program.named and not has_gpu_build else "warning", message, remedy)
