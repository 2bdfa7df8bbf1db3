"""Builds stand-in libraries and programs from C, for the system that the tests run on."""

import subprocess
import tempfile
from pathlib import Path

from tests.support.requirements import ON_WINDOWS, require_program


def compile_c(source, output, *flags, shared=True):
    """Compiles the text `source` to the path `output`. On Windows every function of a library is exported."""
    output.parent.mkdir(parents=True, exist_ok=True)
    kind = ["-shared", "-fPIC"] if shared else []
    # The gcc.exe of scripts/wine.sh cannot read a source from standard input.
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "source.c")
        file.write_text(source, encoding="utf-8")
        subprocess.run([require_program("gcc"), *kind, str(file), "-o", str(output), *map(str, flags)], check=True)
    return output


def library_name(stem, major):
    """cudnn and 9 give libcudnn.so.9, or cudnn64_9.dll."""
    return f"{stem}64_{major}.dll" if ON_WINDOWS else f"lib{stem}.so.{major}"
