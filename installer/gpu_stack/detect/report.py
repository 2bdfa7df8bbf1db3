"""A machine as JSON: what `detect --json` prints, and what --machine reads back."""

import json
import re
from pathlib import Path
from typing import Any, TypeVar, get_args

from gpu_stack.detect.values import CAPABILITY, gpu_name, parse_driver
from gpu_stack.errors import InputError
from gpu_stack.model.findings import Finding, Severity
from gpu_stack.model.machine import Driver, Gpu, Machine, Toolkit
from gpu_stack.model.platform import Platform, platform_named

SCHEMA = 1

_T = TypeVar("_T")
_VERSION = r"[0-9]{1,4}(?:\.[0-9]{1,4}){0,3}"
_REMEDY = "Make it again with `install-gpu-stack detect --json` on that machine."


def machine_to_json(machine: Machine) -> dict[str, Any]:
    driver = machine.driver
    return {
        "schema": SCHEMA,
        "platform": machine.platform.name,
        "driver": driver and {"version": driver.version, "max_cuda": driver.max_cuda},
        "gpus": [{"name": gpu.name, "compute_capability": gpu.compute_capability} for gpu in machine.gpus],
        "toolkits": [{"path": str(kit.path), "cuda": kit.cuda, "cudnn": kit.cudnn} for kit in machine.toolkits],
        "findings": [vars(finding) | {"needs": dict(finding.needs)} for finding in machine.findings],
        "wsl": machine.wsl,
        "jetson": machine.jetson,
        "glibc": machine.glibc,
    }


def machine_in_json(text: str, path: Path, otherwise: Platform) -> Machine | None:
    """None when the text holds no such object. A prompt before the object, or after it, is ignored."""
    start = re.search(r'\{\s*"', text)
    if not (start and re.search(r'"(?:schema|platform|driver|gpus)"', text)):
        return None
    try:
        # Numbers stay as written, since 580.10 is not 580.1.
        report, _ = json.JSONDecoder(parse_float=str, parse_int=str).raw_decode(text, start.start())
        if report.get("schema", str(SCHEMA)) != str(SCHEMA):
            raise InputError(
                "bad-machine-file",
                f"{path} has schema {report['schema']}, and this version reads schema {SCHEMA}.",
                "Use the same version of install-gpu-stack on both machines.",
            )
        return _machine(report, otherwise)
    except (ValueError, RecursionError) as error:
        raise InputError("bad-machine-file", f"{path} does not describe a machine: {error}.", _REMEDY) from None


def _machine(report: dict[str, Any], otherwise: Platform) -> Machine:
    if not {"driver", "gpus"} & report.keys():
        raise ValueError('it has neither "driver" nor "gpus"')
    name = _optional(report, "platform", str)
    platform = platform_named(name) if name else otherwise
    driver = _optional(report, "driver", dict)
    return Machine(
        platform=platform,
        driver=Driver(parse_driver(_text(driver, "version"), platform), _version(driver, "max_cuda"))
        if driver
        else None,
        gpus=tuple(
            Gpu(gpu_name(_optional(gpu, "name", str) or ""), _version(gpu, "compute_capability", CAPABILITY))
            for gpu in _objects(report, "gpus")
        ),
        toolkits=tuple(
            Toolkit(Path(_text(kit, "path")), _version(kit, "cuda"), _version(kit, "cudnn"))
            for kit in _objects(report, "toolkits")
        ),
        findings=tuple(map(_finding, _objects(report, "findings"))),
        described=True,
        jetson=bool(_optional(report, "jetson", bool)),
        wsl=bool(_optional(report, "wsl", bool)),
        glibc=_version(report, "glibc"),
    )


def _finding(entry: dict[str, Any]) -> Finding:
    if entry.get("severity") not in get_args(Severity):
        raise ValueError(f'"severity" cannot be {entry.get("severity")!r}')
    needs = _optional(entry, "needs", dict) or {}
    return Finding(
        _text(entry, "code"),
        entry["severity"],
        _text(entry, "message"),
        _optional(entry, "remedy", str) or "",
        {product: _text(needs, product) for product in needs},
    )


def _optional(entry: dict[str, Any], key: str, kind: type[_T]) -> _T | None:
    value = entry.get(key)
    if value is None or isinstance(value, kind):
        return value
    raise ValueError(f'"{key}" cannot be {value!r}')


def _text(entry: dict[str, Any], key: str) -> str:
    if (value := _optional(entry, key, str)) is None:
        raise ValueError(f'"{key}" is missing')
    return value


def _version(entry: dict[str, Any], key: str, form: str = _VERSION) -> str | None:
    value = _optional(entry, key, str)
    if value is not None and not re.fullmatch(form, value):
        raise ValueError(f'"{key}" cannot be {value!r}')
    return value


def _objects(entry: dict[str, Any], key: str) -> list[dict[str, Any]]:
    values = _optional(entry, key, list) or []
    if not all(isinstance(value, dict) for value in values):
        raise ValueError(f'"{key}" has to be a list of objects')
    return values
