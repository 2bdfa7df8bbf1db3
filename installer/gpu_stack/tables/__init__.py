"""Typed views of the facts in manifests/, one module a table."""

import json
from functools import cache
from pathlib import Path
from typing import Any


@cache
def manifests_dir() -> Path:
    package = Path(__file__).parent.parent
    shipped = package / "manifests"
    # An editable install has no copy in the package.
    return shipped if shipped.is_dir() else package.parent.parent / "manifests"


@cache
def load_manifest(name: str) -> Any:
    """Parses manifests/NAME.json once. Callers must not change the result."""
    return json.loads((manifests_dir() / f"{name}.json").read_bytes())
