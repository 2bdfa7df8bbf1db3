"""The support that the other tests stand on, which differs under Windows."""

import ctypes
import os
import subprocess
import sys

import pytest

from tests.support.compile import compile_c, library_name
from tests.support.registry import registry_snapshot
from tests.support.requirements import windows_only


def test_a_compiled_library_can_be_linked_and_loaded(tmp_path):
    inner = compile_c("int inner(void) { return 41; }", tmp_path / "库 a" / library_name("inner", 1))
    outer = compile_c("int inner(void); int outer(void) { return inner() + 1; }", inner.with_name("outer.dll"), inner)
    assert ctypes.CDLL(str(outer)).outer() == 42


def test_a_compiler_error_is_shown(tmp_path, capfd):
    with pytest.raises(subprocess.CalledProcessError):
        compile_c("int broken(void) { return undeclared; }", tmp_path / "broken.dll")
    assert "undeclared" in capfd.readouterr().err


@windows_only("the registry")
def test_a_child_process_writes_to_the_private_registry(monkeypatch):
    code = "from winreg import *; SetValueEx(CreateKey(HKEY_CURRENT_USER, 'Environment'), 'PROBE', 0, REG_SZ, 'x')"
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ)
    assert registry_snapshot()["Environment"] == {"PROBE": ("x", 1)}
    with monkeypatch.context() as patch:
        patch.delenv("TEST_REGISTRY_KEY")
        assert "PROBE" not in registry_snapshot("Environment")[""]
