"""NVIDIA's real CUDA 13 and cuDNN, from one command to a built program and back to nothing."""

import sys

import pytest

from tests.real.programs import cuda_libraries, in_login_shell, output_of, runtime_version_built_by
from tests.support.command import ask, run
from tests.support.mirror import home_snapshot
from tests.support.real import CHECKOUT, CUDA_13
from tests.support.requirements import require_program

PROGRAM = """
#include <cstdio>
#include <cublas_v2.h>
#include <cudnn.h>
int main() {
    int cuda = 0, cublas = 0;
    cudaRuntimeGetVersion(&cuda);
    cublasGetProperty(MAJOR_VERSION, &cublas);
    printf("%d %zu %d\\n", cuda, cudnnGetVersion(), cublas);
}
"""
PROJECT = """
cmake_minimum_required(VERSION 3.18)
set(CMAKE_CUDA_ARCHITECTURES 89)
project(example LANGUAGES CXX CUDA)
find_package(CUDAToolkit REQUIRED)
add_executable(example a.cu)
target_link_libraries(example CUDA::cudart CUDA::cublas cudnn)
"""


def test_install_build_repeat_and_uninstall(home, tmp_path):
    require_program("cmake")
    prefix = tmp_path / "cuda"
    (home / ".bashrc").write_bytes(b"# mine, with no final newline")
    (home / ".profile").write_bytes(b'. "$HOME/.bashrc"\n')
    (tmp_path / "a.cu").write_text(PROGRAM)
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    before = home_snapshot()

    installed = ask(*CUDA_13, "--prefix", prefix)
    assert installed["changed"]
    assert {check["status"] for check in installed["checks"]} <= {"passed", "skipped"}

    assert in_login_shell("command -v nvcc", tmp_path) == str(prefix / "bin/nvcc")
    assert in_login_shell("nvcc a.cu -lcudnn -lcublas && ./a.out", tmp_path) == "13000 91301 13"
    loaded = cuda_libraries(in_login_shell("ldd a.out", tmp_path))
    assert len(loaded) >= 3
    assert all(path.startswith(f"{prefix}/") for path in loaded)
    built = in_login_shell("cmake -B build . && cmake --build build && build/example", tmp_path)
    assert built.endswith("13000 91301 13")
    assert f"Found CUDAToolkit: {prefix}/" in built

    assert "Nothing to do" in run("--yes", *CUDA_13, "--prefix", prefix).stdout
    assert {"name": "files", "status": "passed"}.items() <= ask("verify")["checks"][0].items()

    assert ask("uninstall")["changed"]
    assert not prefix.exists()
    assert home_snapshot() == before


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_package_works_outside_the_checkout(origin, tmp_path):
    uv = require_program("uv")
    package = f"install-gpu-stack @ git+{CHECKOUT.as_uri()}"
    if origin == "wheel":
        output_of(uv, "build", "--out-dir", tmp_path, CHECKOUT)
        (package,) = tmp_path.glob("*.whl")
    output_of(uv, "venv", "--python", sys.executable, tmp_path / "venv")
    output_of(uv, "pip", "install", "--python", tmp_path / "venv", package)
    command, prefix = tmp_path / "venv/bin/install-gpu-stack", tmp_path / "cuda"
    output_of(
        command, "--yes", "--cuda", "13.0.2", "--cudnn", "none", "--only", "nvcc", "--prefix", prefix, cwd=tmp_path
    )
    assert runtime_version_built_by(prefix, tmp_path) == 13000
    output_of(command, "uninstall", "--yes", cwd=tmp_path)
    assert not prefix.exists()
