"""Narrows down versions as evidence comes in, and words the result as a short PEP 440 specifier."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from gpu_stack.model.versions import version_key

_NO_LIMIT = (10**9,)


@dataclass(frozen=True)
class Range:
    low: tuple[int, ...] = ()
    high: tuple[int, ...] = _NO_LIMIT
    """The first version that is too new."""

    @classmethod
    def of(cls, specifier: str) -> "Range":
        """Understands >=, <, ~= and ==X.*, which are what our tables and NVIDIA's dependents use."""
        result = cls()
        for operator, version in re.findall(r"(>=|<(?!=)|==|~=)\s*([0-9]+(?:\.[0-9]+)*)", specifier):
            key = version_key(version)
            series = key[:-1] if operator == "~=" and len(key) > 1 else key
            high = {">=": _NO_LIMIT, "<": key}.get(operator, (*series[:-1], series[-1] + 1))
            result &= cls(() if operator == "<" else _trimmed(key), _trimmed(high))
        return result

    def __and__(self, other: "Range") -> "Range":
        return Range(max(self.low, other.low), min(self.high, other.high))

    @property
    def is_empty(self) -> bool:
        return self.low >= self.high

    @property
    def is_open(self) -> bool:
        return self == Range()

    def narrowed(self, *others: "Range") -> "Range":
        """Takes in each in turn, passing over any that contradicts what came before."""
        result = self
        for other in others:
            if not (result & other).is_empty:
                result &= other
        return result

    def __str__(self) -> str:
        first, second = (*self.low, 0, 0)[:2]
        if len(self.low) <= 2 and self.high == (first, second + 1):
            return f"=={first}.{second}.*"
        bounds = ((">=", self.low), ("<", self.high))
        return ",".join(sign + ".".join(map(str, key)) for sign, key in bounds if key not in ((), _NO_LIMIT))


def either(ranges: Iterable[Range]) -> Range:
    """For names that a program tries in turn: what they have in common, or else the span of them all."""
    options = [option for option in ranges if not option.is_open] or [Range()]
    common = Range(max(option.low for option in options), min(option.high for option in options))
    span = Range(min(option.low for option in options), max(option.high for option in options))
    return span if common.is_empty else common


def _trimmed(key: tuple[int, ...]) -> tuple[int, ...]:
    """11.0 and 11 have to compare equal."""
    return _trimmed(key[:-1]) if key[-1:] == (0,) else key
