import os

import pytest

from gpu_stack.host import system
from tests.support.requirements import ON_WINDOWS


def test_this_system_is_known():
    assert system.current_platform().is_windows == ON_WINDOWS
    assert (system.glibc_version() is None) == ON_WINDOWS


def test_places_are_in_the_home(home):
    assert all(folder.is_relative_to(home) for folder in vars(system.user_places()).values())


@pytest.mark.skipif(ON_WINDOWS or os.geteuid() != 0, reason="sudo makes us root")
def test_under_sudo_places_are_never_the_callers(home, monkeypatch):
    monkeypatch.setenv("SUDO_UID", "1234")
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "cache"))
    os.chown(home, 1234, 1234)
    assert not any(folder.is_relative_to(home) for folder in vars(system.user_places()).values())
