"""Which bytes of a file are there."""

from collections.abc import Iterable

Span = tuple[int, int]
"""From the first byte up to, and without, the last."""


class Spans:
    def __init__(self, spans: Iterable[Span] = ()) -> None:
        self._spans: list[Span] = []
        for start, end in sorted(spans):
            self.add(start, end)

    def add(self, start: int, end: int) -> None:
        if start < end:
            before = [span for span in self._spans if span[1] < start]
            after = [span for span in self._spans if span[0] > end]
            touching = self._spans[len(before) : len(self._spans) - len(after)]
            if touching:
                start, end = min(start, touching[0][0]), max(end, touching[-1][1])
            self._spans = [*before, (start, end), *after]

    def missing(self, start: int, end: int) -> list[Span]:
        gaps = []
        for first, last in self._spans:
            if start < min(first, end):
                gaps.append((start, min(first, end)))
            start = max(start, last)
        return [*gaps, (start, end)] if start < end else gaps

    @property
    def total(self) -> int:
        return sum(end - start for start, end in self._spans)
