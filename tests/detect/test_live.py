import shutil

import pytest

from gpu_stack.detect.live import inspect_machine
from gpu_stack.detect.machine import complete
from gpu_stack.host.system import current_platform
from gpu_stack.model.machine import Driver, Gpu
from gpu_stack.model.platform import LINUX_ARM
from tests.support.driver_tools import NVML_NAME, SMI_NAME, build_driver_tools
from tests.support.layouts import make_tree
from tests.support.requirements import ON_WINDOWS, posix_only, windows_only

linux_only = posix_only("reads Linux's /proc and /sys")

BOTH_GPUS = (Gpu("NVIDIA GeForce RTX 4090", "8.9"), Gpu("NVIDIA Model Of Next Year", "13.1"))
HEADER = "| NVIDIA-SMI 470.57.02    Driver Version: 470.57.02    CUDA Version: 11.4     |"
TABLE = f"{HEADER}\n|   0  NVIDIA GeForce ...  Off  | 00000000:01:00.0 Off |                  N/A |"
QUERY = "uuid, name, driver_version, compute_cap\nGPU-1, NVIDIA GeForce RTX 3060, 470.57.02, 8.6"
KERNEL_MODULE = {
    "proc/driver/nvidia/version": "NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.183.01  Sun May 12 2024",
    "proc/driver/nvidia/gpus/01/information": "Model: \t\t Tesla T4\nIRQ:   \t\t 10\n",
}


def on_the_bus(slot, device, kind="0x030000", vendor="0x10de"):
    folder = f"sys/bus/pci/devices/{slot}"
    return {f"{folder}/vendor": f"{vendor}\n", f"{folder}/device": f"{device}\n", f"{folder}/class": f"{kind}\n"}


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    return build_driver_tools(tmp_path_factory.mktemp("tools"))


@pytest.fixture
def system(tools, tmp_path, monkeypatch):
    """A file system with no GPU, and an environment that leads only into it."""

    class System:
        root = make_tree(tmp_path, on_the_bus("00", "0x1237", vendor="0x8086"))

        def install(self, name, folder, **settings):
            (self.root / folder).mkdir(parents=True, exist_ok=True)
            shutil.copy(tools / name, self.root / folder)
            for setting, value in settings.items():
                monkeypatch.setenv(setting, value)

        def install_nvml(self, **settings):
            self.install(NVML_NAME, "Windows/System32" if ON_WINDOWS else "driver", **settings)

        def inspect(self, patience=60, platform=None):
            return complete(inspect_machine(platform or current_platform(), self.root, patience))

    places = {"PATH": "bin", "LD_LIBRARY_PATH": "driver", "WINDIR": "Windows", "PROGRAMFILES": "Programs"}
    places["PROGRAMW6432"] = "Programs"  # Windows sets a child's PROGRAMFILES from this.
    for name, folder in places.items():
        monkeypatch.setenv(name, str(tmp_path / folder))
    return System()


def codes(machine):
    return {finding.code: finding.severity for finding in machine.findings}


def test_nvml_gives_the_driver_and_every_gpu(system):
    system.install_nvml()
    machine = system.inspect()
    assert (machine.driver, machine.gpus, machine.findings) == (Driver("580.95.05", "13.2"), BOTH_GPUS, ())


@windows_only("the driver's older folder")
def test_nvml_is_found_in_nvsmi(system):
    system.install(NVML_NAME, "Programs/NVIDIA Corporation/NVSMI")
    assert system.inspect().gpus == BOTH_GPUS


def test_a_driver_that_does_not_tell_its_cuda_gets_it_from_its_branch(system):
    system.install_nvml(NVML_CUDA="13")
    assert system.inspect().driver == Driver("580.95.05", "13.0")


def test_a_garbled_name_is_unknown_and_the_rest_is_kept(system):
    system.install_nvml(NVML_GARBLED="1")
    assert system.inspect().gpus == (Gpu(None, "8.9"), Gpu(None, "13.1"))


@pytest.mark.parametrize(
    ("status", "code"),
    [
        ("18", "driver-library-mismatch"),
        ("9", "driver-not-running"),
        ("4", "gpu-permission-denied"),
        ("999", "gpu-unreadable"),
    ],
)
def test_an_nvml_error_is_named_and_is_never_no_gpu(system, status, code):
    system.install_nvml(NVML_INIT=status)
    assert codes(system.inspect()) == {code: "error"}


@pytest.mark.parametrize(
    ("failure", "found"), [("15", {"gpu-unreadable": "error"}), ("crash", {"driver-query-failed": "warning"})]
)
def test_one_bad_gpu_does_not_hide_the_other(system, failure, found):
    system.install_nvml(NVML_SECOND_GPU=failure)
    machine = system.inspect()
    assert (machine.gpus, codes(machine)) == (BOTH_GPUS[:1], found)


def test_nvidia_smi_takes_over_when_nvml_crashes(system):
    system.install_nvml(NVML_INIT="crash")
    system.install(SMI_NAME, "bin", SMI_TABLE=TABLE, SMI_QUERY=QUERY)
    machine = system.inspect()
    assert machine.driver == Driver("470.57.02", "11.4")
    assert (machine.gpus, machine.findings) == ((Gpu("NVIDIA GeForce RTX 3060", "8.6"),), ())


def test_a_wedged_driver_does_not_hang_us(system):
    system.install_nvml(NVML_INIT="hang")
    system.install(SMI_NAME, "bin", SMI_END="hang")
    machine = system.inspect(patience=0.3)
    assert codes(machine) == {"driver-query-failed": "warning"}
    assert "did not answer" in machine.findings[0].message


def test_what_nvidia_smi_said_before_it_crashed_is_kept(system):
    system.install(SMI_NAME, "bin", SMI_TABLE=HEADER, SMI_END="crash")
    machine = system.inspect()
    assert (machine.driver, codes(machine)) == (Driver("470.57.02", "11.4"), {"driver-query-failed": "warning"})


def test_an_nvidia_smi_that_prints_nonsense_is_not_no_gpu(system):
    system.install(SMI_NAME, "bin", SMI_TABLE="hello")
    assert codes(system.inspect()) == {"driver-query-failed": "warning"}


def test_an_old_nvidia_smi_gets_the_capability_from_the_full_name(system):
    refusal = 'Field "compute_cap" is not a valid field to query.'
    listing = "GPU 0: NVIDIA GeForce GTX 1060 6GB (UUID: GPU-1)"
    system.install(SMI_NAME, "bin", SMI_TABLE=TABLE, SMI_QUERY=refusal, SMI_LIST=listing)
    assert system.inspect().gpus == (Gpu("NVIDIA GeForce GTX 1060 6GB", "6.1"),)


@pytest.mark.parametrize(
    "folder",
    [
        "Windows/System32",
        "Programs/NVIDIA Corporation/NVSMI",
        "Windows/System32/DriverStore/FileRepository/nv_dispi.inf_amd64_1234",
    ]
    if ON_WINDOWS
    else ["usr/lib/wsl/lib", "usr/local/nvidia/bin"],
)
def test_nvidia_smi_is_found_off_the_path(system, folder):
    system.install(SMI_NAME, folder, SMI_TABLE=TABLE, SMI_QUERY=QUERY)
    assert system.inspect().driver.version == "470.57.02"


@pytest.mark.parametrize(
    ("value", "found"),
    [
        ("0,1", {}),
        ("1", {"some-gpus-hidden": "info"}),
        ("GPU-2000", {"some-gpus-hidden": "info"}),
        ("-1", {"gpus-hidden": "warning"}),
        ("2,0", {"gpus-hidden": "warning"}),
    ],
)
def test_cuda_visible_devices_is_reported_and_removes_no_gpu(system, value, found):
    system.install_nvml(CUDA_VISIBLE_DEVICES=value)
    machine = system.inspect()
    assert (machine.gpus, codes(machine)) == (BOTH_GPUS, found)


def test_a_machine_with_no_driver_starts_no_process(system, monkeypatch):
    monkeypatch.delattr("subprocess.Popen")
    machine = system.inspect()
    assert (machine.driver, machine.gpus, codes(machine)) == (None, (), {"no-gpu": "info"})


@linux_only
def test_proc_answers_when_the_library_does_not_match(system):
    make_tree(system.root, KERNEL_MODULE)
    system.install_nvml(NVML_INIT="18")
    machine = system.inspect()
    assert (machine.driver, machine.gpus) == (Driver("535.183.01", "12.2"), (Gpu("Tesla T4", "7.5"),))
    assert codes(machine) == {"driver-library-mismatch": "error"}


@linux_only
@pytest.mark.parametrize(
    ("module", "code"), [(None, "driver-missing"), ("nouveau", "nouveau-driver"), ("vfio-pci", "gpu-passed-through")]
)
def test_a_gpu_is_seen_on_the_bus_without_its_driver(system, module, code):
    make_tree(system.root, on_the_bus("01", "0x1c03") | on_the_bus("02", "0x10f1", kind="0x040300"))
    if module:
        (system.root / "sys/bus/pci/devices/01/driver").symlink_to(f"../../drivers/{module}")
    machine = system.inspect()
    assert (machine.gpus, codes(machine)) == ((Gpu("GeForce GTX 1060 6GB", "6.1"),), {code: "error"})


@windows_only("Windows lists its devices in the registry")
def test_a_gpu_is_seen_in_the_registry_without_its_driver(system):
    import winreg

    for device in ("1C03", "10F1"):
        key = rf"SYSTEM\CurrentControlSet\Enum\PCI\VEN_10DE&DEV_{device}&SUBSYS_1&REV_A1\4&1"
        winreg.CreateKey(winreg.HKEY_LOCAL_MACHINE, key).Close()
    machine = system.inspect()
    assert (machine.gpus, codes(machine)) == ((Gpu("GeForce GTX 1060 6GB", "6.1"),), {"driver-missing": "error"})


@linux_only
def test_an_unreadable_bus_is_not_no_gpu(system):
    shutil.rmtree(system.root / "sys")
    assert codes(system.inspect()) == {"gpu-unknown": "warning"}


@linux_only
@pytest.mark.parametrize(("host", "severity"), [({}, "warning"), (KERNEL_MODULE, "error")])
def test_a_container_with_no_gpu_passed_in(system, host, severity):
    make_tree(system.root, {".dockerenv": "", **host})
    assert codes(system.inspect()) == {"container-without-gpu": severity}


@linux_only
def test_a_container_does_not_hide_a_driver_fault(system):
    make_tree(system.root, {".dockerenv": ""})
    system.install(SMI_NAME, "bin", SMI_TABLE="Failed to initialize NVML: Driver/library version mismatch")
    assert codes(system.inspect()) == {"driver-library-mismatch": "error"}


@linux_only
@pytest.mark.parametrize("nvml_status", [None, "9", "18"])
def test_wsl_is_never_told_to_install_a_linux_driver(system, nvml_status):
    make_tree(system.root, {"proc/sys/kernel/osrelease": "5.15.153.1-microsoft-standard-WSL2"})
    if nvml_status:
        system.install_nvml(NVML_INIT=nvml_status)
    machine = system.inspect()
    assert machine.wsl
    assert "inside WSL" in machine.findings[0].remedy


@linux_only
def test_a_jetson_without_nvidia_smi_is_pointed_to_jetpack(system):
    board = {"model": "NVIDIA Jetson Nano Developer Kit\0", "compatible": "nvidia,jetson-nano\0nvidia,tegra210\0"}
    make_tree(system.root / "proc/device-tree", board)
    machine = system.inspect(platform=LINUX_ARM)
    assert machine.jetson
    assert machine.gpus == (Gpu("NVIDIA Jetson Nano Developer Kit", "5.3"),)
    assert ["JetPack" in finding.message for finding in machine.findings] == [True]
