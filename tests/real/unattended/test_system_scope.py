import sys
from pathlib import Path

from tests.support.real import REAL_CACHE
from tests.support.snapshot import snapshot

STACK = ("--cuda", "13.0.2", "--only", "cudart", "--profile", "runtime", "--driver", "580.95.05", "--gpu", "8.9")
PREFIX = "/opt/gpu-stack/cuda-13.0.2"
WHERE_IT_LOADS_FROM = """
import ctypes
ctypes.CDLL("libcudart.so.13")
print(next(line.split()[-1] for line in open("/proc/self/maps") if "libcudart" in line))
"""


def test_the_system_scope_with_real_ldconfig_is_undone_byte_for_byte(root):
    outside = Path("/etc/ld.so.cache").read_bytes()
    # The machine's cache may be out of date, which any run of ldconfig would mend.
    root.run("ldconfig", "-X")
    # The download cache may itself lie under /opt, and keeps what it learns.
    cache = "/".join(REAL_CACHE.parts[1:3])
    before = snapshot(root.changes, ignore=[cache])

    root.run("sh", "-c", 'umask 077; install-gpu-stack "$@"', "sh", *STACK, "--env", "system", "--yes")
    assert root.run("env", "-i", sys.executable, "-c", WHERE_IT_LOADS_FROM) == f"{PREFIX}/lib64/libcudart.so.13\n"
    assert root.run("env", "-i", "sh", "-lc", "echo $CUDA_HOME") == f"{PREFIX}\n"
    written = snapshot(root.changes, ignore=[cache, f"{PREFIX[1:]}/.gpu-stack"])
    unreadable = [path for path, entry in written.items() if entry[0] != "link" and not entry[1] & 0o004]
    assert unreadable == []

    root.run("install-gpu-stack", "uninstall", "--yes")
    assert snapshot(root.changes, ignore=[cache]) == before
    assert Path("/etc/ld.so.cache").read_bytes() == outside
