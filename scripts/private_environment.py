"""Makes the checkout's own virtual environment, so that its scripts need nothing but Python."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
OLDEST_PYTHON = (3, 10)


def prepare(folder_name: str, extras: str = "") -> Path:
    """Returns the environment's folder of programs. It is made once, and again when the dependencies change."""
    if sys.version_info < OLDEST_PYTHON:
        sys.exit("install-gpu-stack needs Python 3.10 or newer. The framework that you install for may use any Python.")
    folder = CHECKOUT / folder_name
    programs = folder / ("Scripts" if os.name == "nt" else "bin")
    stamp = folder / "installed"
    wanted = hashlib.sha256((CHECKOUT / "pyproject.toml").read_bytes() + os.fsencode(folder)).hexdigest()
    if stamp.is_file() and stamp.read_text() == wanted:
        return programs
    print(f"Setting up a private Python environment in {folder}", file=sys.stderr)
    pip = _create(folder, programs / ("python.exe" if os.name == "nt" else "python"))
    # Standard output is kept clean for --json.
    if subprocess.call([*pip, "install", "--quiet", "--editable", f".{extras}"], cwd=CHECKOUT, stdout=sys.stderr):
        sys.exit("pip could not install the dependencies. Check its message above, and your network or pip mirror.")
    _succeeds([sys.executable, "-m", "compileall", "-q", str(CHECKOUT / "installer")])
    stamp.write_text(wanted)
    if not extras:
        print(f"Where a message says install-gpu-stack, run {programs / 'install-gpu-stack'}", file=sys.stderr)
    return programs


def _create(folder: Path, python: Path) -> "list[str]":
    """Returns the pip command that installs into the new environment."""
    venv = [sys.executable, "-m", "venv", "--clear", str(folder)]
    if _succeeds(venv):
        return [str(python), "-m", "pip", "--disable-pip-version-check"]
    # Debian and Ubuntu ship Python without ensurepip, but often with pip.
    outer_pip = [sys.executable, "-m", "pip", "--python", str(python)]
    if _succeeds([*venv, "--without-pip"]) and _succeeds([*outer_pip, "--version"]):
        return outer_pip
    sys.exit(f"Cannot make a virtual environment in {folder}. The folder must be writable; Debian needs python3-venv.")


def _succeeds(command: "list[str]") -> bool:
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def hand_over(program: Path, arguments: "list[str]") -> None:
    """Becomes the program, so that signals and the exit status are its own."""
    if os.name != "nt":
        os.execv(program, [str(program), *arguments])
    child = subprocess.Popen([str(program), *arguments])
    while True:
        try:
            sys.exit(child.wait())
        except KeyboardInterrupt:
            # The child got the same Ctrl-C, and is undoing its work.
            continue
