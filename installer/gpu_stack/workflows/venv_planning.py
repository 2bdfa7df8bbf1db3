"""The plan for --venv: the environment and its Python, the builds with their stack, and every other package."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from gpu_stack.catalog.catalog import Catalog
from gpu_stack.environment.python import hooked_modules, pth_file
from gpu_stack.errors import DownloadError, InputError, NoFitError
from gpu_stack.host.system import glibc_version
from gpu_stack.model.artifacts import MADE_HERE, Artifact
from gpu_stack.model.findings import Finding
from gpu_stack.model.machine import Machine
from gpu_stack.model.options import Options
from gpu_stack.model.packages import Interpreter, Venv
from gpu_stack.model.project import Index, Project
from gpu_stack.model.request import PackageRequirement, PipRequirement, Request, Target
from gpu_stack.model.results import PinnedPackages, Plan, VenvPlan
from gpu_stack.model.versions import shorten
from gpu_stack.needs.projects.draft import pythons_within
from gpu_stack.needs.targets import read_target
from gpu_stack.resolve.builds import is_cpu_requirement
from gpu_stack.resolve.resolver import resolve
from gpu_stack.sources.packages import WheelFinder, rank_of, vendor_index, vendor_mirrors
from gpu_stack.sources.uv import PythonTarget
from gpu_stack.tables.frameworks import framework_named, framework_names, is_cpu_package
from gpu_stack.tables.wheels import family_of, from_vendor, recipe_of
from gpu_stack.text import listed
from gpu_stack.venvs.inspection import check_changes, find_venv, new_venv
from gpu_stack.workflows.inputs import is_this_platform
from gpu_stack.workflows.keeping import Attempt, Keeping, matches_of, pip_requirement_of
from gpu_stack.workflows.package_changes import changes_for, placeholder_wheel
from gpu_stack.workflows.packages import Resolution, users_constraints
from gpu_stack.workflows.provider import ArtifactProvider
from gpu_stack.workflows.pythons import choose_python, python_to_fetch
from gpu_stack.workflows.stacks import absolute, same_folder

_USUAL_GLIBC = "2.28"


class VenvPlanner:
    """`plan_stack` plans the CUDA for a request. With `pinning`, the plan also has what a lock file needs."""

    def __init__(
        self,
        machine: Machine,
        request: Request,
        options: Options,
        provider: ArtifactProvider,
        catalog: Catalog,
        plan_stack: Callable[[Request], Plan],
        *,
        pinning: bool,
    ) -> None:
        self._machine, self._options, self._provider, self._catalog = machine, options, provider, catalog
        self._plan_stack, self._pinning, self._platform = plan_stack, pinning, machine.platform
        self._path = absolute(str(options.venv))
        self._is_local = is_this_platform(machine.platform)
        self._venv = self._named_venv()
        self._limits = users_constraints(self._platform)
        others = [each for each in request.targets if not (each.environment and self._is_ours(each))]
        self._request = replace(request, targets=tuple(others))
        self._projects = [target.project for target in others if target.project]
        exists = self._venv and not self._venv.is_new
        self._own = read_target(str(self._venv.root), self._platform) if self._venv and exists else Target()

    def _is_ours(self, target: Target) -> bool:
        return bool(self._venv and target.environment and same_folder(target.environment.root, self._venv.root))

    def _named_venv(self) -> Venv | None:
        """None for a new one, until its Python has been chosen."""
        venv, wanted = find_venv(self._path) if self._is_local else None, str(self._options.python or "")
        if not wanted or (venv and f"{venv.python.version}.".startswith(f"{wanted}.")):
            return venv
        python = self._python(wanted, lambda _: True)
        if venv and shorten(python.version) != shorten(venv.python.version):
            message = f"{venv.root} has Python {venv.python.version}, and --python is only for a new environment."
            raise InputError("python-differs", message, "Leave out --python, or name a new folder with --venv.")
        return venv or new_venv(self._path, python, self._platform)

    def _python(self, wanted: str | None, allows: Callable[[str], bool]) -> Interpreter:
        return choose_python(wanted, allows, self._platform, self._options, self._provider)

    def _target_of(self, version: str) -> PythonTarget:
        glibc = self._machine.glibc or (glibc_version() if self._is_local else None) or _USUAL_GLIBC
        is_free_threaded = bool(self._venv and self._venv.environment.site_packages.parent.name.endswith("t"))
        return PythonTarget(version, self._platform, glibc, is_free_threaded)

    def plan(self) -> Plan:
        request = self._request
        if not (request.targets or request.requirements or request.profile) and (not self._venv or self._venv.is_new):
            message = f"There is no environment in {self._path} yet, and nothing is named to go into it."
            raise InputError("usage", message, "Add --for with a framework or a project, as in: --for torch")
        plan, brought = self._first_that_works({})
        if not brought:
            return plan
        try:
            return self._first_that_works(brought)[0]
        except NoFitError as error:
            message = f"Other packages bring {listed(brought)}, and no GPU build fits. {error.message}"
            return replace(plan, findings=(*plan.findings, Finding("cpu-build", "warning", message, error.advice)))

    def _first_that_works(self, brought: Mapping[str, str]) -> tuple[Plan, dict[str, str]]:
        keeping = Keeping(self._machine, self._request, self._venv, self._own, self._catalog)
        tried: list[Attempt] = []
        errors: list[NoFitError] = []
        python = self._venv.environment.version if self._venv else None
        for attempt in keeping.attempts(python, self._limits, brought):
            if attempt not in tried:
                tried.append(attempt)
                try:
                    return self._carry_through(attempt)
                except NoFitError as error:
                    errors.append(error)
        raise errors[-1]

    def _carry_through(self, attempt: Attempt) -> tuple[Plan, dict[str, str]]:
        """Also gives the version of each framework that came unasked, and so in no build of our choice."""
        plan = self._stack_for(attempt.request, self._venv)
        for finding in (each for each in plan.findings if each.code == "python-unsupported"):
            remedy = "Leave out --python, and name a new folder with --venv: it gets a Python that fits."
            raise NoFitError(finding.code, finding.message, f"{finding.remedy} {remedy}")
        builds = plan.selection.pip_requirements
        kept = {each: pip_requirement_of(each, self._platform) for each in attempt.kept}
        named = {each.framework for each in attempt.asked}
        lines = [
            *self._typed(attempt.asked),
            *(line for each in kept.values() if each.framework in named for line in each.lines),
        ]
        resolution = Resolution(
            self._venv, builds, [*kept.values()], self._projects, lines, self._limits, self._options, self._provider
        )
        resolution.add_undeclared(
            [*builds, *(kept[each] for each in kept if each.is_ours and each.pin.framework in named)]
        )
        if venv := self._venv:
            pins = resolution.pins(self._target_of(venv.python.version))
        else:
            venv, pins = self._new_venv_for(resolution, builds)
            plan = self._stack_for(attempt.request, venv)
        python = self._target_of(venv.python.version)
        changes = resolution.changes(pins, python)
        if sources := [each.source for each in changes if each.source]:
            from gpu_stack.workflows.build_planning import build_needs

            needs, modules = build_needs(changes, plan.selection), [name for each in sources for name in each.modules]
            if needs or modules:
                targets = (Target(needs=needs), *attempt.request.targets)
                plan = self._stack_for(replace(attempt.request, targets=targets), venv, modules)
        chosen = [each.framework for each in (*builds, *kept.values())]
        new = {family_of(each.name): each for each in changes if each.wheel and not is_cpu_package(each.name)}
        given = {need.framework for need in plan.selection.needs}
        brought = {
            name: each.version
            for name, each in new.items()
            if name and name not in (*chosen, *given)
            if not framework_named(name).gpu_optional or (each.source and recipe_of(name))
        }
        pinned = PinnedPackages(venv.python, resolution.all_wheels(pins, python)) if self._pinning else None
        findings = [each for project in self._projects for each in _project_findings(project, resolution, builds)]
        # What the user merely has, and has not named, must not hold up the rest.
        checked = [name for name in chosen if name in new or name in named or not self._request.targets]
        return self._finished(plan, VenvPlan(venv, changes, tuple(checked), pinned=pinned), findings), brought

    def _typed(self, asked: Sequence[PackageRequirement]) -> Iterator[str]:
        """What --for names, and the resolver chooses no build for."""
        for each in asked:
            if is_cpu_requirement(each) and not each.listed:
                yield f"{each.package}[{','.join(each.extras)}]{each.specifier}"
        for path in map(absolute, self._options.for_):
            if path.suffix == ".whl" and path.is_file():
                yield f"{path.name.partition('-')[0]} @ {path.as_uri()}"

    def _stack_for(self, request: Request, venv: Venv | None, modules: Sequence[str] = ()) -> Plan:
        """The last target is the environment's own. `modules` join those that its hook watches already."""
        *others, own = request.targets
        environment = venv.environment if venv else None
        if environment:
            environment = replace(environment, modules=(*hooked_modules(pth_file(environment)), *modules))
        own = replace(own, environment=environment)
        return self._plan_stack(replace(request, targets=(*others, own)))

    def _new_venv_for(self, resolution: Resolution, builds: Sequence[PipRequirement]) -> tuple[Venv, dict[str, str]]:
        allowed = [
            version
            for version in pythons_within(">=3.6")
            if all(version in each.pythons for each in builds)
            and all(version in pythons_within(each.python) for each in self._projects)
        ]
        python = None
        for wanted in (each.preferred_python for each in self._projects if each.preferred_python in allowed):
            with suppress(DownloadError, NoFitError):
                python = python or self._python(wanted, allowed.__contains__)
        python = python or self._python(None, allowed.__contains__)
        try:
            pins = resolution.pins(self._target_of(python.version))
        except NoFitError:
            # The table does not know every build's Pythons, and a project's other packages have their own.
            if not (working := [version for version in allowed if self._resolves(resolution, version)]):
                raise
            python = self._python(None, working.__contains__)
            pins = resolution.pins(self._target_of(python.version))
        return new_venv(self._path, python, self._platform), pins

    def _resolves(self, resolution: Resolution, version: str) -> bool:
        with suppress(NoFitError):
            return bool(resolution.pins(self._target_of(f"{version}.99")))
        return False

    def plan_pinned(self, pinned: PinnedPackages) -> Plan:
        """Exactly a lock file's packages. No index is asked."""
        venv = self._venv or new_venv(self._path, self._pinned_python(pinned.python), self._platform)
        python = self._target_of(venv.python.version)
        if shorten(venv.python.version) != shorten(pinned.python.version):
            message = (
                f"The lock file's packages are for Python {shorten(pinned.python.version)}, not {venv.python.version}."
            )
            raise NoFitError("python-unsupported", message, "Leave out --python, and name a new folder with --venv.")
        for wheel in (each for each in pinned.wheels if rank_of(each.file, python) is None):
            message = f"{wheel.file}, which the lock file pins, cannot be installed on this system."
            raise NoFitError("no-wheel", message, "Write the lock file on a system like this one.")
        wheels = {each.component: each for each in pinned.wheels}
        families = {family_of(name) for name in wheels if not is_cpu_package(name)} - {None}
        installed = {each.name: each for each in venv.distributions}
        leaving = [name for name in installed if family_of(name) in families and name not in wheels]
        differing = {
            name for name, each in wheels.items() if name not in installed or installed[name].version != each.version
        }
        # Builds of one framework share their files.
        touched = {family_of(name) for name in (*leaving, *differing)} - {None}
        coming = [
            self._located(each, python)
            for name, each in wheels.items()
            if name in differing or family_of(name) in touched
        ]
        self._check_fit(pinned.wheels)
        # The lock file's own stack is not judged by builds that are about to go, or that it has brought itself.
        request = replace(self._request, targets=(*self._request.targets, Target()))
        checked = tuple(name for name in framework_names() if name in families)
        planned = VenvPlan(venv, changes_for(installed, coming, leaving), checked, pinned=pinned)
        return self._finished(self._stack_for(request, venv), planned, [])

    def _pinned_python(self, pinned: Interpreter) -> Interpreter:
        version = shorten(pinned.version)
        try:
            options = replace(self._options, offline=True) if pinned.archives else self._options
            return choose_python(version, lambda _: True, self._platform, options, self._provider)
        except DownloadError:
            if not pinned.archives:
                raise
            return pinned

    def _located(self, wheel: Artifact, python: PythonTarget) -> Artifact:
        if wheel.source == MADE_HERE:
            return placeholder_wheel(wheel.component, wheel.version, wheel.location, self._provider)
        mirrors = vendor_mirrors(self._options.vendor_index)
        for framework in (name for name in mirrors if wheel.url and not wheel.path and not self._options.offline):
            if family_of(wheel.component) == framework or wheel.component in from_vendor(framework, ""):
                build = PipRequirement(framework, wheel.component, wheel.version, (), wheel.version.partition("+")[2])
                index = vendor_index(replace(build, index=Index(str(wheel.url))), mirrors, ())
                finder = WheelFinder([*filter(None, [index])], self._provider.mirrors, python, self._provider.session)
                return replace(wheel, url=finder.find(wheel.component, wheel.version).url)
        return wheel

    def _check_fit(self, wheels: Sequence[Artifact]) -> None:
        """A build that brings its own CUDA has no stack whose fit would tell."""
        pins = [
            PackageRequirement(name, each.component, f"=={each.version}", installed=True)
            for each in wheels
            if (name := family_of(each.component)) and "+cu" in each.version
        ]
        if known := tuple(each for each in pins if matches_of(each, self._platform)):
            resolve(self._machine, Request(targets=(Target(known),), force=self._options.force), self._catalog)

    def _finished(self, plan: Plan, planned: VenvPlan, findings: list[Finding]) -> Plan:
        venv, changes = planned.venv, planned.changes
        if changes and not venv.is_new:
            check_changes(venv, changes)
        wheels = [each.wheel for each in changes if each.wheel]
        if any(each.source for each in changes):
            from gpu_stack.workflows.build_planning import build_findings

            findings += build_findings(plan, planned, self._options)
        if unhashed := [each.file for each in wheels if not each.sha256]:
            message = (
                f"The index gives no SHA-256 for {listed(unhashed)}, so only the archive's own checksums are checked."
            )
            findings.append(Finding("no-checksum", "warning", message, "Go ahead if you trust that index."))
        downloads = tuple(filter(self._provider.must_download, (*wheels, *venv.python.archives)))
        return replace(
            plan,
            selection=replace(plan.selection, framework_commands=()),
            findings=(*plan.findings, *findings),
            would_change=plan.would_change or bool(changes) or venv.is_new,
            venv=replace(planned, downloads=downloads),
        )

    def with_python(self, plan: Plan) -> Plan:
        """For a bundle, since the other machine may have none."""
        assert plan.venv
        pinned = plan.venv.pinned
        if pinned is None or pinned.python.archives:
            return plan
        try:
            python = python_to_fetch(shorten(pinned.python.version), self._platform, self._options, self._provider)
        except (DownloadError, NoFitError):
            message = (
                f"The bundle holds no Python, so the other machine needs its own {shorten(pinned.python.version)}."
            )
            finding = Finding("no-python-bundled", "warning", message, "Allow conda in --source, and stay online.")
            return replace(plan, findings=(*plan.findings, finding))
        return replace(plan, venv=replace(plan.venv, pinned=replace(pinned, python=python)))


def _project_findings(project: Project, resolution: Resolution, builds: Sequence[PipRequirement]) -> Iterator[Finding]:
    name = project.path.name
    if project.conda:
        message = f"Only the pip part of {name} is installed. It also takes from conda: {', '.join(project.conda)}."
        yield Finding("conda-packages-left", "warning", message, "Install those with conda, or list them under pip.")
    if project.unindexed:
        from gpu_stack.fetch.session import redact

        message = f"{name} also has {redact(listed(project.unindexed))}, which is no wheel and is left out."
        yield Finding("source-packages-left", "warning", message, "Install that with pip afterwards.")
    if project.otherwise_hashed:
        message = f"{name} has no SHA-256 for {listed(project.otherwise_hashed)}, and other hashes are not compared."
        yield Finding("hashes-not-compared", "warning", message, "Lock it with SHA-256, or trust the index.")
    tool = next((each for each in ("uv", "poetry") if os.path.isfile(project.path.with_name(f"{each}.lock"))), None)
    if not tool or project.kind not in ("pyproject.toml", "uv.lock", "poetry.lock"):
        return
    steps = []
    for old, build in resolution.overruled.items():
        steps.append(f"Require {build.requirement} in place of {old}.")
        if tool == "uv":
            steps.append(f'Under [tool.uv], add exclude-dependencies = ["{old}"].')
    for build in builds:
        index, label = build.index, f"{build.framework}-{build.flavour or 'gpu'}"
        if not index or any(each.url.rstrip("/") == index.url.rstrip("/") for each in project.indexes):
            continue
        packages = from_vendor(build.framework, build.package)
        if tool == "poetry":
            source = f"`poetry source add --priority=explicit {label} {index.url}`"
            steps.append(f'Run {source}, and `poetry add --source {label} "{build.requirement}"`.')
        else:
            flat = ', format = "flat"' * (index.role == "links")
            sources = ", ".join(f'{each} = {{index = "{label}"}}' for each in packages)
            entry = f'{{name = "{label}", url = {json.dumps(index.url)}, explicit = true{flat}}}'
            steps.append(
                f"Require {build.requirement}. Under [tool.uv], add index = [{entry}] and sources = {{{sources}}}."
            )
    if steps:
        command = "uv sync" if tool == "uv" else "poetry install"
        message = f"`{command}` would put other builds back, since the project does not ask for these."
        yield Finding("project-would-undo", "warning", message, f"Change pyproject.toml. {' '.join(steps)}")
