from pathlib import Path

import pytest

from gpu_stack.environment.variables import stack_variables
from gpu_stack.model.platform import LINUX, WINDOWS
from tests.support.requirements import posix_only


def relative(variables, folders):
    return [folder.relative_to(variables.prefix).as_posix() for folder in folders]


def test_stubs_are_never_on_the_library_path(tmp_path):
    files = ["bin/nvcc", "lib64/libcudart.so.12", "lib64/stubs/libcuda.so", "extras/CUPTI/lib64/libcupti.so.12"]
    variables = stack_variables(tmp_path, LINUX, "12.6.3", files)
    assert relative(variables, variables.library_dirs) == ["lib64", "extras/CUPTI/lib64"]
    assert relative(variables, variables.program_dirs) == ["bin"]
    assert variables.values == {"CUDA_HOME": str(tmp_path), "CUDA_PATH": str(tmp_path)}


def test_no_variable_names_a_folder_that_the_stack_lacks(tmp_path):
    applied = stack_variables(tmp_path, LINUX, "12.6.3", ["include/cuda.h"]).applied_to({"PATH": "/usr/bin"})
    assert applied["PATH"] == "/usr/bin"
    assert not {"LD_LIBRARY_PATH", "XLA_FLAGS"} & applied.keys()


@pytest.mark.parametrize("folder", ["lib64", "lib", "targets/x86_64-linux/lib"])
def test_the_folders_of_the_users_toolkit_are_found_on_disk(tmp_path, folder):
    for file in (f"{folder}/libcudart.so.10.2", "bin/nvcc", "lib64/ld-linux.so.2", "nvvm/libdevice/libdevice.10.bc"):
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).touch()
    variables = stack_variables(tmp_path, LINUX, "10.2.89", [])
    assert relative(variables, (*variables.program_dirs, *variables.library_dirs)) == ["bin", folder]
    assert variables.xla_flags == f"--xla_gpu_cuda_data_dir={tmp_path.as_posix()}"


def test_windows_gets_every_folder_of_dlls_once_and_a_versioned_variable(tmp_path):
    files = [
        "bin/nvcc.exe",
        "bin/x86_64/cudart64_13.dll",
        "bin/12.8/cudnn64_9.dll",
        "bin/crt/link.stub",
        "lib/x64/a.lib",
    ]
    variables = stack_variables(tmp_path, WINDOWS, "13.0.2", files)
    assert variables.search_paths == {"PATH": tuple(str(tmp_path / name) for name in ("bin", "bin/12.8", "bin/x86_64"))}
    assert variables.values["CUDA_PATH_V13_0"] == str(tmp_path)


@posix_only("a Windows path holds the separator of Linux's lists")
def test_a_program_gets_the_stack_first_and_no_empty_entry():
    variables = stack_variables(Path("/stack"), LINUX, "12.6.3", ["bin/nvcc", "lib64/libcudart.so.12"])
    applied = variables.applied_to({"PATH": "/usr/bin:/stack/bin", "LD_LIBRARY_PATH": ":/mine::", "OTHER": ""})
    assert (applied["PATH"], applied["LD_LIBRARY_PATH"]) == ("/stack/bin:/usr/bin", "/stack/lib64:/mine")
    assert applied["OTHER"] == ""


def test_xla_reads_a_folder_with_a_space_as_one_flag():
    variables = stack_variables(Path("/my cuda"), LINUX, "12.6.3", ["nvvm/libdevice/libdevice.10.bc"])
    assert variables.xla_flags == '--xla_gpu_cuda_data_dir="/my cuda"'
