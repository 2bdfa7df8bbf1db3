"""Builds stand-in libraries and programs from C, for the system that the tests run on."""

import subprocess

from tests.support.requirements import ON_WINDOWS, require_program


def compile_c(source, output, *flags, shared=True):
    """Compiles the text `source` to the path `output`. On Windows every function of a library is exported."""
    output.parent.mkdir(parents=True, exist_ok=True)
    kind = ["-shared", "-fPIC"] if shared else []
    command = [require_program("gcc"), *kind, "-x", "c", "-", "-x", "none", "-o", str(output), *map(str, flags)]
    subprocess.run(command, input=source.encode(), check=True)
    return output


def library_name(stem, major):
    """cudnn and 9 give libcudnn.so.9, or cudnn64_9.dll."""
    return f"{stem}64_{major}.dll" if ON_WINDOWS else f"lib{stem}.so.{major}"
