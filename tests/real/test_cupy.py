"""The smallest real framework. The others are in large/."""

from tests.real.programs import cuda_libraries, output_of, virtual_environment
from tests.support.command import ask
from tests.support.snapshot import snapshot

PROBE = """
from cupy_backends.cuda.libs import nvrtc
print(nvrtc.getVersion())
print(open("/proc/self/maps").read())
"""


def test_cupy_loads_nvrtc_with_no_variable_set(tmp_path):
    python, prefix = virtual_environment(tmp_path / "venv", "cupy-cuda12x==13.6.0"), tmp_path / "cuda"
    before = snapshot(tmp_path / "venv")
    ask("--for", tmp_path / "venv", "--driver", "560.35.05", "--gpu", "8.6", "--prefix", prefix)
    answer = output_of(python, "-B", "-c", PROBE, env={})
    assert answer.startswith("(12, 6)")
    assert {path.startswith(f"{prefix}/") for path in cuda_libraries(answer)} == {True}
    ask("uninstall")
    assert snapshot(tmp_path / "venv") == before
