"""Gathers a Project while its file is read, and decides markers for the target."""

import os
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from gpu_stack.errors import InputError
from gpu_stack.model.findings import Finding
from gpu_stack.model.platform import Platform
from gpu_stack.model.project import Checksum, Index, Kind, Project
from gpu_stack.model.versions import version_key

Table = Mapping[str, Any]
Pythons = frozenset[str]
_T = TypeVar("_T")

PYTHONS = ("2.7", *(f"3.{minor}" for minor in range(4, 20)))
WHEEL = re.compile(r"(?:[^\s@/\\]+\s*@\s*)?((?:.*[/\\])?([^-/\\]+)-([^-/\\]+)-[^/\\]*\.whl)(?:[#?].*)?")
_WINDOWS = {"os_name": "nt", "sys_platform": "win32", "platform_system": "Windows", "platform_machine": "AMD64"}
_LINUX = {"os_name": "posix", "sys_platform": "linux", "platform_system": "Linux"}
_CPYTHON = {"implementation_name": "cpython", "platform_python_implementation": "CPython"}
_EXTRA = re.compile(r"""\bextra\s*([=!])=\s*['"]([^'"]*)['"]""")
_SHAPES: dict[type, str] = {dict: "a table", list: "a list", str: "text"}


@cache
def pythons_where(marker: str, platform: Platform, chosen: frozenset[str] = frozenset()) -> Pythons:
    """Those for which a marker holds on this platform. Raises ValueError or KeyError for a bad one."""
    if not marker.strip():
        return frozenset(PYTHONS)

    # To uv and Poetry, `extra` is all the chosen ones at once.
    def decided(found: re.Match[str]) -> str:
        return "os_name != ''" if (canonicalize_name(found[2]) in chosen) == (found[1] == "=") else "os_name == ''"

    parsed = Marker(_EXTRA.sub(decided, marker.strip()))
    facts: dict[str, Any] = (
        {"platform_machine": platform.arch} | _CPYTHON | (_WINDOWS if platform.is_windows else _LINUX)
    )
    facts |= {"extra": "", "extras": chosen, "dependency_groups": chosen}
    return frozenset(
        python
        for python in PYTHONS
        if parsed.evaluate(facts | {"python_version": python, "python_full_version": f"{python}.99"}, "lock_file")
    )


@cache
def pythons_within(specifier: str) -> tuple[str, ...]:
    """Oldest first. One counts if any of its patch releases does."""
    allowed = SpecifierSet(specifier)
    return tuple(python for python in PYTHONS if any(f"{python}.{patch}" in allowed for patch in range(30)))


def name_of(requirement: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", requirement.strip(), maxsplit=1)[0])


@dataclass
class Draft:
    path: Path
    text: str
    platform: Platform
    given_python: str | None = None
    chosen: frozenset[str] = frozenset()
    """The extras and groups to take besides the default ones."""
    installing: bool = False
    python: str = ""
    preferred_python: str | None = None
    requirements: list[str] = field(default_factory=list)
    wheels: list[Path] = field(default_factory=list)
    unindexed: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    indexes: list[Index] = field(default_factory=list)
    conda: list[str] = field(default_factory=list)
    checksums: list[Checksum] = field(default_factory=list)
    hashed: set[str] = field(default_factory=set)
    """The packages that have a hash of any algorithm."""
    optional: set[str] = field(default_factory=set)
    """The extras and groups that can be chosen."""
    findings: list[Finding] = field(default_factory=list)
    files: set[str] = field(default_factory=set)

    def project(self, kind: Kind) -> Project:
        lists = (self.requirements, self.wheels, self.unindexed, self.constraints, self.indexes, self.conda)
        distinct: list[Any] = [tuple(dict.fromkeys(each)) for each in lists]
        is_complete = kind not in ("requirements", "environment.yml", "pyproject.toml")
        rest: list[Any] = [self.python, self.preferred_python, is_complete, tuple(self.checksums)]
        rest.append(tuple(sorted(self.hashed - {each.name for each in self.checksums})))
        return Project(self.path, kind, *distinct, *rest)

    @property
    def pythons(self) -> Pythons:
        return frozenset([self.given_python] if self.given_python else pythons_within(self.python))

    @property
    def known_python(self) -> str | None:
        allowed = pythons_within(self.python)
        preferred = self.preferred_python if self.preferred_python in allowed else None
        return self.given_python or preferred or (allowed[0] if len(allowed) == 1 else None)

    @property
    def likely_python(self) -> str:
        """Failing a known one, the allowed one that is nearest to our own."""
        return self.known_python or min(
            pythons_within(self.python), key=lambda each: abs(version_key(each)[1] - sys.version_info.minor)
        )

    def require_python(self, specifier: str, written: str = "") -> None:
        try:
            is_possible = bool(pythons_within(specifier))
        except InvalidSpecifier:
            is_possible = False
        if not is_possible:
            raise self.error(written or specifier, f"{written or specifier!r} allows no Python that we know.")
        self.python = specifier

    def where(self, marker: str, chosen: frozenset[str] | None = None) -> Pythons:
        try:
            return self.pythons & pythons_where(marker, self.platform, self.chosen if chosen is None else chosen)
        except (KeyError, ValueError):
            raise self.error(marker.strip(), f"The marker {marker.strip()!r} cannot be read.") from None

    def parsed(self, requirement: object) -> Requirement:
        try:
            return Requirement(requirement if isinstance(requirement, str) else "")
        except InvalidRequirement:
            raise self.error(str(requirement), f"{requirement!r} is not a requirement.") from None

    def add(self, requirement: str, pythons: Pythons, folder: Path | None = None) -> None:
        """`requirement` has no marker. It gets one for the Python when only some of them take it."""
        if not pythons:
            return
        name, at, place = requirement.partition("@")
        wheel = WHEEL.fullmatch(unquote(requirement))
        is_remote = bool(wheel and re.match("https?://", wheel[1]))
        if (wheel and not is_remote) or (at and not wheel):
            written = re.sub(r"^file://(?:/(?=\w:))?", "", wheel[1]) if wheel else ""
            local = (folder or self.path.parent) / written
            if self.likely_python in pythons and os.path.isfile(local):
                self.wheels.append(local)
            elif self.likely_python in pythons:
                self.unindexed.append(requirement)
            return
        if wheel and "://" in name:
            requirement = f"{wheel[2]} @ {name}{at}{place}"
        self.requirements.append(self.marked(requirement, pythons))

    def marked(self, requirement: str, pythons: Pythons) -> str:
        if pythons >= self.pythons:
            return requirement
        first, last = (pick(map(PYTHONS.index, pythons)) for pick in (min, max))
        terms = [f'python_version != "{each}"' for each in PYTHONS[first:last] if each not in pythons]
        if not self.pythons.isdisjoint(PYTHONS[:first]):
            terms.append(f'python_version >= "{PYTHONS[first]}"')
        if not self.pythons.isdisjoint(PYTHONS[last + 1 :]):
            terms.append(f'python_version <= "{PYTHONS[last]}"')
        return f"{requirement} ; {' and '.join(terms)}"

    def accept(self, name: str, version: str, written: str, place: str = "") -> None:
        """`written` is as in sha256:ab12. `place` ends in the file's name."""
        algorithm, _, digest = written.lower().partition(":")
        if digest:
            self.hashed.add(canonicalize_name(name))
        if algorithm == "sha256":
            file = unquote(re.split(r"[/\\]", re.split("[#?]", place)[0])[-1])
            self.checksums.append(Checksum(canonicalize_name(name), version, digest, file))

    def take_from(self, url: str, names: Iterable[str]) -> None:
        """Binds packages to an index."""
        earlier = [each for each in self.indexes if each.url == url and each.packages]
        packages = dict.fromkeys([*(name for each in earlier for name in each.packages), *names])
        self.indexes = [*(each for each in self.indexes if each not in earlier), Index(url, "extra", tuple(packages))]

    def get(self, table: Table, key: str, shape: type[_T]) -> _T:
        """An absent one is empty. A dotted key leads through tables."""
        *outer, last = key.split(".")
        for part in outer:
            table = self.get(table, part, dict)
        return self.checked(table.get(last, shape()), shape, last)

    def each(self, table: Table, key: str, shape: type[_T]) -> list[_T]:
        name = key.rpartition(".")[2]
        return [self.checked(item, shape, name, "Each item of ") for item in self.get(table, key, list)]

    def checked(self, value: object, shape: type[_T], key: str, lead: str = "") -> _T:
        if not isinstance(value, shape):
            raise self.error(key, f"{lead}`{key}` has to be {_SHAPES[shape]}.")
        return value

    def error(self, written: str, problem: str, remedy: str = "") -> InputError:
        """Parsers of TOML and YAML keep no positions, so the line is the first one that holds this text."""
        word = re.compile(rf"(?<![\w-]){re.escape(written)}(?![\w-])")
        lines = enumerate(self.text.split("\n"), 1)
        found = (n for n, line in lines if written in line and word.search(line) and not line.lstrip().startswith("#"))
        return error_at(self.path, next(found, None) if written else None, problem, remedy)


def error_at(path: Path, line: int | None, problem: str, remedy: str = "") -> InputError:
    place = f"{path}, line {line}" if line else str(path)
    remedy = remedy or "Correct that, or have the tool that wrote the file write it again."
    return InputError("bad-project-file", f"{place}: {problem}", remedy)
