"""Packs Windows Python's standard library into its zip, as every look at a file is slow under Wine."""

import os
import sys
import zipfile
from pathlib import Path

# These read files that lie beside their code, or are never imported.
LEFT_OUT = {"site-packages", "ensurepip", "venv", "lib2to3", "test", "idlelib", "tkinter", "turtledemo", "__pycache__"}

with zipfile.PyZipFile(os.path.join(sys.prefix, "python{}{}.zip.new".format(*sys.version_info)), "w") as archive:
    for path in Path(os.__file__).parent.iterdir():
        if path.name not in LEFT_OUT and (path.suffix == ".py" or (path / "__init__.py").is_file()):
            archive.writepy(str(path))
os.replace(str(archive.filename), str(archive.filename).removesuffix(".new"))
