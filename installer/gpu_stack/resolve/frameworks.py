"""Chooses one build for each framework, so that all of them run on the machine and can share one stack."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from gpu_stack.catalog.catalog import Catalog, load_catalog
from gpu_stack.errors import NoFitError
from gpu_stack.model.findings import Finding
from gpu_stack.model.machine import Machine
from gpu_stack.model.request import FrameworkWish, Need, Target
from gpu_stack.model.versions import satisfies, shorten, version_key
from gpu_stack.resolve.dead_ends import contradiction, machine_conflict, no_stack_error
from gpu_stack.resolve.demands import Demands
from gpu_stack.resolve.driver import DRIVER_TOO_OLD, driver_wanted, is_above_driver
from gpu_stack.resolve.fit import FORCE_HINT, refusal
from gpu_stack.resolve.programs import Program, from_evidence, program_conflicts
from gpu_stack.resolve.search import Search
from gpu_stack.resolve.wishes import Match, is_cpu_wish, matches, pythons_in_words, supports_python
from gpu_stack.tables.frameworks import Build, framework_named, framework_names


def best_build(machine: Machine, wish: FrameworkWish, catalog: Catalog | None = None) -> Program | None:
    """The newest build that this machine can run, with its pip command. None when there is none."""
    return _best(Search(machine, catalog or load_catalog(machine.platform)), Demands(), wish)


def choose_programs(search: Search, demands: Demands, targets: Sequence[Target], *, force: bool) -> list[Program]:
    needs = dict.fromkeys(need for target in targets for need in target.needs)
    wishes = dict.fromkeys(wish for target in targets for wish in target.wishes)
    choices = [[from_evidence(need, search.machine.platform)] for need in needs]
    choices += [_options(search, demands, wish) for wish in _merged(list(wishes))]
    chosen = _combine(search, demands, choices)
    if chosen is None and force:
        chosen = _combine(replace(search, machine=Machine(search.machine.platform)), demands, choices)
    if chosen is None:
        raise _no_build_error(search, demands, choices)
    return [_explained(search, demands, program, options) for program, options in zip(chosen, choices, strict=True)]


def with_programs(demands: Demands, programs: Sequence[Program]) -> Demands:
    for program in programs:
        if program.needs_stack:
            demands = demands.with_need(program.need)
    return demands


def _merged(wishes: list[FrameworkWish]) -> list[FrameworkWish]:
    """A bare name adds nothing beside a closer wish for the same framework, as jax does beside jaxlib==0.4.28."""
    bare = [
        wish
        for wish in wishes
        if wish.package in framework_named(wish.framework).names and not (wish.specifier or wish.extras)
    ]
    closer = {wish.framework for wish in wishes if wish not in bare and not is_cpu_wish(wish)}
    return [wish for wish in wishes if wish not in bare or wish.framework not in closer]


def _options(search: Search, demands: Demands, wish: FrameworkWish) -> list[Program]:
    """The builds that a wish allows, best first."""
    if is_cpu_wish(wish):
        return [Program(Need(f"{wish.package}{wish.specifier}", wish.framework, cpu_only=True))]
    asked = {shorten(cuda) for cuda in search.allowed_cudas(demands)} if demands.cuda else None
    found = matches(wish, search.machine.platform)
    age = {version: place for place, version in enumerate(dict.fromkeys(match.version for match in found))}

    def rank(match: Match) -> tuple[bool, bool, bool, int, tuple[int, ...], bool]:
        build = match.build
        above = is_above_driver(search.machine, build.oldest_cuda)
        return (
            not supports_python(build, wish.python),
            asked is not None and _brings_another_cuda(build, asked),
            # A wheel with its own CUDA ships finished kernels, so a newer one is worth a newer CUDA than the driver's.
            above and not build.self_contained,
            age[match.version],
            version_key(build.oldest_cuda) if above else (),
            bool(build.flavour),
        )

    return [_program(search.machine, wish, match) for match in sorted(found, key=rank)]


def _brings_another_cuda(build: Build, asked: set[str]) -> bool:
    if build.flavour:
        return build.self_contained and build.built_with_cuda not in asked
    return build.self_contained and not any(satisfies(cuda, build.cuda) for cuda in asked)


def _program(machine: Machine, wish: FrameworkWish, match: Match) -> Program:
    build, reasons, findings = match.build, [], []
    if match.is_guess:
        message = f"{match.label} is newer than our table, so it is taken to need what {build.version} needs."
        findings.append(Finding("framework-guessed", "warning", message, "Give --for its wheel or environment."))
    if wish.installed:
        return Program(match.need, build, findings=tuple(findings))
    if build.python:
        reasons.append(f"{match.label} supports Python {pythons_in_words(build)}.")
    if not supports_python(build, wish.python):
        message = f"{match.label} does not support Python {wish.python}, and no build that does will run here."
        remedy = f"Make an environment with Python {pythons_in_words(build)}."
        findings.append(Finding("python-unsupported", "warning", message, remedy))
    if wish.package in framework_named(wish.framework).cpu_packages:
        reasons.append(f"The package {wish.package} itself is a CPU build. Install {build.package} in its place.")
    if machine.platform.arch != "x86_64":
        message = f"Our table describes x86-64 wheels, and {match.label} may have none for {machine.platform.arch}."
        findings.append(Finding("framework-guessed", "warning", message, "Give --for its wheel or environment."))
    return Program(match.need, build, match.command(machine.platform), tuple(reasons), tuple(findings))


def _runs(search: Search, demands: Demands, program: Program) -> bool:
    if program_conflicts(search.machine, program):
        return False
    return not program.needs_stack or search.can_meet(demands.with_need(program.need))


def _first_running(search: Search, demands: Demands, options: Iterable[Program]) -> Program | None:
    return next((option for option in options if _runs(search, demands, option)), None)


def _best(search: Search, demands: Demands, wish: FrameworkWish) -> Program | None:
    try:
        return _first_running(search, demands, _options(search, demands, wish))
    except NoFitError:
        return None


def _combine(search: Search, demands: Demands, choices: Sequence[Sequence[Program]]) -> list[Program] | None:
    """Backtracks, giving the earlier choices their best option first."""
    if not choices:
        return []
    tried = set()
    for program in choices[0]:
        limits = (program.need.cuda, program.need.cudnn) if program.needs_stack else None
        if limits not in tried and _runs(search, demands, program):
            tried.add(limits)
            if (rest := _combine(search, with_programs(demands, [program]), choices[1:])) is not None:
                return [program, *rest]
    return None


def _obstacle(search: Search, demands: Demands, program: Program) -> Finding:
    """Why a program does not run."""
    if conflicts := program_conflicts(search.machine, program):
        return conflicts[0]
    demands = demands.with_need(program.need)
    if conflict := contradiction(search, demands):
        return conflict
    conflict = machine_conflict(search, demands)
    cudnn = f" and {demands.cudnn[-1].what}" if program.need.cudnn and demands.cudnn else ""
    needs = f"{demands.cuda[-1]}{cudnn}. " if program.need.cuda else ""
    return replace(conflict, message=needs + conflict.message)


def _explained(search: Search, demands: Demands, program: Program, options: Sequence[Program]) -> Program:
    """Says why it is not the newest, or which older build would suit the driver better."""
    newest = max(options, key=lambda option: version_key(option.need.version or ""))
    reason = ""
    if newest.need.version != program.need.version:
        reason = f"The newer {newest.need.label} is passed over. {_why_passed_over(search, demands, newest)}"
    elif _is_above_driver(search, program):
        within = (option for option in options if not _is_above_driver(search, option))
        if older := _first_running(search, demands, within):
            reason = f"The newest build that stays within this driver's CUDA is {older.need.label}."
    return replace(program, reasons=(*program.reasons, reason)) if reason else program


def _why_passed_over(search: Search, demands: Demands, program: Program) -> str:
    if not _runs(search, demands, program):
        return _obstacle(search, demands, program).message
    if _is_above_driver(search, program):
        cuda = _oldest_cuda(program)
        return f"Its CUDA {cuda} has full support only from driver {driver_wanted(search.machine, cuda)} on."
    return "It suits the Python, the options or the other frameworks less well."


def _oldest_cuda(program: Program) -> str:
    return program.build.oldest_cuda if program.build else "0"


def _is_above_driver(search: Search, program: Program) -> bool:
    return is_above_driver(search.machine, _oldest_cuda(program))


def _no_build_error(search: Search, demands: Demands, choices: Sequence[Sequence[Program]]) -> NoFitError:
    if contradiction(search, demands):
        return no_stack_error(search, demands)
    best = []
    for options in choices:
        runs = _first_running(search, demands, options)
        if runs is None:
            return _none_runs_error(search, demands, options)
        best.append(runs)
    return no_stack_error(search, with_programs(demands, best))


def _none_runs_error(search: Search, demands: Demands, options: Sequence[Program]) -> NoFitError:
    # A newer driver is the smallest change, and the build for the oldest CUDA asks the least of it.
    by_cuda = sorted(options, key=lambda option: version_key(_oldest_cuda(option)))
    mendable = (option for option in by_cuda if _obstacle(search, demands, option).code == DRIVER_TOO_OLD)
    closest = next(mendable, options[0])
    obstacle = _obstacle(search, demands, closest)
    if len(options) > 1:
        obstacle = replace(obstacle, message=f"None of the builds that fit the request will do. {obstacle.message}")
    can_force = not contradiction(search, with_programs(demands, [closest]))
    nearest = _nearest_build(search, demands, closest.need)
    last_resort = "" if nearest or obstacle.remedy else "Build it from source for this GPU, or use its CPU build."
    return refusal(obstacle, nearest, last_resort, FORCE_HINT if can_force else "")


def _nearest_build(search: Search, demands: Demands, need: Need) -> str:
    """Another flavour of the same version, else the newest version that runs."""
    if need.framework not in framework_names():
        return ""
    any_version = FrameworkWish(str(need.framework), str(need.framework))
    series = ".".join(map(str, version_key(need.version or "0")[:2]))
    for wish in (replace(any_version, specifier=f"=={series}"), any_version):
        if nearest := _best(search, demands, wish):
            return f"The nearest that works here is {nearest.need.label}: `{nearest.command}`."
    return ""
