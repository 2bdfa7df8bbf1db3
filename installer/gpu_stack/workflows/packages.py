"""With --venv: has uv choose the other packages, around the builds that were chosen and what the environment has."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from gpu_stack.errors import InputError, NoFitError
from gpu_stack.model.artifacts import Artifact
from gpu_stack.model.options import Options
from gpu_stack.model.packages import Distribution, PackageChange, SourcePackage, Venv
from gpu_stack.model.platform import Platform
from gpu_stack.model.project import Checksum, Index, Project
from gpu_stack.model.request import PipRequirement
from gpu_stack.needs.packages import PLACEHOLDER, is_cuda_package
from gpu_stack.sources.packages import (
    WheelFinder,
    constraint_files,
    is_vendors,
    users_indexes,
    vendor_index,
    vendor_mirrors,
    wheel_at,
)
from gpu_stack.sources.tool_settings import uv_lists
from gpu_stack.sources.uv import Answer, Given, PackageRequest, PythonTarget, resolve_packages
from gpu_stack.tables.frameworks import framework_named
from gpu_stack.tables.wheels import family_of, has_wheels, is_split, package_names, recipe_of, undeclared
from gpu_stack.text import listed
from gpu_stack.workflows.package_changes import Allowed, changes_for, held_to_checksums, placeholder_wheel, preferred
from gpu_stack.workflows.provider import ArtifactProvider


def users_constraints(platform: Platform) -> list[str]:
    """Those of pip's and uv's settings."""
    lines = uv_lists("constraint-dependencies")
    for name in constraint_files():
        from gpu_stack.needs.projects.reading import read_project

        if "://" in name:
            message = "pip's or uv's settings name a constraints file by its address."
            raise InputError("remote-include", message, "Save that file, and name its path in the setting.")
        if project := read_project(Path(os.path.expanduser(name)), platform, installing=True).project:
            lines += [*project.requirements, *project.constraints]
    return lines


class Resolution:
    """One question to uv. `builds` go in anew, and `kept` stay as they are."""

    def __init__(
        self,
        venv: Venv | None,
        builds: Sequence[PipRequirement],
        kept: Sequence[PipRequirement],
        projects: Sequence[Project],
        lines: Sequence[str],
        limits: Sequence[str],
        options: Options,
        provider: ArtifactProvider,
    ) -> None:
        """`lines` and `limits` are further requirements and constraints."""
        self._builds, self._projects, self._options, self._provider = builds, projects, options, provider
        self._chosen = {each.framework: each for each in (*kept, *builds)}
        self._installed = {each.name: each for each in (venv.distributions if venv else ()) if _is_valid(each.version)}
        of_projects = [index for project in projects for index in project.indexes]
        mirrors = vendor_mirrors(options.vendor_index)
        self.vendors = {
            name: index for name, each in self._chosen.items() if (index := vendor_index(each, mirrors, of_projects))
        }
        self._of_projects = [
            index for index in of_projects if not any(is_vendors(index, each) for each in self._chosen.values())
        ]
        self.overruled: dict[str, PipRequirement] = {}
        """The packages that were asked for, and the build that goes in for each."""
        written = [*lines, *(line for project in projects for line in project.requirements)]
        written += [_by_address(wheel) for project in projects for wheel in project.wheels]
        self._asked = [*self._adjusted(written), *(line for each in builds for line in each.lines)]
        self._limits = [*limits, *self._adjusted(line for project in projects for line in project.constraints)]
        self._limits += [f"{each.package}=={each.version}" for each in kept]
        self._files = {_name(line) for line in self._asked if Requirement(line).url}
        self._replaced = self._to_replace()
        self._sources: dict[tuple[str, Version], SourcePackage] = {}
        """The releases that would have to be built."""

    def add_undeclared(self, builds: Iterable[PipRequirement]) -> None:
        """A version that the user has pinned stands."""
        pinned = {_name(line) for line in (*self._asked, *self._limits) if "==" in line.partition(";")[0]}
        for build in builds:
            version = Version(build.version.replace("*", "999")).base_version
            self._asked += undeclared(build.framework, version, "requires")
            self._limits += [
                each for each in undeclared(build.framework, version, "limits") if _name(each) not in pinned
            ]

    def _adjusted(self, lines: Iterable[str]) -> Iterator[str]:
        """Without what speaks of another build than ours."""
        from_vendors = {name for index in self.vendors.values() for name in index.packages}
        for requirement in map(_parsed, lines):
            name = canonicalize_name(requirement.name)
            build, wheel = self._chosen.get(family_of(name) or ""), requirement.url and wheel_at(requirement.url)
            if wheel and name in self._installed and Version(self._installed[name].version) == Version(wheel.version):
                requirement.url, requirement.specifier = None, SpecifierSet(f"=={wheel.version}")
            elif build and name != build.package and not is_split(build.framework):
                self.overruled[name] = build
                continue
            elif is_cuda_package(name) and any(map(_has_own_cuda, self._chosen.values())):
                continue  # Each flavour pins its own.
            elif build or name in from_vendors:
                is_exact = any(each.operator in ("==", "===") for each in requirement.specifier)
                release = ",".join(str(each).partition("+")[0].replace("===", "==") for each in requirement.specifier)
                is_ours = bool(build and name == build.package)
                requirement.specifier = SpecifierSet("" if is_ours and is_exact else release)
                requirement.url = None if build in self._builds else requirement.url
            yield str(requirement)

    def _to_replace(self) -> set[str]:
        frameworks = {each.framework for each in self._builds} | {family_of(name) for name in self._files} - {None}
        names = {name for each in frameworks if each in self.vendors for name in self.vendors[each].packages}
        return {name for name in self._installed if family_of(name) in frameworks or name in (*names, *self._files)}

    @cached_property
    def _leaving(self) -> set[str]:
        """They go unless something asks for them. Two flavours' CUDA packages would share their files."""
        leaving = {name for name in self._replaced if family_of(name)}
        waiting = list(leaving)
        while waiting:
            required = {canonicalize_name(each.name) for each in _requirements_of(self._installed[waiting.pop()])}
            fresh = {name for name in required.intersection(self._installed) if is_cuda_package(name)} - leaving
            leaving |= fresh
            waiting += fresh
        return leaving

    @cached_property
    def _placeholders(self) -> dict[str, PipRequirement]:
        """Where a package requires another build by name, an empty package of that name leads to ours."""
        whole = (each for each in self._chosen.values() if not is_split(each.framework))
        return {name: build for build in whole for name in sorted(package_names(build.framework) - {build.package})}

    def _request(self, *, whole: bool = False) -> PackageRequest:
        """With `whole`, for a machine that has nothing yet."""
        staying = {} if whole else {name: each for name, each in self._installed.items() if name not in self._replaced}
        asked = {_name(line) for line in self._asked}
        given = [self._given(each, is_asked=name in asked) for name, each in staying.items()]
        empty = [
            Given(name, _placeholder_version(build.version.replace("*", "999")))
            for name, build in self._placeholders.items()
        ]
        # An editable install is the user's own code, whatever an index has under its name.
        fixed = [each for each in staying.values() if (each.metadata / "direct_url.json").exists()]
        fixed = [each for each in fixed if b'"editable"' in (each.metadata / "direct_url.json").read_bytes()]
        others = sorted(self._installed.keys() - self._leaving - self._placeholders.keys())
        others = [each.package for each in self._chosen.values()] if whole else others
        return PackageRequest(
            tuple(dict.fromkeys((*self._asked, *others))),
            (*self._limits, *(f"{each.name}=={each.version}" for each in empty), *map(_pin, fixed)),
            given=(*(each for each in given if each.name not in self._placeholders), *empty),
            preferred={name: each.version for name, each in staying.items()},
        )

    def _given(self, distribution: Distribution, *, is_asked: bool) -> Given:
        """What is broken already, in a package that nobody has named, is not ours to mend."""

        def holds(requirement: Requirement) -> bool:
            there = self._installed.get(canonicalize_name(requirement.name))
            return there is not None and requirement.specifier.contains(there.version, prereleases=True)

        requires = []
        for each in _requirements_of(distribution):
            if is_asked or holds(each) or "extra" in str(each.marker):
                each.url = None if holds(each) else each.url
                requires.append(str(each))
        return Given(distribution.name, distribution.version, requires)

    @cached_property
    def _indexes(self) -> tuple[Index, ...]:
        return (*users_indexes(self._provider.mirrors, self._of_projects), *self.vendors.values())

    def pins(self, python: PythonTarget) -> dict[str, str]:
        request = self._request()
        if not self._builds and not self._files:
            # Where everything is there already, no index is asked.
            with suppress(NoFitError):
                return self._solved(request, python)
        return self._with_vendors(request, python)

    def all_wheels(self, pins: Mapping[str, str], python: PythonTarget) -> tuple[Artifact, ...]:
        """For a lock file: those of the packages that are installed already too."""
        request = replace(self._request(whole=True), preferred={k: pin for k, pin in pins.items() if "://" not in pin})
        whole = self._with_vendors(request, python)
        if built := [f"{name} {pin}" for name, pin in whole.items() if self._source(name, pin)]:
            raise InputError(
                "source-not-pinned",
                f"A lock file or bundle holds only wheels, and {listed(built)} would be built from source.",
                "Make the wheel with `pip wheel`, name its folder in PIP_FIND_LINKS or its file in --for, and run "
                "this again. Or leave out --venv, to pin the stack alone.",
            )
        return tuple(self._wheels(whole, whole, python))

    def _with_vendors(self, request: PackageRequest, python: PythonTarget) -> dict[str, str]:
        """uv binds only a direct requirement to an index, so one that another package brings takes a second turn."""
        there = {each.name for each in request.given}
        bound = (replace(index, packages=tuple(sorted({*index.packages} - there))) for index in self._indexes)
        indexes = tuple(
            each for each, old in zip(bound, self._indexes, strict=True) if each.packages or not old.packages
        )
        pins = self._solved(request := replace(request, indexes=indexes), python)
        named = {name for index in indexes for name in index.packages}
        if brought := sorted(named.intersection(pins) - {*map(_name, request.requirements)}):
            return self._solved(replace(request, requirements=(*request.requirements, *brought)), python)
        return pins

    def _solved(self, request: PackageRequest, python: PythonTarget) -> dict[str, str]:
        # Nothing tells beforehand whether a wheel on an index was built with CUDA.
        forced = {each.package for each in self._builds if "+" not in each.version} - self._files
        request = replace(request, from_source=tuple(name for name in forced if recipe_of(name).get("cpu_by_default")))
        first = self._ask(request, python)
        answer = self._with_sources(request, first, python) if request.indexes else first
        if answer.failure and (first.failure or request.from_source):
            raise answer.failure
        pins = first.pins if answer.failure else answer.pins
        for name in pins.keys() & self._placeholders.keys():
            self.overruled[name] = build = self._placeholders[name]
            pins[name] = _placeholder_version(pins[build.package])
        return pins

    def _ask(self, request: PackageRequest, python: PythonTarget) -> Answer:
        return resolve_packages(request, python, self._provider.uv_cache, offline=self._provider.is_offline)

    def _with_sources(self, request: PackageRequest, answer: Answer, python: PythonTarget) -> Answer:
        """Asks again for as long as uv meets a package with no wheel, or picks a release that we have not read."""
        while True:
            more = [
                name
                for name, ranges in answer.lacking.items()
                if name not in request.from_source and has_wheels(family_of(name) or name)
                if recipe_of(name) or self._finder(python).has_only_source(name, ranges)
            ]
            picked = {(name, answer.pins[name]) for name in request.from_source if name in answer.pins}
            unread = sorted(picked - {each[:2] for each in request.described})
            if not (more or unread):
                return answer
            read = (Given(name, pin, self._read_source(name, pin, python).requires) for name, pin in unread)
            request = replace(request, from_source=(*request.from_source, *more), described=(*request.described, *read))
            answer = self._ask(request, python)

    def _read_source(self, name: str, pin: str, python: PythonTarget) -> SourcePackage:
        from gpu_stack.venvs.sdists import read_source

        if not (source := self._source(name, pin)):
            archive = self._finder(python).source_of(name, pin)
            archive = held_to_checksums(archive, self._allowed(name, pin), self._provider)
            if self._provider.must_download(archive):
                self._provider.progress.step(f"Fetching {archive.file}, to read what it requires")
            source = read_source(archive, self._provider.fetch(archive))
            source = self._sources[name, Version(pin)] = replace(source, indexes=self._indexes)
        return source

    def _source(self, name: str, pin: str) -> SourcePackage | None:
        return self._sources.get((name, Version(pin))) if _is_valid(pin) else None

    def changes(self, pins: Mapping[str, str], python: PythonTarget) -> tuple[PackageChange, ...]:
        def is_there(name: str) -> bool:
            there = None if name in self._replaced else self._installed.get(name)
            return there is not None and "://" not in pins[name] and Version(there.version) == Version(pins[name])

        wheels = self._wheels([name for name in pins if not is_there(name)], pins, python)
        changes = changes_for(self._installed, wheels, self._leaving - pins.keys())
        return tuple(replace(each, source=self._source(each.name, pins.get(each.name, ""))) for each in changes)

    def _finder(self, python: PythonTarget) -> WheelFinder:
        cached = self._provider.cache.entries() if self._provider.is_offline else None
        return WheelFinder(self._indexes, self._provider.mirrors, python, self._provider.session, cached)

    def _wheels(self, names: Collection[str], pins: Mapping[str, str], python: PythonTarget) -> list[Artifact]:
        if not names:
            return []
        from gpu_stack.fetch.retries import in_parallel

        finder = self._finder(python)

        def wheel_of(name: str) -> Artifact:
            if name in self._placeholders:
                return placeholder_wheel(name, pins[name], self._placeholders[name].package, self._provider)
            if source := self._source(name, pins[name]):
                return source.archive
            allowed = self._allowed(name, pins[name])
            return held_to_checksums(finder.find(name, pins[name], preferred(allowed)), allowed, self._provider)

        return in_parallel(wheel_of, names)

    def _allowed(self, name: str, pin: str) -> list[Allowed]:
        return [
            Allowed(project.path, checksums)
            for project in self._projects
            if (checksums := [each for each in project.checksums if each.name == name and self._applies(each, pin)])
        ]

    def _applies(self, checksum: Checksum, pin: str) -> bool:
        """Those of another version are of other files: we overruled it, or the project's pin is not for this run."""
        if not (_is_valid(checksum.version) and _is_valid(pin)):
            return True
        name, locked, chosen = checksum.name, Version(checksum.version), Version(pin)
        is_ours = family_of(name) in self._chosen or any(name in each.packages for each in self.vendors.values())
        is_ours |= is_cuda_package(name) and any(map(_has_own_cuda, self._chosen.values()))
        return locked == chosen if is_ours else Version(locked.public) == Version(chosen.public)


def _has_own_cuda(build: PipRequirement) -> bool:
    return build.flavour.startswith("cu") and build.flavour not in framework_named(build.framework).feeds.values()


def _placeholder_version(version: str) -> str:
    return Version(version).base_version + PLACEHOLDER


def _by_address(wheel: Path) -> str:
    return f"{wheel.name.partition('-')[0]} @ {Path(os.path.abspath(wheel)).as_uri()}"


def _parsed(line: str) -> Requirement:
    try:
        return Requirement(line)
    except InvalidRequirement:
        from gpu_stack.fetch.session import redact

        message = f"{redact(line)!r} is not a requirement that pip would read."
        raise InputError("bad-requirement", message, "Write it like numpy==1.26.4.") from None


def _name(line: str) -> str:
    return canonicalize_name(_parsed(line).name)


def _pin(distribution: Distribution) -> str:
    return f"{distribution.name}=={distribution.version}"


def _is_valid(version: str) -> bool:
    with suppress(InvalidVersion):
        return bool(Version(version))
    return False


def _requirements_of(distribution: Distribution) -> Iterator[Requirement]:
    from importlib.metadata import PathDistribution

    lines: list[str] = []
    with suppress(OSError, ValueError):
        lines = PathDistribution(distribution.metadata).requires or []
    for line in lines:
        with suppress(InvalidRequirement):
            yield Requirement(line)
