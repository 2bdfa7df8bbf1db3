"""Loads the libraries of one component, and asks for its version."""

import ctypes
from collections.abc import Sequence

from gpu_stack.verify.probes.bindings import CONSTANTS, CUDNN_PART_CHECKS, CallFailed, Library

PARTS_DISAGREE = "parts disagree"


def load_and_ask(paths: Sequence[str], function: str | None) -> dict[str, str]:
    """The first path is the main library. It is asked before the others are loaded, so it must find them itself."""
    main = Library(paths[0])
    answer = {}
    if function:
        try:
            answer["version"] = ".".join(map(str, _read_version(main, function)))
        except CallFailed as error:
            # Old releases lack the function, and some runtimes answer only with a driver.
            answer["unknown"] = str(error)
    for path in paths[1:]:
        Library(path)
    return answer


def compare_cudnn_parts(path: str) -> str | None:
    cudnn = Library(path)
    statuses = (cudnn.call(function) for function in CUDNN_PART_CHECKS if cudnn.has(function))
    return PARTS_DISAGREE if any("VERSION_MISMATCH" in cudnn.name_status(status) for status in statuses) else None


def _read_version(library: Library, function: str) -> Sequence[int]:
    if function.endswith("GetProperty"):
        return [library.ask(function, CONSTANTS[part]) for part in ("MAJOR_VERSION", "MINOR_VERSION", "PATCH_LEVEL")]
    if function == "nppGetLibVersion":
        return list((ctypes.c_int * 3).from_address(library.call(function)))
    if function == "cudaRuntimeGetVersion":
        number = library.ask(function)
        return number // 1000, number % 1000 // 10
    if function == "cudnnGetVersion":
        return _unpack(library.call(function))
    if function == "ncclGetVersion":
        return _unpack(library.ask(function))
    major, minor = ctypes.c_int(), ctypes.c_int()
    library.check(function, ctypes.byref(major), ctypes.byref(minor))
    return major.value, minor.value


def _unpack(number: int) -> Sequence[int]:
    """8907 is 8.9.7. The minor version got a second digit when it needed one: 91301 is 9.13.1."""
    major, rest = divmod(number, 10000 if number >= 10000 else 1000)
    return major, rest // 100, rest % 100
