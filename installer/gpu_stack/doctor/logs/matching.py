"""Finds the error texts of the rules in a log.

A phrase is the text as programs print it. `...` stands for a short stretch of anything, and `{name}` for a value, whose
kind is the last word of the name. Case, spaces and quotation marks do not count.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

from gpu_stack.doctor.logs.reading import is_advice, plain, unwrap
from gpu_stack.model.versions import version_key
from gpu_stack.tables import load_manifest
from gpu_stack.tables.libraries import parse_library_name, stems_pattern

BLANK = re.compile(r"(\.\.\.|\{[a-z_]+\})")
_GAP = ".{0,200}?"
_DOTTED = r"[0-9]{1,6}(?:\.[0-9]{1,6}){0,3}"
_LIBRARY_END = r"(?:\.so(?:\.[0-9]{1,4}){0,4}|\.dll|64_[0-9]{1,3}(?![\w.]))"
# Testing the first letter spares most places the long list of names.
_INITIALS = "".join(sorted(set(re.findall(r"(?:^|[|(])([a-z])", stems_pattern()))))
_WORD_SIZE = 8
_MOST_OF_A_PHRASE = 40
_NEARBY = 2000
_AROUND = 250
_PACKAGE = re.compile(r"(?:site|dist)-packages[\\/]+([A-Za-z]\w{0,40})")
# A frame of the program itself, and not of Python's library. A package before it only passed the call on.
_OWN_FRAME = re.compile(r"File (?![^,]*[\\/][Ll]ib[\\/])[^,<]{1,300}\.py, line")
_FOLDER = re.compile(r"(?:[A-Za-z]:[\\/][^:\x00-\x1f]*|/[^:\x00-\x20]*)[\\/]$")

_OPTIONAL = r"[?*]|\{[0,]"
# The pieces of a regular expression that WordFilter heeds. Escapes and classes are matched only to be passed over.
_PIECE = re.compile(
    rf"((?:[^\W\d]| )+)(?!{_OPTIONAL})|\{{([a-z_]+)\}}(?!{_OPTIONAL})"
    rf"|(\((?:\?(?:<?[!=]|-?i?:))?)|(\)(?:{_OPTIONAL})?)|(\|)"
    r"|\\.|\[\^?\]?(?:\\.|[^]\\])*\]|\{\w+\}"
)


def _cuda(text: str) -> str:
    """12080 is 12.8."""
    return text if "." in text or len(text) < 4 else f"{int(text) // 1000}.{int(text) % 1000 // 10}"


def _cudnn(text: str) -> str:
    """8907 is 8.9.7, 91002 is 9.10.2, and (8, 5, 0) is 8.5.0."""
    parts = version_key(text)
    if len(parts) == 1 and parts[0] >= 1000:
        major, rest = divmod(parts[0], 10000 if parts[0] >= 10000 else 1000)
        parts = (major, rest // 100, rest % 100)
    return ".".join(map(str, parts[:3]))


def _capability(text: str) -> str:
    """120 is 12.0."""
    return text if "." in text else f"{text[:-1]}.{text[-1]}"


def _library(text: str) -> str | None:
    """None for a library that is no product's. The end of the line before may have stuck to the name."""
    text += "" if "." in text else ".dll"  # .NET and Java leave it out.
    names = (text[start:] for start in range(len(text)) if text[start - 1] not in "_-")
    return next((name for name in names if parse_library_name(name)), None)


class _Kind(NamedTuple):
    pattern: str
    read: Callable[[str], str | None] = str


_KINDS = {
    "library": _Kind(
        rf"(?=[l{_INITIALS}])(?<![_-])(?:lib)?(?={stems_pattern()})[\w.-]{{1,64}}?{_LIBRARY_END}", _library
    ),
    "cuda": _Kind(_DOTTED, _cuda),
    "cudnn": _Kind(rf"\([0-9]{{1,2}}, ?[0-9]{{1,2}}, ?[0-9]{{1,3}}\)|{_DOTTED}", _cudnn),
    "capability": _Kind(r"[0-9]{1,2}\.[0-9]|[0-9]{2,3}", _capability),
    "version": _Kind(_DOTTED),
    "number": _Kind("[0-9]{1,9}"),
    "name": _Kind(r"\w{1,40}?"),
    "word": _Kind(r"\w[\w.+-]{0,80}"),
}


def squeeze(text: str) -> bytes:
    return text.encode(errors="replace").lower().translate(None, b" \n>")


class Pattern:
    """A regular expression for one line. `{name}` is a value, or one of the `terms` in common.json."""

    def __init__(self, text: str) -> None:
        self.text = text

    def find(self, text: str) -> Iterator[tuple[re.Match[str], dict[str, str]]]:
        """Each match with its values. Of matches that read the same, only the first."""
        seen = set()
        for hit in self._pattern.finditer(text):
            if hit.groups() not in seen and not is_advice(hit):
                seen.add(hit.groups())
                values = {name: _kind_of(name).read(value) for name, value in hit.groupdict().items()}
                if all(values.values()):
                    yield hit, {name: str(value) for name, value in values.items()}

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile(expanded(self.text), re.IGNORECASE)


# Alternatives, each with the words and further choices that it needs.
_Choice = list[list["str | _Choice"]]


class WordFilter:
    """Tells from a pattern's plain words whether it can match in a text, for far less than compiling it costs."""

    def __init__(self, text: str) -> None:
        self._has = cache(text.casefold().__contains__)

    def admits(self, pattern: str) -> bool:
        return self._meets(_words_needed(pattern))

    def _meets(self, choice: _Choice) -> bool:
        for needs in choice:
            for need in needs:
                if not (self._has(need) if isinstance(need, str) else self._meets(need)):
                    break
            else:
                return True
        return False


@cache
def _words_needed(pattern: str) -> _Choice:
    terms = load_manifest("diagnoses/common")["terms"]
    outer = []
    choice: _Choice = [[]]
    for words, term, opening, closing, bar in _PIECE.findall(pattern):
        if words:
            choice[-1].append(words.casefold())
        elif term in terms:
            choice[-1].append(_words_needed(terms[term]))
        elif bar:
            choice.append([])
        elif opening:
            outer.append((choice, opening.endswith("!")))
            choice = [[]]
        elif closing:
            group, (choice, is_negated) = choice, outer.pop()
            if closing == ")" and not is_negated:
                choice[-1].append(group)
    return choice


class Phrase(Pattern):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._pieces = BLANK.split(plain(text))
        self.most = _MOST_OF_A_PHRASE if any(piece.startswith("{") for piece in self._pieces[1::2]) else 1
        self.names_a_library = "library}" in text
        self.cues = sorted(filter(None, map(squeeze, self._pieces[::2])), key=len, reverse=True)
        """Its fixed stretches, the longest first."""

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        parts: list[str] = []
        for place, piece in enumerate(self._pieces):
            if place % 2 == 0:
                parts += map(re.escape, piece.split())
            else:
                parts.append(_GAP if piece == "..." else _value(piece[1:-1]))
        return re.compile(" ?".join(parts), re.IGNORECASE)


def expanded(pattern: str) -> str:
    terms = load_manifest("diagnoses/common")["terms"]
    return re.sub(
        r"\{([a-z_]+)\}",
        lambda name: f"(?:{expanded(terms[name[1]])})" if name[1] in terms else _value(name[1]),
        pattern,
    )


def _value(name: str) -> str:
    return f"(?P<{name}>{_kind_of(name).pattern})"


def _kind_of(name: str) -> _Kind:
    return _KINDS[name.rpartition("_")[2]]


class PhraseIndex:
    """Finds which of hundreds of phrases may be in a text, in one pass over it.

    The text is read as 8-byte words. A cue of 15 bytes or more covers a whole word wherever it starts, so it is enough
    to look each word up among the first eight 8-byte slices of the cues.
    """

    def __init__(self, phrases: Iterable[Phrase]) -> None:
        self._by_word: dict[int, list[Phrase]] = {}
        self._short = []
        for phrase in phrases:
            if len(phrase.cues[0]) < 2 * _WORD_SIZE - 1:
                self._short.append(phrase)
                continue
            for start in range(_WORD_SIZE):
                self._by_word.setdefault(_words(phrase.cues[0][start:])[0], []).append(phrase)
        self._words = frozenset(self._by_word)

    def candidates(self, passage: str) -> set[Phrase]:
        text = squeeze(passage)
        possible = {phrase for word in self._words.intersection(_words(text)) for phrase in self._by_word[word]}
        has = cache(text.__contains__)
        has_library = any(map(has, (b".so", b".dll", b"64_")))
        fitting = (phrase for phrase in (*possible, *self._short) if has_library or not phrase.names_a_library)
        return {phrase for phrase in fitting if all(map(has, phrase.cues))}


def _words(data: bytes) -> "memoryview[int]":
    return memoryview(data)[: len(data) - len(data) % _WORD_SIZE].cast("Q")


@dataclass(frozen=True)
class LogMatch:
    text: str
    values: Mapping[str, str]
    """What the phrase's blanks held, and its `surroundings`."""
    is_exact: bool = True
    """False when only a general pattern fits it."""
    is_warning: bool = False
    """Only a pattern fits it, and its line calls itself a warning."""


def find_matches(passages: Iterable[str], index: PhraseIndex) -> dict[Phrase, list[LogMatch]]:
    found: defaultdict[Phrase, dict[tuple[str, ...], LogMatch]] = defaultdict(dict)
    for passage in passages:
        wanted = [each for each in index.candidates(passage) if len(found[each]) < each.most]
        text = unwrap(passage) if wanted else ""
        for phrase in wanted:
            for hit, values in phrase.find(text):
                key = tuple(values.values())
                if key not in found[phrase] and len(found[phrase]) < phrase.most:
                    found[phrase][key] = LogMatch(hit[0], values | surroundings(hit))
    return {phrase: list(matches.values()) for phrase, matches in found.items()}


def surroundings(hit: re.Match[str]) -> dict[str, str]:
    """The text `around` and `near` it, the nearest `framework`, a traceback's last `package`, a library's `folder`."""
    values = {
        name: hit.string[max(0, hit.start() - reach) : hit.end() + reach]
        for name, reach in (("around", _AROUND), ("near", _NEARBY))
    }
    packages = list(_PACKAGE.finditer(hit.string, max(0, hit.start() - _NEARBY), hit.end()))
    if packages and not _OWN_FRAME.search(hit.string, packages[-1].end(), hit.start()):
        values["package"] = packages[-1][1]
    marks = _framework_marks().finditer(hit.string, max(0, hit.start() - _NEARBY), hit.end() + _NEARBY)
    nearest = min(marks, key=lambda mark: max(hit.start() - mark.end(), mark.start() - hit.end()), default=None)
    if nearest:
        values["framework"] = str(nearest.lastgroup)
    if "library" in hit.groupdict():
        start = hit.start("library")
        if folder := _FOLDER.search(hit.string[max(0, start - 300) : start]):
            values["folder"] = folder[0][:-1]
    return values


@cache
def _framework_marks() -> re.Pattern[str]:
    marks = load_manifest("diagnoses/common")["framework_marks"]
    return re.compile("|".join(f"(?P<{name}>{pattern})" for name, pattern in marks.items()), re.IGNORECASE)
