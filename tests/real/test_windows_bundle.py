"""A bundle of NVIDIA's Windows wheels, made on Linux, installs under Wine with an empty cache."""

import json
import subprocess

from tests.support.command import ask
from tests.support.real import CHECKOUT
from tests.support.requirements import require_program

WINE = CHECKOUT / "scripts" / "wine.sh"
MACHINE = ("--driver", "581.57", "--gpu", "8.9")
NVRTC_VERSION = """
import ctypes
numbers = ctypes.c_int(), ctypes.c_int()
ctypes.CDLL("nvrtc64_130_0.dll", winmode=0).nvrtcVersion(*map(ctypes.byref, numbers))
print(*(number.value for number in numbers))
"""


def wine(*arguments):
    process = subprocess.run([WINE, *arguments], stdin=subprocess.DEVNULL, capture_output=True, check=False)
    assert process.returncode == 0, (process.stdout + process.stderr).decode("gbk", "replace")
    return process.stdout.decode("gbk")


def on_windows(*arguments):
    return json.loads(wine("python", "-m", "gpu_stack", *arguments, "--yes", "--json"))


def test_a_windows_bundle_made_here_installs_under_wine(tmp_path, monkeypatch):
    require_program("wine")
    wine("setup")
    stack = ("--cuda", "13.0.2", "--profile", "runtime", "--only", "cudart,nvrtc", "--platform", "windows-x86_64")
    made = ask("download", *MACHINE, *stack, "--to", tmp_path / "bundle")
    # Windows is not given the cache that holds the wheels.
    monkeypatch.delenv("GPU_STACK_CACHE_DIR")
    bundle, prefix, cache = (f"Z:{tmp_path / name}" for name in ("bundle", "cuda", "empty"))
    variables = wine("run", "reg", "query", r"HKCU\Environment")
    try:
        installed = on_windows(*MACHINE, "--from", bundle, "--prefix", prefix, "--cache-dir", cache)
        assert installed["artifacts"] == made["artifacts"]
        assert not list(tmp_path.glob("empty/**/*.whl"))
        # This process has no parent on the Windows side, so its PATH comes from the registry itself.
        assert wine("python", "-c", NVRTC_VERSION).strip() == "13 0"
    finally:
        on_windows("uninstall", "--prefix", prefix)
    assert (wine("run", "reg", "query", r"HKCU\Environment"), (tmp_path / "cuda").exists()) == (variables, False)
