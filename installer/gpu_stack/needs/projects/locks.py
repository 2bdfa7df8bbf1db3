"""Reads uv.lock, poetry.lock and pylock.toml, which hold the packages of every platform and extra at once."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from gpu_stack.errors import InputError
from gpu_stack.model.findings import Finding
from gpu_stack.model.versions import satisfies
from gpu_stack.needs.projects.draft import Draft, Pythons, Table, name_of, pythons_within
from gpu_stack.needs.projects.pyproject import (
    default_groups,
    parse_toml,
    place_of,
    poetry_entries,
    poetry_specifier,
    read_pyproject,
)
from gpu_stack.text import listed, read_text

_Node = tuple[int, str]
"""A package's place in the lock, and one of its extras or none."""
_Edges = Iterator[tuple[_Node, Pythons]]


@dataclass(frozen=True)
class _Pin:
    name: str
    version: str
    pythons: Pythons
    index: str = ""
    place: str = ""
    extras: Sequence[str] = ()
    only_wheels: Sequence[str] = ()
    """Their names or addresses, when it has no source to build from."""


def read_uv_lock(draft: Draft, document: Table) -> None:
    _check_format(draft, document.get("version"), "1", "version")
    draft.require_python(draft.get(document, "requires-python", str))
    _check_platform(draft, draft.each(document, "supported-markers", str), "supported-markers")
    packages = draft.each(document, "package", dict)
    places = _places(draft, packages)
    sources = [draft.get(package, "source", dict) for package in packages]
    members = [at for name in draft.each(document, "manifest.members", str) for at in places[name]]
    roots = [at for at, source in enumerate(sources) if place_of(source) == "."] or members
    draft.optional |= {packages[at]["name"] for at in members if at not in roots}
    roots += [at for at in members if packages[at]["name"] in draft.chosen]
    beside = _pyproject_beside(draft)
    defaults = default_groups(*beside) if beside else {"dev"}
    # A script's lock, or that of a workspace with no project of its own, has these in its manifest.
    starts = [{"name": each.get("name")} | each for each in draft.each(document, "manifest.requirements", dict)]
    tables = [(draft.get(document, "manifest.dependency-groups", dict), "group", "")]
    for package in (packages[at] for at in roots):
        tables.append((draft.get(package, "optional-dependencies", dict), "extra", package["name"]))
        tables.append((draft.get(package, "dev-dependencies", dict), "group", package["name"]))
    active = {f"project-{len(name)}-{name}" for name in (packages[at]["name"] for at in roots)}
    for table, kind, owner in tables:
        taken = draft.chosen | (defaults if kind == "group" else set())
        draft.optional |= table.keys() - (defaults if kind == "group" else set())
        for name in sorted(table.keys() & taken):
            active.add(f"{kind}-{len(owner)}-{owner}-{name}")  # uv's name for one side of a conflict.
            starts += [draft.checked(each, dict, name) for each in draft.checked(table[name], list, name)]

    def follow(edges: Iterable[Table]) -> _Edges:
        for edge in edges:
            name = draft.get(edge, "name", str)
            if not places[name]:
                raise draft.error(name, f"It requires {name!r}, but does not lock it.")
            pythons = draft.where(draft.get(edge, "marker", str), frozenset(active))
            for at in places[name]:
                if all(edge[key] == packages[at].get(key) for key in ("version", "source") if key in edge):
                    extras = (*draft.each(edge, "extra", str), *draft.each(edge, "extras", str))
                    yield from (((at, extra), pythons) for extra in ("", *extras))

    def edges_of(node: _Node) -> _Edges:
        at, extra = node
        table = draft.get(packages[at], "optional-dependencies", dict) if extra else packages[at]
        return follow(draft.each(table, extra or "dependencies", dict))

    reached = _reach([*(((at, ""), draft.pythons) for at in roots), *follow(starts)], edges_of)
    extras: dict[int, list[str]] = defaultdict(list)
    for at, extra in reached:
        extras[at] += [extra] if extra else []
    _accept_uv_files(draft, (packages[at] for at in extras))
    _add_pins(
        draft,
        (
            _Pin(
                package["name"],
                draft.get(package, "version", str),
                reached[at, ""],
                draft.get(sources[at], "registry", str),
                place_of(sources[at]),
                sorted(extras[at]),
                [] if "sdist" in package else [str(each.get("url")) for each in draft.each(package, "wheels", dict)],
            )
            for at, package in enumerate(packages)
            if (at, "") in reached and "virtual" not in sources[at]
        ),
    )


def _accept_uv_files(draft: Draft, packages: Iterable[Table]) -> None:
    for package in packages:
        for each in (*draft.each(package, "wheels", dict), draft.get(package, "sdist", dict)):
            place = str(each.get("filename") or each.get("url") or each.get("path"))
            draft.accept(package["name"], draft.get(package, "version", str), draft.get(each, "hash", str), place)


def read_poetry_lock(draft: Draft, document: Table) -> None:
    _check_format(draft, draft.get(document, "metadata.lock-version", str) or "1", "12", "lock-version")
    python = draft.get(document, "metadata.python-versions", str)
    draft.require_python(poetry_specifier(draft, python), python)
    packages = draft.each(document, "package", dict)
    places = _places(draft, packages)
    beside = _pyproject_beside(draft)
    draft.optional |= set(map(canonicalize_name, draft.get(document, "extras", dict)))
    if all("groups" in package for package in packages):
        groups = {name_of(name) for package in packages for name in draft.each(package, "groups", str)}
        defaults = {"main", *default_groups(*beside)} if beside else groups
        draft.optional |= groups - defaults
        reached = {(at, ""): _by_markers(draft, each, defaults | draft.chosen) for at, each in enumerate(packages)}
    else:
        reached = _by_dependencies(draft, document, places, beside)
    pins = []
    for at, package in enumerate(packages):
        source, version = draft.get(package, "source", dict), draft.get(package, "version", str)
        kind, url = source.get("type"), draft.get(source, "url", str)
        index, place = (url, "") if kind == "legacy" else ("", f"git+{url}" if kind == "git" else url)
        # Before format 2 the files have a table of their own.
        apart = {"files": draft.get(document, "metadata.files", dict).get(package["name"], [])}
        for each in draft.each(apart | package, "files", dict):
            draft.accept(package["name"], version, draft.get(each, "hash", str), draft.get(each, "file", str))
        pins.append(_Pin(canonicalize_name(package["name"]), version, reached.get((at, ""), frozenset()), index, place))
    _add_pins(draft, pins)


def _by_markers(draft: Draft, package: Table, groups: set[str]) -> Pythons:
    """From format 2.1 each package says when it is installed, with one marker or one for each group."""
    markers = package.get("markers", "")
    own = (name for name in package["groups"] if name_of(name) in groups)
    written = (markers.get(name, "") if isinstance(markers, dict) else markers for name in own)
    return frozenset().union(*(draft.where(draft.checked(each, str, "markers")) for each in written))


def _by_dependencies(
    draft: Draft, document: Table, places: dict[str, list[int]], beside: tuple[Draft, Table] | None
) -> dict[_Node, Pythons]:
    """An older lock has markers only on dependencies, and the project's own are in its pyproject.toml."""
    packages = document["package"]

    def to(name: str, specifier: str, pythons: Pythons, index: str = "") -> _Edges:
        found = [at for at in places[canonicalize_name(name)] if draft.chosen or not packages[at].get("optional")]
        if len(found) > 1:
            found = [at for at in found if satisfies(str(packages[at].get("version")), specifier)]
            found = [at for at in found if draft.get(packages[at], "source.url", str) == index] or found
        return (((at, ""), pythons) for at in found)

    def edges_of(node: _Node) -> _Edges:
        for name, value in draft.get(packages[node[0]], "dependencies", dict).items():
            for entry in poetry_entries(draft, name, value):
                # Only the extras that are in use have their dependencies listed.
                marker = draft.get(entry, "markers", str)
                pythons = draft.where(marker, frozenset(map(name_of, re.findall(r'extra == "([^"]*)"', marker))))
                is_forked = len(places[canonicalize_name(name)]) > 1
                yield from to(
                    name, poetry_specifier(draft, draft.get(entry, "version", str)) if is_forked else "", pythons
                )

    starts: list[tuple[_Node, Pythons]] = []
    if beside:
        read_pyproject(*beside)
        project = beside[0]
        draft.optional |= project.optional
        bound = {name: index.url.rstrip("/") for index in project.indexes for name in index.packages}
        for text in (*project.requirements, *project.unindexed, *(path.name.split("-")[0] for path in project.wheels)):
            head, _, marker = text.partition(" ; ")
            specifier = "" if "@" in head else re.sub(r"^[\w.-]+(?:\[.*])?", "", head)
            starts += to(name_of(head), specifier, draft.where(marker), bound.get(name_of(head), ""))
    else:
        extras = draft.get(document, "extras", dict)
        opted = {
            name_of(each) for name in extras if name_of(name) in draft.chosen for each in draft.each(extras, name, str)
        }
        required = {name_of(name) for package in packages for name in draft.get(package, "dependencies", dict)}
        tops = (at for name, found in places.items() for at in found if name not in required or name in opted)
        tops = (at for at in tops if not packages[at].get("optional") or name_of(packages[at]["name"]) in opted)
        starts += (((at, ""), draft.pythons) for at in tops)
    return _reach(starts, edges_of)


def read_pylock(draft: Draft, document: Table) -> None:
    from packaging.pylock import Pylock, PylockValidationError

    try:
        lock = Pylock.from_dict(document)
    except PylockValidationError as error:
        at = re.match(r"packages\[([0-9]+)]", error.context or "")
        package = document["packages"][int(at[1])] if at else {}
        name = package.get("name") if isinstance(package, dict) else None
        raise draft.error(f'name = "{name}"' if name else error.context or "", f"{error}.") from None
    draft.require_python(str(lock.requires_python or ""))
    _check_platform(draft, list(map(str, lock.environments or ())), "environments")
    defaults = frozenset(map(name_of, lock.default_groups or ()))
    draft.optional |= {*(lock.extras or ()), *map(name_of, lock.dependency_groups or ())} - defaults
    pins = []
    for each in lock.packages:
        pythons = draft.where(str(each.marker or ""), draft.chosen | defaults)
        pythons &= frozenset(pythons_within(str(each.requires_python or "")))
        direct = each.vcs or each.directory or each.archive
        place = (
            f"{f'{each.vcs.type}+' if each.vcs else ''}{getattr(direct, 'url', None) or direct.path}" if direct else ""
        )
        for file in filter(None, (*(each.wheels or ()), each.sdist, each.archive)):
            where = getattr(file, "name", None) or file.url or file.path
            for algorithm, digest in file.hashes.items():
                draft.accept(each.name, str(each.version or ""), f"{algorithm}:{digest}", str(where))
        wheels = [] if each.sdist else [wheel.filename for wheel in each.wheels or ()]
        pins.append(
            _Pin(each.name, str(each.version or ""), pythons, each.index or _home_of(each.wheels), place, (), wheels)
        )
    _add_pins(draft, pins)


def _home_of(wheels: Sequence[object] | None) -> str:
    """pip records no index. A wheel with a local version lies in its maker's, whose address leads its own."""
    found = (
        re.fullmatch(r"(https?://.*)/[^/]*\+[^/]*", unquote(getattr(wheels[0], "url", "") or "")) if wheels else None
    )
    return found[1] if found else ""


def _places(draft: Draft, packages: Sequence[Table]) -> dict[str, list[int]]:
    places: dict[str, list[int]] = defaultdict(list)
    for at, package in enumerate(packages):
        places[canonicalize_name(draft.checked(package.get("name"), str, "name"))].append(at)
    return places


def _pyproject_beside(draft: Draft) -> tuple[Draft, Table] | None:
    path = draft.path.with_name("pyproject.toml")
    if not os.path.isfile(path):
        return None
    text = read_text(path, "project file")
    return Draft(path, text, draft.platform, draft.given_python, draft.chosen), parse_toml(path, text)


def _check_format(draft: Draft, version: object, majors: str, key: str) -> None:
    if str(version).partition(".")[0] not in list(majors):
        remedy = "Upgrade install-gpu-stack, or export the lock as a requirements file."
        raise draft.error(key, f"Its format {version} is not one that this release reads.", remedy)


def _check_platform(draft: Draft, markers: Sequence[str], key: str) -> None:
    if markers and not any(map(draft.where, markers)):
        python = f" with Python {draft.given_python}" if draft.given_python else ""
        remedy = "Name the system that it is for with --platform, or lock the project for this one."
        raise draft.error(key, f"It locks nothing for {draft.platform.name}{python}.", remedy)


def _reach(starts: Iterable[tuple[_Node, Pythons]], edges_of: Callable[[_Node], _Edges]) -> dict[_Node, Pythons]:
    """The Pythons on which each package is required."""
    reached: dict[_Node, Pythons] = {}
    waiting = list(starts)
    while waiting:
        node, pythons = waiting.pop()
        if fresh := pythons - reached.get(node, frozenset()):
            reached[node] = reached.get(node, frozenset()) | fresh
            waiting += ((other, fresh & where) for other, where in edges_of(node))
    return reached


def _add_pins(draft: Draft, pins: Iterable[_Pin]) -> None:
    tag = "win_amd64" if draft.platform.is_windows else f"linux.*{draft.platform.arch}"
    fits = re.compile(rf"(?:-any|{tag}[\w.]*)\.whl|^None$")
    seen: dict[str, _Pin] = {}
    bound, foreign = defaultdict(list), []
    for pin in (pin for pin in pins if pin.pythons):
        if (other := seen.get(pin.name)) and other.pythons & pin.pythons:
            problem = f"It locks {pin.name} {other.version} and {pin.version}, and nothing here chooses between them."
            remedy = "Name extras that do not conflict, and keep a poetry.lock beside its pyproject.toml."
            raise InputError("conflicting-pins", draft.error(f'version = "{pin.version}"', problem).message, remedy)
        seen[pin.name] = replace(pin, pythons=pin.pythons | other.pythons) if other else pin
        name = pin.name + (f"[{','.join(pin.extras)}]" if pin.extras else "")
        draft.add(
            f"{name} @ {pin.place}" if pin.place else f"{name}=={pin.version}" if pin.version else name, pin.pythons
        )
        if draft.likely_python in pin.pythons:
            if pin.index and not _is_default_index(pin.index):
                bound[pin.index].append(pin.name)
            if pin.only_wheels and not any(map(fits.search, pin.only_wheels)):
                foreign.append(pin.name)
    for url, names in bound.items():
        draft.take_from(url, names)
    if foreign:
        message = f"{draft.path} locks no wheel of {listed(foreign[:3])} for {draft.platform.name}."
        remedy = "Name the system that it is for with --platform, or lock the project for this one."
        draft.findings.append(Finding("other-platform", "warning", message, remedy))


def _is_default_index(address: str) -> bool:
    """That one is left unnamed, so that the user's mirror of it serves."""
    from pypi_simple import PYPI_SIMPLE_ENDPOINT

    return address.rstrip("/") == PYPI_SIMPLE_ENDPOINT.rstrip("/")
