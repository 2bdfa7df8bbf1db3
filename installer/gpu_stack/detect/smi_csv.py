"""Reads `nvidia-smi --query-gpu=... --format=csv`, with its header, with only its command line, or bare."""

import re
from dataclasses import dataclass, field
from functools import reduce

from gpu_stack.detect.sighting import Sighting
from gpu_stack.detect.values import CAPABILITY, DRIVER, gpu_name
from gpu_stack.model.machine import Gpu
from gpu_stack.tables.gpus import models_named

_NAME, _DRIVER, _CAPABILITY = "name", "driver_version", "compute_cap"
_SYNONYMS = {"gpu_name": _NAME}
_IDENTIFIERS = ("index", "uuid", "gpu_uuid", "pci.bus_id", "gpu_bus_id")
_COLUMN = re.compile(r"[a-z][a-z0-9_.]*(?: \[.*])?")
_COMMAND = re.compile(r"--query-gpu[= ]['\"]?([\w.,]+)")
_BRANDED = re.compile(r"(?:NVIDIA|GeForce|Tesla|Quadro|GRID|TITAN) [\w ().-]{2,50}")
_SHORT_NAME = re.compile(r"[A-Z][\w ().-]{1,40}")


@dataclass
class _Query:
    columns: list[str]
    rows: list[dict[str, str]] = field(default_factory=list)


def read_csv(text: str) -> Sighting:
    """A paste may hold several queries, each with other columns of the same GPUs."""
    queries = [_Query([])]
    for line in filter(None, text.splitlines()):
        cells = [" ".join(cell.split()).strip('" ') for cell in re.split("," if "," in line else r"[;\t]", line)]
        if (columns := _columns_in(line, cells)) is not None:
            queries.append(_Query(columns))
        elif row := _row_of(cells, queries[-1].columns):
            queries[-1].rows.append(row)
    return reduce(Sighting.filled_from, map(_sighting_of, queries))


def _columns_in(line: str, cells: list[str]) -> list[str] | None:
    if command := _COMMAND.search(line):
        return [_SYNONYMS.get(name, name) for name in command[1].split(",")]
    names = [_SYNONYMS.get(cell.lower(), cell.lower()) for cell in cells]
    if {_NAME, _DRIVER, _CAPABILITY} & set(names) and all(_COLUMN.fullmatch(name) for name in names if name):
        return names
    return [] if "nvidia-smi" in line else None


def _row_of(cells: list[str], columns: list[str]) -> dict[str, str] | None:
    if "pid" in columns:  # A query of processes has the GPU's name once for each process.
        return None
    if len(cells) != len(columns):
        return _guess_row(cells)
    row = dict(zip(columns, cells, strict=True))
    is_data = (
        re.fullmatch(DRIVER, row.get(_DRIVER, ""))
        or re.fullmatch(CAPABILITY, row.get(_CAPABILITY, ""))
        or _is_name(row.get(_NAME, ""))
    )
    return row if is_data else None


def _guess_row(cells: list[str]) -> dict[str, str] | None:
    """With no header that fits, each cell is told by its shape."""
    row = {}
    if name := next(filter(_is_name, cells), None):
        row[_NAME] = name
    # Power draw without its unit looks like a driver: 250.00.
    drivers = [cell for cell in cells if re.fullmatch(DRIVER, cell) and len(cell) > 5 and not cell.endswith(".00")]
    certain = [cell for cell in drivers if cell.count(".") == 2] or drivers
    if len(certain) == 1 and (certain[0].count(".") == 2 or certain[0] >= "300"):
        row[_DRIVER] = certain[0]
    if capability := next((cell for cell in cells if re.fullmatch(CAPABILITY, cell)), None):
        row[_CAPABILITY] = capability
    return row if _NAME in row or (_DRIVER in row and len(cells) > 1) or len(row) == len(cells) else None


def _is_name(cell: str) -> bool:
    if _BRANDED.fullmatch(cell) and re.search("[0-9]|TITAN|Graphics Device", cell):
        return not re.search("driver|kernel|cuda|container|NVML", cell, re.IGNORECASE)
    is_model = _SHORT_NAME.fullmatch(cell) and re.search("[0-9]|nvgpu", cell) and not re.fullmatch("P[0-9]{1,2}", cell)
    return bool(is_model and models_named(cell))


def _sighting_of(query: _Query) -> Sighting:
    # A query in a loop repeats its rows.
    identifier = next((name for name in _IDENTIFIERS if name in query.columns), "index")
    rows = list({row.get(identifier, place): row for place, row in enumerate(query.rows)}.values())
    drivers = (row[_DRIVER] for row in rows if re.fullmatch(DRIVER, row.get(_DRIVER, "")))
    return Sighting(driver=next(drivers, None), gpus=tuple(map(_gpu_of, rows)))


def _gpu_of(row: dict[str, str]) -> Gpu:
    capability = re.fullmatch(CAPABILITY, row.get(_CAPABILITY, ""))
    return Gpu(gpu_name(row.get(_NAME, "")), capability[0] if capability else None)
