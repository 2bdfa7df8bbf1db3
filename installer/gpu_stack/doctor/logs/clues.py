"""Reads lines that no rule quotes, for what they say in any wording: an NVIDIA error, or a rule's general pattern."""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from gpu_stack.doctor.logs.matching import LogMatch, Pattern, WordFilter, expanded, squeeze, surroundings
from gpu_stack.doctor.logs.reading import without_advice, without_labels, without_time
from gpu_stack.doctor.logs.rules import Rule, all_rules, common
from gpu_stack.doctor.logs.statuses import status_in

_LAST_PASSAGES = 2
_LINES_AT_EACH_END = 60
_LONG_LINES_AT_EACH_END = 4
_LONG_LINE = 400
# A very long line, such as a compiler's command, has its error at the start or at the end.
_LINE_END = 700
_MOST_OF_A_RULE = 40
_WARNING = re.compile(r"(?i:warn(?:ing)?\b)|^W[0-9]{4} |: W |\[W\]")


class Excerpt:
    """The passages that are read this closely: the first, the last, and the last two that speak of an error."""

    def __init__(self) -> None:
        self._first = self._last = ""
        self._troubled: deque[str] = deque(maxlen=_LAST_PASSAGES)

    def taken_from(self, passages: Iterable[str]) -> Iterator[str]:
        for passage in passages:
            self._first, self._last = self._first or passage, passage
            if "rror" in passage:  # Each further word would cost a pass over the whole log.
                self._troubled.append(passage)
            yield passage
        # Labels break up a message of several lines, and taking them off the whole log would cost too much.
        yield from (bare for passage in self._passages() if (bare := without_labels(passage)) != passage)

    def _passages(self) -> list[str]:
        return list(dict.fromkeys([self._first, *self._troubled, self._last]))

    def lines(self) -> Iterator[tuple[str, re.Match[str]]]:
        """Each different line that may tell of a fault, with its place in its passage."""
        passages = self._passages()
        for passage in map(without_labels, passages):
            places = {text: line for line in re.finditer(".+", passage) for text in _ends(line[0])}
            lines = list(places)
            if len(passages) > 1 or len(lines) > 2 * _LINES_AT_EACH_END:
                lines = [line for line in lines if _trouble().search(line.lower())]
            costly = [line for line in lines if len(line) > _LONG_LINE]
            left_out = set(costly[_LONG_LINES_AT_EACH_END:-_LONG_LINES_AT_EACH_END])
            for line in dict.fromkeys([*lines[:_LINES_AT_EACH_END], *lines[-_LINES_AT_EACH_END:]]):
                if line not in left_out:
                    yield without_advice(without_time(" ".join(line.split()))), places[line]


def _ends(line: str) -> list[str]:
    return [line] if len(line) <= _LINE_END else [line[:_LINE_END], line[-_LINE_END:]]


def find_clues(excerpt: Excerpt, quoted: Sequence[LogMatch]) -> dict[Rule, list[LogMatch]]:
    """`quoted` are the matches of rules' texts that leave nothing more to say about their lines."""
    settled = {squeeze(seen.text) for seen in quoted}
    found: defaultdict[Rule, dict[str, LogMatch]] = defaultdict(dict)
    lines = list(excerpt.lines())
    patterns = _patterns_for("\n".join(line for line, _ in lines))
    for line, place in lines:
        squeezed = squeeze(line)
        if any(text in squeezed for text in settled):
            continue
        for rule, text, values in _clues_in(line, patterns):
            if text not in found[rule] and len(found[rule]) < _MOST_OF_A_RULE:
                is_exact = "status" in values
                is_warning = not is_exact and bool(_WARNING.search(line))
                found[rule][text] = LogMatch(text, values | surroundings(place), is_exact, is_warning)
    return {rule: list(matches.values()) for rule, matches in found.items()}


def _patterns_for(text: str) -> list[tuple[Rule, Pattern]]:
    """Those whose words occur, in the order in which they are tried. Only they will be compiled."""
    words = WordFilter(text)
    rules = sorted(all_rules(), key=lambda rule: (rule.vague, rule.last_resort))
    return [(rule, each) for rule in rules for each in (*rule.general, *rule.of_failures) if words.admits(each.text)]


def _clues_in(line: str, patterns: Sequence[tuple[Rule, Pattern]]) -> Iterator[tuple[Rule, str, dict[str, str]]]:
    """The status, and the first rule whose pattern fits. A line that calls itself routine tells of no error."""
    if _routine().search(line):
        return
    if status := status_in(line):
        rule = next(rule for rule in all_rules() if rule.code == status.code)
        yield rule, status.name, {"status": f"{status.library}'s error {status.number}, {status.name}"}
    is_failing = bool(_failing().match(line))
    for rule, pattern in patterns:
        if (is_failing or pattern in rule.general) and (hits := list(pattern.find(line))):
            yield from ((rule, hit[0], values) for hit, values in hits)
            return


@cache
def _trouble() -> re.Pattern[str]:
    return re.compile(common()["trouble"])


@cache
def _failing() -> re.Pattern[str]:
    return re.compile(expanded(common()["failing"]), re.IGNORECASE)


@cache
def _routine() -> re.Pattern[str]:
    return re.compile(common()["routine"], re.IGNORECASE)
