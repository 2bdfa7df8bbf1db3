"""Reads the error that one of NVIDIA's libraries returned, by its name, text or number, whichever program prints it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice
from typing import Any

from gpu_stack.tables import load_manifest

# Such a text means the same wherever it stands. Another, such as "unknown error", needs its library named.
_DISTINCT = re.compile(r".{27}|(?=.{17}).*(?:launch|invaliddevice|ptx|kernelimage|texture)")
_REACH = 160
_MOST_MENTIONS = 4
_SOURCE_CODE = re.compile(r"[=!]= ?[\w:.]*$|\b(?:case|return|except|define) [\w:.]*$")
_FIELD_END = re.compile(
    r"[:(),\[\]{}=;!<>]|\.(?: |$)| - | (?:at|in|when|while|on (?:CUDA|GPU))(?: |$)| \S+\.(?:cuh?|h|cpp)\b"
)
_LEAD_IN = re.compile(r"(?:^|\b(?:error|status|returned|failed|with|code|[0-9]+) )(?=(.+))", re.IGNORECASE)
_NUMBER = re.compile(
    r"(?:(?:err(?:or)?|code|status|result|returned|fail(?:ed|ure)|exception|\bret|\brc)"
    r"(?: with| is| no\.?|_t)?[ :=(#!\[]{1,4}"
    r"|(?:success|\bvs\.? 0) ?\(|\(\):? |\bcu[a-z]\w+\([^()]{1,80}\): )"
    r"(?P<number>[0-9]{1,4})(?![\w%/]|[.:][0-9]| (?:device|gpu|byte)|: Internal Error|: Cu)",
    re.IGNORECASE,
)
# Numba puts the number before the call, and OpenMM has no words for many.
_CUDA_NUMBER = re.compile(r"\[([0-9]{1,3})\] Call to cu|OpenMMException: Error .{0,100}\(([0-9]{1,3})\)$")
# These number their errors themselves, as Windows' loader does.
_OTHER_NUMBERS = re.compile(
    r"exit|\*\*\*|errno|winerror|load ?library|\b12[67]\b|msb[0-9]|http error|\bnvcc\b", re.IGNORECASE
)
_TROUBLE = re.compile(
    r"err|fail|exception|fatal|unable|cannot|could ?n|returned|panic|assert|illegal|invalid", re.IGNORECASE
)


@dataclass(frozen=True)
class Status:
    library: str
    number: int
    name: str
    code: str
    """Of the rule that explains it."""


class _Library:
    def __init__(self, table: dict[str, Any]) -> None:
        self._table = table
        self.by_name: dict[str, Status] = {}
        self.by_text: dict[str, Status] = {}
        self.by_number: dict[int, Status] = {}
        for row in table["statuses"]:
            status = Status(table["title"], row["number"], row["names"][0], row["code"])
            self.by_name |= dict.fromkeys(row["names"], status)
            self.by_text |= dict.fromkeys(map(_letters, row.get("texts", ())), status)
            self.by_number |= dict.fromkeys([row["number"], row.get("formerly", row["number"])], status)
        self.speaker = re.compile(table["speaker"], re.IGNORECASE)

    @cached_property
    def _by_short_name(self) -> dict[str, Status]:
        return {self._short(name): status for name, status in self.by_name.items()}

    def _short(self, name: str) -> str:
        return _letters(re.sub(f"^(?:{self._table['prefix']})", "", name, flags=re.IGNORECASE))

    def worded_in(self, text: str) -> Status | None:
        """A field is its text, or its name as a binding spells it: NoDevice, ERROR_NO_DEVICE."""
        for field in _FIELD_END.split(text):
            for words in _LEAD_IN.findall(field.strip()):
                is_name = re.fullmatch(r"[A-Z]\w*[A-Z]\w*", words)
                if status := self.by_text.get(_letters(words)) or (
                    is_name and self._by_short_name.get(self._short(words))
                ):
                    return status
        return None


@cache
def _libraries() -> list[_Library]:
    return [_Library(table) for table in load_manifest("diagnoses/statuses")["libraries"].values()]


@cache
def statuses_by_name() -> dict[str, Status]:
    return {name: status for library in _libraries() for name, status in library.by_name.items()}


@cache
def _distinct_texts() -> list[tuple[str, Status]]:
    texts = (pair for library in _libraries() for pair in library.by_text.items())
    return [(text, status) for text, status in texts if _DISTINCT.match(text) and status.library == "CUDA"]


def status_in(line: str) -> Status | None:
    """Words count before a number, since the numbers have changed between releases."""
    return next(_readings(line), None)


def _readings(line: str) -> Iterator[Status]:
    for word in re.finditer(r"\w{10,}", line):
        if word[0] in statuses_by_name() and not _SOURCE_CODE.search(line[: word.start()]):
            yield statuses_by_name()[word[0]]
    letters = _letters(line)
    yield from (status for text, status in _distinct_texts() if text in letters)
    if not _TROUBLE.search(line):
        return
    if (said := _CUDA_NUMBER.search(line)) and (status := _libraries()[0].by_number.get(int(said[1] or said[2]))):
        yield status
    # In "CUDA error: cublasCreate returned 1" it is cuBLAS that speaks, so CUDA, the table's first, is asked last.
    spoken = [
        (each, found)
        for each in reversed(_libraries())
        for found in islice(each.speaker.finditer(line), _MOST_MENTIONS)
    ]
    for library, found in spoken:
        if status := library.worded_in(line[found.start() :]) or library.worded_in(line[: found.start()]):
            yield status
    for library, found in () if _OTHER_NUMBERS.search(line) else spoken:
        number = _NUMBER.search(line, found.start())
        is_its_own = number and number.start() < found.end() + _REACH and not _is_path(line, found)
        if number and is_its_own and (status := library.by_number.get(int(number["number"]))):
            yield status


def _is_path(line: str, found: re.Match[str]) -> bool:
    return line[found.start() - 1 : found.start()] in ("/", "\\") or bool(re.match(r"\w*[/\\]", line[found.end() :]))


def _letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", text).lower()
