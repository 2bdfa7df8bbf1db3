"""NVIDIA's own Windows wheels, and conda-forge's zlibwapi.dll."""

from pathlib import Path

from tests.support import packing
from tests.support.command import ask
from tests.support.examining import examine
from tests.support.layouts import cudnn_header, make_tree
from tests.support.real import CUDA_13
from tests.windows.desktop import cudnn_loaded, libraries, new_terminal, python_prints, whole_registry

COMPILE = """
import ctypes
nvrtc, program, size = ctypes.CDLL("nvrtc64_130_0.dll", winmode=0), ctypes.c_void_p(), ctypes.c_size_t()
source = b'extern "C" __global__ void twice(float *x) { x[threadIdx.x] *= 2; }'
assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"twice.cu", 0, None, None) == 0
assert nvrtc.nvrtcCompileProgram(program, 0, None) == 0
nvrtc.nvrtcGetPTXSize(program, ctypes.byref(size))
ptx = ctypes.create_string_buffer(size.value)
nvrtc.nvrtcGetPTX(program, ptx)
print(ptx.value)
"""


def test_a_new_process_loads_cudnn_by_name_and_compiles_a_kernel(real_sources):
    before = whole_registry()
    installed = ask(*CUDA_13, "--profile", "runtime")
    prefix = Path(installed["prefix"])
    assert {artifact["source"] for artifact in installed["artifacts"]} == {"wheels"}
    assert "failed" not in {check["status"] for check in installed["checks"]}
    assert cudnn_loaded("cudnn64_9.dll", new_terminal()) == (91301, prefix / "bin")
    assert b".entry twice" in python_prints(COMPILE, environ=new_terminal())
    assert not ask(*CUDA_13, "--profile", "runtime")["changed"]
    report = examine(prefix, **new_terminal())
    assert (report.faults, [copy["taken"] for copy in report.copies]) == ([], [True, True])
    ask("uninstall")
    assert (prefix.exists(), whole_registry()) == (False, before)


def test_cudnn_8_gets_a_zlibwapi_that_loads(real_sources, tmp_path):
    toolkit = make_tree(
        tmp_path / "v11.8",
        {"include/cuda.h": "#define CUDA_VERSION 11080\n", **libraries("bin", "11.8.0", "cudart", "cublas")},
    )
    top = "cudnn-windows-x86_64-8.9.7.29_cuda11-archive"
    files = {f"{top}/include/cudnn_version.h": cudnn_header("8.9.7"), **libraries(f"{top}/bin", "8.9.7", "cudnn")}
    (archive := tmp_path / f"{top}.zip").write_bytes(packing.zip_archive(files))
    ask("--driver", "566.36", "--gpu", "8.6", "--prefix", toolkit, "--archive", archive)
    checksum = "import ctypes; print(ctypes.CDLL('zlibwapi.dll', winmode=0).adler32(1, b'Wikipedia', 9))"
    assert python_prints(checksum, environ=new_terminal()) == 0x11E60398
