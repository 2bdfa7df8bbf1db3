import io
from functools import cache

import pytest

from gpu_stack.catalog.catalog import load_catalog
from gpu_stack.detect.machine import find_machine
from gpu_stack.doctor.logs import diagnose_log

_catalog = cache(load_catalog)


@pytest.fixture(scope="session")
def diagnose():
    def run(log, driver="560.35.05", gpu="7.5", platform="linux-x86_64", machine=None):
        machine = machine or find_machine(driver=driver, gpus=[gpu] if gpu else [], platform=platform)
        stream = log if hasattr(log, "read") else io.BytesIO(log if isinstance(log, bytes) else log.encode())
        return diagnose_log(stream, machine, _catalog(machine.platform))

    return run
