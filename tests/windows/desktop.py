"""What a Windows user has around the command: a new terminal, a toolkit of NVIDIA's, and the rules that Wine lacks."""

import ast
import ctypes
import ntpath
import os
import subprocess
import sys
from pathlib import Path

from gpu_stack.host import registry
from tests.support import packing
from tests.support.layouts import cudnn_header, make_tree
from tests.support.mirror import library_file
from tests.support.registry import registry_snapshot

GTX_1060 = ("--driver", "451.82", "--gpu", "6.1")
CUDNN_ZIP = "cudnn-10.2-windows10-x64-v7.6.5.32.zip"
RULES = Path(__file__).parent / "rules"

_LOAD_CUDNN = """
import ctypes, sys
cudnn, path = ctypes.CDLL(sys.argv[1], winmode=0), ctypes.create_unicode_buffer(1024)
ctypes.windll.kernel32.GetModuleFileNameW(ctypes.c_void_p(cudnn._handle), path, len(path))
print(ascii((cudnn.cudnnGetVersion(), path.value)))
"""


def under_wine():
    return hasattr(ctypes.windll.ntdll, "wine_get_version")


def whole_registry():
    return registry_snapshot(), registry_snapshot(machine=True)


def new_terminal():
    """The variables that Windows would give a new terminal, had the test's private registry been the real one."""
    environ, paths = dict(os.environ), []
    for scope in ("system", "user"):
        for name, value in registry.read_values(scope).items():
            environ[name.upper()] = (
                ntpath.expandvars(value.text) if value.type == registry.REG_EXPAND_SZ else value.text
            )
            paths += [environ["PATH"]] * (name.upper() == "PATH")
    return environ | {"PATH": ";".join(paths)}


def python_prints(code, *arguments, environ, python=sys.executable):
    """The Python value that a new process prints."""
    process = subprocess.run([python, "-c", code, *arguments], env=environ, capture_output=True, check=False)
    assert process.returncode == 0, process.stderr
    return ast.literal_eval(process.stdout.decode().strip())


def cudnn_loaded(name, environ):
    """The version and the folder of what a new process gets when it asks for this DLL by name."""
    version, path = python_prints(_LOAD_CUDNN, name, environ=environ)
    return version, Path(path).parent


def libraries(folder, version, *components):
    return {f"{folder}/{name}": content for name, content in (library_file(each, version) for each in components)}


def cudnn_7_zip():
    files = {"cuda/include/cudnn.h": cudnn_header("7.6.5"), "cuda/lib/x64/cudnn.lib": "imports of 7.6.5"}
    return packing.zip_archive(
        {**files, **libraries("cuda/bin", "7.6.5", "cudnn"), "cuda/NVIDIA_SLA_cuDNN_Support.txt": "terms"}
    )


def toolkit_10_2(program_files):
    """As NVIDIA's installer leaves it, with an older cuDNN that was copied in by hand."""
    files = {
        "version.txt": "CUDA Version 10.2.89\r\n",
        "include/cuda.h": "#define CUDA_VERSION 10020\r\n",
        "include/cudnn.h": cudnn_header("7.6.4"),
        "lib/x64/cudart.lib": "imports",
        "lib/x64/cudnn.lib": "imports of 7.6.4",
        "lib/Win32/cudart.lib": "32-bit imports",
        **libraries("bin", "10.2.89", "cudart", "cublas"),
        **libraries("bin", "7.6.4", "cudnn"),
    }
    return make_tree(program_files / "NVIDIA GPU Computing Toolkit" / "CUDA" / "v10.2", files)


def with_rules(**rules):
    """The variables for a command that runs under the rules in rules/sitecustomize.py."""
    return {**os.environ, **rules, "PYTHONPATH": f"{RULES};{os.environ['PYTHONPATH']}"}
