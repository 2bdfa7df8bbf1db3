"""What the operating system knows without the driver's tools. `root` is the root of the file system."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from gpu_stack.detect.files import matching, text_of
from gpu_stack.detect.sighting import Sighting
from gpu_stack.detect.smi_text import read_smi_text
from gpu_stack.host import registry
from gpu_stack.model.machine import Gpu
from gpu_stack.model.platform import Platform
from gpu_stack.tables.gpus import gpu_with_pci_id, jetson_capability

_NVIDIA_VENDOR = "0x10de"
_DISPLAY_CLASS = "0x03"
_PCI_KEY = r"SYSTEM\CurrentControlSet\Enum\PCI"


@dataclass(frozen=True)
class BusDevice:
    gpu: Gpu
    kernel_driver: str | None = None


def read_proc(root: Path) -> Sighting:
    """The kernel module answers here even when its libraries are missing or of another version."""
    folder = root / "proc/driver/nvidia"
    return read_smi_text("\n".join(map(text_of, [folder / "version", *matching(folder, "gpus/*/information")])))


def read_pci_bus(platform: Platform, root: Path) -> list[BusDevice] | None:
    """NVIDIA's GPUs on the bus, or None when the bus cannot be read."""
    if platform.is_windows:
        return _read_windows_bus()
    vendors = {device: text_of(device / "vendor").strip() for device in matching(root, "sys/bus/pci/devices/*")}
    if not os.access(root / "sys/bus", os.R_OK) or not all(vendors.values()):
        return None
    return [
        BusDevice(
            gpu_with_pci_id(text_of(device / "device").strip().removeprefix("0x")) or Gpu(None, None),
            (device / "driver").resolve().name if os.path.lexists(device / "driver") else None,
        )
        for device, vendor in vendors.items()
        if vendor == _NVIDIA_VENDOR and text_of(device / "class").startswith(_DISPLAY_CLASS)
    ]


def _read_windows_bus() -> list[BusDevice] | None:
    try:
        return [
            BusDevice(gpu)
            for key in registry.subkeys("system", _PCI_KEY)
            if (found := re.match("VEN_10DE&DEV_([0-9A-F]{4})", key.upper())) and (gpu := gpu_with_pci_id(found[1]))
            for _instance in registry.subkeys("system", rf"{_PCI_KEY}\{key}")
        ]
    except OSError:
        return None


def jetson_gpu(root: Path) -> Gpu | None:
    """A Jetson's GPU is on no bus, and before JetPack 6 there is no nvidia-smi."""
    compatible = text_of(root / "proc/device-tree/compatible")
    if "nvidia,tegra" not in compatible and not os.path.exists(root / "etc/nv_tegra_release"):
        return None
    return Gpu(text_of(root / "proc/device-tree/model").strip("\0\n") or None, jetson_capability(compatible))


def is_wsl(root: Path) -> bool:
    return "microsoft" in text_of(root / "proc/sys/kernel/osrelease").lower()


def is_container(root: Path) -> bool:
    if any(os.path.exists(root / name) for name in (".dockerenv", "run/.containerenv", ".singularity.d")):
        return True
    return bool(re.search("docker|kubepods|containerd|lxc", text_of(root / "proc/1/cgroup")))


def has_gpu_device(root: Path) -> bool:
    return bool(matching(root, "dev/nvidia[0-9]*")) or os.path.exists(root / "dev/dxg")
