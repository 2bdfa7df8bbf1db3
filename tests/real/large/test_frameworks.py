"""Real frameworks of several gigabytes, which is more than CI has time for. They run when this folder is named."""

from tests.real.programs import cuda_libraries, output_of, virtual_environment
from tests.support.command import ask
from tests.support.examining import examine
from tests.support.standins import library

PADDLE = "import paddle; print(paddle.device.get_cudnn_version())"
# The provider of ONNX Runtime 1.18 crashes as it loads unless some driver library has these.
DRIVER_FUNCTIONS = (
    "DeviceGetAttribute FuncSetAttribute FuncSetCacheConfig GetErrorName LaunchCooperativeKernel LaunchKernel "
    "LinkAddData_v2 LinkAddFile_v2 LinkComplete LinkCreate_v2 LinkDestroy ModuleGetFunction ModuleLoadData ModuleUnload"
)
ONNX_RUNTIME = """
import ctypes, os, sys, onnxruntime
ctypes.CDLL(sys.argv[1])
folder = os.path.dirname(onnxruntime.capi.__file__)
ctypes.CDLL(folder + "/libonnxruntime_providers_shared.so", ctypes.RTLD_GLOBAL)
try:
    onnxruntime.InferenceSession(onnxruntime.datasets.get_example("sigmoid.onnx"), providers=["CUDAExecutionProvider"])
except RuntimeError:
    pass
print(open("/proc/self/maps").read())
"""


def test_paddle_sees_cudnn_until_it_is_uninstalled(tmp_path):
    python = virtual_environment(tmp_path / "venv", "paddlepaddle-gpu==2.6.2", "setuptools")
    assert output_of(python, "-c", PADDLE, env={}) == "None"
    assert examine(tmp_path.parent, "--for", tmp_path / "venv").faults == [("library-not-found", "error")]
    ask("--for", tmp_path / "venv", "--driver", "530.41.03", "--gpu", "8.6")
    assert examine(tmp_path.parent, "--for", tmp_path / "venv").faults == []
    assert 8600 <= int(output_of(python, "-c", PADDLE, env={})) < 9000
    ask("uninstall")
    assert output_of(python, "-c", PADDLE, env={}) == "None"


def test_two_onnx_runtimes_load_their_own_cuda_side_by_side(tmp_path):
    stacks = {}
    for version, cuda in (("1.18.0", "11."), ("1.23.2", "12.")):
        python = virtual_environment(tmp_path / version, f"onnxruntime-gpu=={version}", "numpy<2")
        installed = ask("--for", tmp_path / version, "--driver", "560.35.05", "--gpu", "8.6")
        assert installed["cuda"].startswith(cuda)
        stacks[python] = installed["prefix"]
    no_device = "".join(f"int cu{name}(void) {{ return 100; }}" for name in DRIVER_FUNCTIONS.split())
    driver = library(no_device, tmp_path / "libcuda.so.1")
    for python, prefix in stacks.items():
        maps = output_of(python, "-c", "import onnxruntime.datasets" + ONNX_RUNTIME, driver, env={})
        assert "libonnxruntime_providers_cuda.so" in maps
        assert "libcudnn.so" in maps
        assert {path.startswith(f"{prefix}/") for path in cuda_libraries(maps)} == {True}
    for prefix in stacks.values():
        ask("uninstall", "--prefix", prefix)
