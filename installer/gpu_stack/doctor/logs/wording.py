"""Fills in a rule's sentences.

`{name}` is a fact, or a sentence group of common.json. A sentence that names an unknown fact is left out, and so is one
that starts with a `[condition]` that does not hold. A condition is tests joined by ` & `: `name`, `!name`, `a<b` and
`a>b` on versions, or `name~regular expression`.
"""

import re
from collections.abc import Callable, Sequence

from gpu_stack.doctor.logs.rules import common
from gpu_stack.model.versions import floor_specifier, major, shorten, version_key

Lookup = Callable[[str], str | None]

FIELD = re.compile(r"\{([a-z_]+)(?::([a-z]+))?\}")
_GUARDED = re.compile(r"(?:\[([^]]+)\] )?(.*)")
_FORMS: dict[str | None, Callable[[str], str]] = {
    None: str,
    "short": shorten,
    "major": lambda version: str(major(version)),
    "digits": lambda version: version.replace(".", ""),
    "floor": lambda version: floor_specifier(shorten(version)),
    "series": lambda version: floor_specifier(str(major(version))),
    "upto": lambda version: f"<{major(version)}.{(*version_key(version), 0)[1] + 1}",
}


def holds(condition: str, lookup: Lookup) -> bool:
    tests = filter(None, condition.split(" & "))
    return all(_passes(test.removeprefix("!"), lookup) != test.startswith("!") for test in tests)


def _passes(test: str, lookup: Lookup) -> bool:
    name, operator, other = [*re.split("([<>~])", test, maxsplit=1), "", ""][:3]
    value = lookup(name)
    if not value or not operator:
        return bool(value)
    if operator == "~":
        return bool(re.search(other, value, re.IGNORECASE))
    limit = other if other[0].isdigit() else lookup(other)
    if not limit:
        return False
    left, right = ((*version_key(version), 0)[:2] for version in (value, limit))
    return left < right if operator == "<" else left > right


def fill(sentence: str, lookup: Lookup) -> str | None:
    parts = _GUARDED.fullmatch(sentence)
    assert parts
    if not holds(parts[1] or "", lookup):
        return None
    groups = common()["sentences"]
    names = (field[1] for field in FIELD.finditer(parts[2]))
    values = {name: say(groups[name], lookup) if name in groups else lookup(name) for name in names}
    if not all(values.values()):
        return None
    return FIELD.sub(lambda field: _FORMS[field[2]](str(values[field[1]])), parts[2])


def say(sentences: Sequence[str], lookup: Lookup) -> str:
    return " ".join(filter(None, (fill(sentence, lookup) for sentence in sentences)))
