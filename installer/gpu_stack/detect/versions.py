"""Versions as NVIDIA's headers and version files state them."""

import json
import re


def cudnn_version_in(header: str) -> str | None:
    """From cudnn_version.h, or cudnn.h before cuDNN 8."""
    parts = [_defined(f"CUDNN_{part}", header) for part in ("MAJOR", "MINOR", "PATCHLEVEL")]
    return None if None in parts else ".".join(map(str, parts))


def cuda_version_in(header: str) -> str | None:
    """From cuda.h or cuda_runtime_api.h, which give only two parts."""
    number = _defined("(?:CUDA|CUDART)_VERSION", header)
    return f"{number // 1000}.{number % 1000 // 10}" if number else None


def version_in_json(text: str, product: str) -> str | None:
    """The "cuda" or "cudnn" entry of version.json."""
    try:
        version = json.loads(text)[product]["version"]
    except (ValueError, TypeError, KeyError, RecursionError):
        return None
    # Some releases put a date in place of the third part: 11.6.20220110.
    found = re.match(r"[0-9]{1,3}\.[0-9]{1,3}(\.[0-9]{1,3}\b)?", str(version))
    return found[0] if found else None


def _defined(name: str, header: str) -> int | None:
    found = re.search(rf"#[ \t]*define[ \t]+{name}[ \t]+([0-9]{{1,9}})\b", header)
    return int(found[1]) if found else None
