"""The resolver's entry: one pass from a request to a selection."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpu_stack.catalog.catalog import Catalog
from gpu_stack.errors import NoFitError
from gpu_stack.model.findings import Finding
from gpu_stack.model.machine import Machine
from gpu_stack.model.request import Need, Request, Selection
from gpu_stack.model.versions import major, shorten, starts_with
from gpu_stack.resolve.archives import check_archives
from gpu_stack.resolve.assembly import Assembly
from gpu_stack.resolve.contents import choose_contents
from gpu_stack.resolve.demands import NO_CUDNN, Demands, keeping_installed, named_components, read_demands
from gpu_stack.resolve.fit import absence_warnings, check_machine, stack_warnings
from gpu_stack.resolve.frameworks import choose_programs, with_programs
from gpu_stack.resolve.programs import Program, program_warnings
from gpu_stack.resolve.reasons import program_reasons, stack_notes, stack_reasons
from gpu_stack.resolve.search import Search
from gpu_stack.resolve.supply import supply_warnings


def resolve(machine: Machine, request: Request, catalog: Catalog) -> Selection:
    """Raises NoFitError, which names the conflict and the nearest thing that works."""
    findings = check_machine(machine, force=request.force, require_gpu=request.require_gpu)
    check_archives(request)
    search = Search(machine, catalog, request.installed)
    demands = read_demands(request, machine.platform)
    programs = _programs(search, demands, request)
    if _wants_stack(request, programs):
        selection = _stack_selection(search, demands, request, programs)
    else:
        selection = _empty_selection(machine, request, programs)
    findings += tuple(finding for program in programs for finding in _program_findings(machine, program, selection))
    return replace(
        selection,
        reasons=(*(reason for program in programs for reason in program_reasons(program)), *selection.reasons),
        framework_commands=tuple(dict.fromkeys(program.command for program in programs if program.command)),
        findings=tuple(dict.fromkeys((*findings, *selection.findings))),
        needs=tuple(program.need for program in programs),
    )


def _programs(search: Search, demands: Demands, request: Request) -> list[Program]:
    """Builds that suit the CUDA of our own stack come before ones that would replace it."""
    keeping = keeping_installed(demands, request)
    try:
        return choose_programs(search, keeping, request.targets, force=request.force)
    except NoFitError:
        if keeping is demands:
            raise
    return choose_programs(search, demands, request.targets, force=request.force)


def _wants_stack(request: Request, programs: Sequence[Program]) -> bool:
    if not request.targets or any(program.needs_stack for program in programs):
        return True
    # Beside a wheel with its own CUDA, --cuda only picks the flavour.
    names_versions = request.cudnn not in (None, NO_CUDNN) or (request.cuda and not programs)
    return bool(names_versions or request.profile or request.archives or named_components(request))


def _empty_selection(machine: Machine, request: Request, programs: Sequence[Program]) -> Selection:
    findings: list[Finding] = []
    for need in (program.need for program in programs if program.need.self_contained):
        findings += absence_warnings(machine, need.built_with_cuda, None)
        if request.cuda and need.built_with_cuda and not starts_with(need.built_with_cuda, shorten(request.cuda)):
            message = f"--cuda {request.cuda} has no effect, as {need.label} uses the CUDA that it brings."
            findings.append(Finding("cuda-not-used", "warning", message, "Add --profile dev to install it anyway."))
    reason = "There is nothing to install. For nvcc and a toolkit all the same, add --profile dev."
    return Selection(None, None, "runtime", reasons=(reason,), findings=tuple(findings))


def _stack_selection(search: Search, demands: Demands, request: Request, programs: Sequence[Program]) -> Selection:
    machine = search.machine
    needs = [program.need for program in programs if program.needs_stack]
    demands = with_programs(demands, programs)
    if not needs:
        needs = [_toolkit_beside(program.need, request) for program in programs if program.need.self_contained]
        for need in needs:
            demands = demands.with_need(need)
    demands = keeping_installed(demands, request)
    contents = choose_contents(request, needs, machine.platform)
    stack = Assembly(search, demands, contents, request).stack()
    findings = (
        *stack_warnings(machine, stack.cuda, stack.cudnn),
        *absence_warnings(machine, stack.cuda, stack.cudnn),
        *stack.findings,
        *stack_notes(search, demands, contents, stack, request),
        *(warning for product in stack.products for warning in supply_warnings(search.catalog, product, request)),
    )
    reasons = tuple(stack_reasons(search, demands, contents, stack))
    return Selection(stack.cuda, stack.cudnn, contents.profile, stack.products, reasons, findings=findings)


def _toolkit_beside(need: Need, request: Request) -> Need:
    """A toolkit that is asked for beside a self-contained wheel builds its extensions, so the two should match."""
    built_with = need.built_with_cuda
    cuda = f"=={major(built_with)}.*" if built_with and not (request.cuda or request.existing) else ""
    return Need(need.label, cuda=cuda, built_with_cuda=built_with if cuda else None)


def _program_findings(machine: Machine, program: Program, selection: Selection) -> Iterator[Finding]:
    need = program.need
    yield from program.findings
    yield from program_warnings(machine, program)
    if need.cpu_only:
        remedy = f"`install-gpu-stack plan --for {need.framework}` names the GPU build." if need.framework else ""
        yield Finding("cpu-build", "warning", f"{need.label} is a CPU build, and will not use the GPU.", remedy)
    elif program.needs_stack and need.cudnn is not None and selection.cudnn is None:
        message = f"{need.label} needs cuDNN, which the options leave out."
        yield Finding(
            "no-cudnn", "warning", message, "Provide it yourself, or name it with --cudnn.", {"cudnn": need.cudnn}
        )
