"""Keeps tests on Windows away from the real user's registry, and from each other's."""

import os
import uuid
from pathlib import Path

import pytest

from tests.support.registry_sandbox import sitecustomize
from tests.support.requirements import ON_WINDOWS

if ON_WINDOWS:
    import winreg

MACHINE_ENVIRONMENT = r"SYSTEM\CurrentControlSet\Control\Session Manager\Environment"


@pytest.fixture(autouse=True)
def private_registry():
    """Gives winreg, here and in child Pythons that inherit the environment, nearly empty hives of their own."""
    if not ON_WINDOWS:
        yield
        return
    root = rf"Software\gpu-stack-test-{uuid.uuid4().hex}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(sitecustomize.VARIABLE, root)
        patch.setenv("PYTHONPATH", str(Path(sitecustomize.__file__).parent), prepend=os.pathsep)
        winreg.CreateKey(winreg.HKEY_CURRENT_USER, "Environment").Close()
        for hive in (winreg.HKEY_CURRENT_USER, winreg.HKEY_LOCAL_MACHINE):
            winreg.CreateKey(hive, "Software").Close()
        with winreg.CreateKey(winreg.HKEY_LOCAL_MACHINE, MACHINE_ENVIRONMENT) as key:
            winreg.SetValueEx(key, "Path", 0, winreg.REG_EXPAND_SZ, r"%SystemRoot%\system32;%SystemRoot%")
        yield
    _delete_tree(root)


@pytest.fixture
def real_registry(private_registry, tmp_path_factory):
    """For a test that needs Windows itself to see a change. Only one runs at a time, and its changes are put back."""
    from filelock import FileLock

    with FileLock(tmp_path_factory.getbasetemp().parent / "registry.lock"), pytest.MonkeyPatch.context() as patch:
        patch.delenv(sitecustomize.VARIABLE)
        before = registry_snapshot("Environment")[""]
        yield
        with winreg.CreateKey(winreg.HKEY_CURRENT_USER, "Environment") as key:
            for name in _values(key).keys() - before.keys():
                winreg.DeleteValue(key, name)
            for name, (value, kind) in before.items():
                winreg.SetValueEx(key, name, 0, kind, value)


def registry_snapshot(path="", machine=False):
    """Maps each key at or under `path`, by relative name, to its values as {name: (value, type)}."""
    with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE if machine else winreg.HKEY_CURRENT_USER, path) as key:
        return dict(_walk(key, ""))


def _walk(key, name):
    yield name, _values(key)
    for child in _children(key):
        with winreg.OpenKey(key, child) as opened:
            yield from _walk(opened, f"{name}\\{child}".lstrip("\\"))


def _values(key):
    found = (winreg.EnumValue(key, index) for index in range(winreg.QueryInfoKey(key)[1]))
    return {name: (value, kind) for name, value, kind in found}


def _children(key):
    return [winreg.EnumKey(key, index) for index in range(winreg.QueryInfoKey(key)[0])]


def _delete_tree(path):
    for name in sorted(registry_snapshot(path), key=len, reverse=True):
        winreg.DeleteKey(winreg.HKEY_CURRENT_USER, f"{path}\\{name}".rstrip("\\"))
