import os
import sysconfig

import pytest

from tests.support.private_root import private_root
from tests.support.real import CHECKOUT


@pytest.fixture(autouse=True)
def operators_tools(monkeypatch):
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"])
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    monkeypatch.setenv("ANSIBLE_ROLES_PATH", str(CHECKOUT / "scripts" / "ansible" / "roles"))
    # Whatever an inventory calls a host, it is this machine.
    monkeypatch.setenv("ANSIBLE_TRANSPORT", "local")
    monkeypatch.setenv("ANSIBLE_GATHERING", "explicit")


@pytest.fixture
def root(tmp_path):
    with private_root(tmp_path / "root") as root:
        yield root
