"""Asks the driver's own tools, NVML and nvidia-smi. Both run as children, since a bad driver takes them with it."""

import os
import shutil
import sys
from pathlib import Path

from gpu_stack.detect.files import bytes_of, matching, program_files
from gpu_stack.detect.programs import ask
from gpu_stack.detect.sighting import Sighting
from gpu_stack.detect.smi_text import read_smi_text
from gpu_stack.model.platform import Platform

_NVML = "libnvidia-ml.so.1"
_LIBRARY_DIRS = ("usr/lib64", "usr/lib", "usr/lib/x86_64-linux-gnu", "usr/lib/aarch64-linux-gnu")
_PROGRAM_DIRS = ("usr/lib/wsl/lib", "usr/bin", "usr/sbin", "usr/local/nvidia/bin", "run/nvidia/driver/usr/bin")
# The table alone has the driver's highest CUDA. An nvidia-smi from before driver 510 lacks compute_cap.
_SMI_QUESTIONS = ("", "--query-gpu=uuid,name,driver_version,compute_cap --format=csv", "-L")


def ask_nvml(platform: Platform, root: Path, patience: float) -> Sighting:
    if not _has_nvml(platform, root):
        return Sighting()
    probe = Path(__file__).with_name("nvml_probe.py")
    return read_smi_text(ask("NVML", [sys.executable, probe], patience).text)


def ask_smi(platform: Platform, root: Path, patience: float) -> Sighting:
    seen = Sighting()
    program = _find_smi(platform, root)
    if program is None:
        return seen
    for question in _SMI_QUESTIONS:
        answer = ask("nvidia-smi", [program, *question.split()], patience)
        seen = seen.filled_from(read_smi_text(answer.text))
        if answer.hung or seen.is_complete:
            break
    if seen == Sighting():
        return read_smi_text("nvidia-smi did not answer in a form that we know")
    return seen


def _has_nvml(platform: Platform, root: Path) -> bool:
    """Looks where the loader would, which spares a machine with no driver the start of another Python."""
    if platform.is_windows:
        return any(os.path.isfile(folder / "nvml.dll") for folder in _windows_driver_dirs())
    folders = [*os.environ.get("LD_LIBRARY_PATH", "").split(":"), *(str(root / folder) for folder in _LIBRARY_DIRS)]
    found = any(os.path.exists(Path(folder, _NVML)) for folder in folders)
    return found or _NVML.encode() in bytes_of(root / "etc/ld.so.cache")


def _find_smi(platform: Platform, root: Path) -> str | None:
    if not platform.is_windows:
        folders = [root / folder for folder in _PROGRAM_DIRS]
    else:
        system32, nvsmi = _windows_driver_dirs()
        # Windows keeps the packages of earlier drivers too.
        packages = [found.parent for found in matching(system32, "DriverStore/FileRepository/nv*/nvidia-smi.exe")]
        folders = [system32, nvsmi, *sorted(packages, key=os.path.getmtime, reverse=True)]
    return shutil.which("nvidia-smi", path=os.pathsep.join([*os.get_exec_path(), *map(str, folders)]))


def _windows_driver_dirs() -> tuple[Path, Path]:
    return Path(os.environ.get("WINDIR", "C:/Windows"), "System32"), program_files() / "NVIDIA Corporation" / "NVSMI"
