"""Intersects version specifiers of the forms that the tables use: >=8.6, <9 and ==10.2.*."""

from collections.abc import Iterable

from gpu_stack.model.versions import version_key

ANY = ">=0"
_Key = tuple[int, ...]


def intersect(specifiers: Iterable[str]) -> str | None:
    """One short specifier for the versions that all allow. None when there are none."""
    lows: list[_Key] = []
    highs: list[_Key] = []
    for term in filter(None, ",".join(specifiers).split(",")):
        key = version_key(term)
        if term.startswith(("==", ">=")):
            lows.append(key)
        if term.startswith(("==", "<")):
            highs.append(_next(key) if term.startswith("==") else key)
    low, high = max(lows, default=(0,)), min(highs, default=None)
    if high is None:
        return f">={_dotted(low)}"
    if (*low, 0, 0)[:3] >= (*high, 0, 0)[:3]:
        return None
    if len(low) == 2 and high == _next(low):
        return f"=={_dotted(low)}.*"
    return f">={_dotted(low)},<{_dotted(high)}" if any(low) else f"<{_dotted(high)}"


def _next(key: _Key) -> _Key:
    return (*key[:-1], key[-1] + 1)


def _dotted(key: _Key) -> str:
    return ".".join(map(str, key))
