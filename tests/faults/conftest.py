import os
import tempfile
from collections import Counter
from pathlib import Path

import pytest

_MEMORY = "/dev/shm"


@pytest.fixture
def root(tmp_path):
    """In memory where possible: lost writes are modelled, so waiting for a real disk would prove nothing."""
    with tempfile.TemporaryDirectory(dir=_MEMORY if os.access(_MEMORY, os.W_OK) else tmp_path) as folder:
        yield Path(folder).resolve()


@pytest.fixture
def tally(request):
    """tally(kind, count) adds to the table that is printed at the end."""

    def add(kind, count):
        assert count > 0
        request.node.user_properties.append((f"faults: {kind}", count))

    return add


def pytest_terminal_summary(terminalreporter):
    counts = Counter()
    for report in terminalreporter.stats.get("passed", []):
        for name, count in report.user_properties:
            if name.startswith("faults: "):
                counts[name.removeprefix("faults: ")] += count
    if counts:
        terminalreporter.section("fault cases passed")
        for kind, count in [*sorted(counts.items()), ("in all", counts.total())]:
            terminalreporter.line(f"{count:7,}  {kind}")
