"""What a rule's sentences can name: the values in the log, and what follows from them and from the machine."""

import re
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property

from gpu_stack.doctor.fixes import Adviser
from gpu_stack.doctor.logs.matching import LogMatch, expanded
from gpu_stack.doctor.logs.rules import common
from gpu_stack.model.machine import Driver, Gpu, Machine
from gpu_stack.model.platform import WINDOWS
from gpu_stack.model.request import Need, PackageRequirement
from gpu_stack.model.versions import floor_specifier, major, satisfies, shorten, version_key
from gpu_stack.resolve import driver
from gpu_stack.resolve.fit import known_gpus
from gpu_stack.resolve.frameworks import best_build
from gpu_stack.resolve.programs import Program
from gpu_stack.resolve.wording import gpu_label
from gpu_stack.tables import cuda as cuda_table
from gpu_stack.tables.drivers import paired_driver
from gpu_stack.tables.frameworks import framework_named, framework_names
from gpu_stack.tables.gpus import capability_of
from gpu_stack.tables.libraries import parse_library_name
from gpu_stack.tables.products import products
from gpu_stack.text import listed

_MIB_IN = {"k": 2**-10, "m": 1, "g": 2**10}
_MORE_THAN_ANY_GPU_MIB = 2**20
_SPARE_MIB = 2**11


class Facts:
    """Each property or plain attribute is a fact, which is text, or None when it is unknown or false."""

    def __init__(self, own: Sequence[LogMatch], context: Sequence[LogMatch], adviser: Adviser) -> None:
        self.matches = own
        self.context = context
        self.catalog = adviser.catalog
        self._values = {name: value for seen in reversed([*own, *context]) for name, value in seen.values.items()}
        # An exact text is found in joined lines, where a file's name may have stuck to the word before it.
        self._near = "\n".join(seen.values["near"] for seen in sorted(own[:3], key=lambda seen: seen.is_exact))
        self._installed = _installed(adviser, self._values.get("framework"))
        if self._installed and self._installed.framework:
            self._values.setdefault("framework", self._installed.framework)
        self.installed = self._installed.label if self._installed else None
        self.installed_for_cpu = self.installed if self._installed and self._installed.cpu_only else None
        self.adviser = copy(adviser)
        machine = self.machine = self.adviser.machine = self._completed(adviser.machine)

        self.text = " ".join(seen.text for seen in own)
        self.libraries = listed(seen.values["library"] for seen in own if "library" in seen.values)
        self.framework_title = framework_named(name).title if (name := self._values.get("framework")) else None
        self.windows = WINDOWS.system if machine.platform.is_windows else None
        self.wsl = "WSL" if machine.wsl else None
        self.jetson = "Jetson" if machine.jetson else None
        self.glibc = machine.glibc
        self.search_path = machine.platform.loader_variable
        self.toolkit = next((str(toolkit.path) for toolkit in machine.toolkits if toolkit.cuda), None)
        self.driver = machine.driver.version if machine.driver else None
        self.driver_cuda = driver.driver_cuda(machine)

        # Of several GPUs, the oldest counts.
        self.capability = self._values.get("capability") or min(known_gpus(machine), key=version_key, default=None)
        self.gpu = gpu_label(known_gpus(machine)[self.capability]) if self.capability else None
        self.serving_cuda = next(iter(cuda_table.releases_for(self.capability)), None) if self.capability else None
        self.first_cuda, self.dropping_cuda = _compiling_for(self.capability)
        target = self._values.get("target_capability")
        self.target_is_the_gpu = self.gpu if target == self.capability else None
        self.target_first_cuda, self.target_dropping_cuda = _compiling_for(target)

        if known_gpus(adviser.machine) and self.machine.gpus != adviser.machine.gpus:
            # The log is from another GPU, so a fix has to describe that one.
            options = replace(adviser.options, gpu=tuple(known_gpus(self.machine)))
            self.adviser.options = options if options.machine else replace(options, driver=self.driver)

    def get(self, name: str) -> str | None:
        return self._values.get(name) or getattr(self, name, None) or self._mark(name)

    def _mark(self, name: str) -> str | None:
        """What the lines near the error show of the program, or of where it ran."""
        pattern = common()["marks"].get(name)
        found = re.search(expanded(pattern), self._near, re.IGNORECASE) if pattern else None
        return found[found.lastindex or 0] if found else None

    def _completed(self, machine: Machine) -> Machine:
        """The log tells what the machine does not, as when it is read on a computer with no GPU."""
        capability, highest = self._values.get("capability"), self._values.get("driver_cuda")
        highest = highest or self._mark("stated_driver_cuda")
        if not (capability or known_gpus(machine)):
            capability = self._mark("stated_capability") or capability_of(self._mark("gpu_model") or "")
        if capability and capability not in known_gpus(machine):
            machine = replace(machine, gpus=(Gpu(None, capability),))
        if machine.driver is None and highest and (version := paired_driver(highest, machine.platform)):
            machine = replace(machine, driver=Driver(version, shorten(highest)))
        return machine

    @cached_property
    def _best_build(self) -> Program | None:
        name = self._values.get("framework")
        return best_build(self.machine, PackageRequirement(name, name), self.catalog) if name else None

    @property
    def pip(self) -> str | None:
        return self._best_build.command if self._best_build else None

    @property
    def pip_needs_stack(self) -> str | None:
        return self.pip if self._best_build and self._best_build.needs_stack else None

    @property
    def extension(self) -> str | None:
        return name.lower() if (name := self._mark("extension_name")) else None

    @property
    def sdist(self) -> str | None:
        """It goes into a command, so it is the table's word and not the log's."""
        return dict[str | None, str](common()["sdists"]).get(self.extension)

    @property
    def gpu_package_name(self) -> str | None:
        frame = self._mark("gpu_frame")
        return re.split(r"[\\/.]", frame)[0].replace("cpp_extension", "torch") if frame else None

    @property
    def memory_is_not_short(self) -> str | None:
        """The size of a refused request that would have fitted easily, or would fit nowhere."""
        size = self._mark("asked_memory")
        asked, free = _mib(size), _mib(self._mark("free_memory"))
        return size if asked > _MORE_THAN_ANY_GPU_MIB or free > 2 * asked + _SPARE_MIB else None

    @property
    def request_above_gpu(self) -> str | None:
        """The size of a single request that is larger than all the GPU's memory."""
        size = self._mark("asked_memory")
        return size if _mib(size) > _mib(self._mark("total_memory")) > 0 else None

    @property
    def dropping_cudnn(self) -> str | None:
        return self.dropping("cudnn")

    def dropping(self, add_on: str) -> str | None:
        """The release that dropped the GPU, if the driver is recent enough for that to be the one in use."""
        capability, versions = version_key(self.get("capability") or ""), self.catalog.versions(add_on)
        newest = self.catalog.versions(add_on, self.get("driver_cuda"))[:1]
        dropped = [
            each for each in versions if version_key(products()[add_on].floor("capability", each) or "") > capability
        ]
        return shorten(dropped[-1]) if capability and dropped and set(newest) <= set(dropped) else None

    @property
    def wanted_cudnn(self) -> str | None:
        """The releases that a program takes, given the one that it was built with and the one that it refused."""
        built, found = self._values.get("built_cudnn"), self._values.get("found_cudnn")
        if built is None:
            return None
        if found and shorten(found) == shorten(built):
            return floor_specifier(built)
        if found and major(found) == major(built) and version_key(found) > version_key(built):
            return f"=={shorten(built)}.*"
        return floor_specifier(shorten(built))

    @property
    def ptx_cuda(self) -> str | None:
        """The release that writes the refused version of PTX."""
        ptx = self._values.get("ptx_version")
        if ptx is None:
            return None
        table = common()["ptx"]
        series, _, minor = ptx.partition(".")
        return str(table["exceptions"].get(ptx, f"{int(series) + table['major_offset']}.{minor or 0}"))

    @property
    def runtime_cuda(self) -> str | None:
        """Where no line states it, a wheel's version may, as in 2.1.0+cu118, or the environment."""
        if stated := self._mark("stated_runtime_cuda"):
            return stated
        if digits := self._mark("wheel_flavour"):
            return f"{digits[:-1]}.{digits[-1]}"
        return self._installed.built_with_cuda if self._installed and self._installed.self_contained else None

    @property
    def newest_loaded_cuda(self) -> str | None:
        """The latest release that the program can be running on, given the libraries that it opened."""
        opened = (parse_library_name(seen.values.get("opened_library", "")) for seen in self.context)
        specifier = ",".join(library.cuda for library in opened if library and library.cuda)
        fitting = [row.cuda for row in cuda_table.releases() if specifier and satisfies(row.cuda, specifier)]
        return self.get("runtime_cuda") or max(fitting, key=version_key, default=None)

    @property
    def symbol_cuda(self) -> str | None:
        """nvJitLink's symbols end in the release that brought them."""
        parts = [self._values.get("major_version"), self._values.get("minor_version")]
        return ".".join(map(str, parts)) if all(parts) else None

    @property
    def cuda_for_next_gcc(self) -> str | None:
        limit = self._values.get("gcc_version")
        return next((row.cuda for row in cuda_table.releases() if limit and row.max_gcc > major(limit)), None)

    @property
    def other_driver(self) -> str | None:
        logged = next((seen.values["driver_cuda"] for seen in self.matches if "driver_cuda" in seen.values), None)
        if not logged or not self.driver_cuda or shorten(logged) == self.driver_cuda:
            return None
        return f"That is the log's driver. The advice is for {self.driver}, which goes up to CUDA {self.driver_cuda}."

    @property
    def driver_suffices(self) -> str | None:
        """The driver's version, where the numbers contradict an error that calls it too old."""
        if not self.driver or not self.driver_cuda or self.other_driver or self.get("built_cuda"):
            return None
        if required := self._mark("required_driver"):
            return self.driver if version_key(shorten(self.driver)) > version_key(required) else None
        cuda = self.get("runtime_cuda")
        is_refused = "driver_cuda" in self.matches[0].values
        return self.driver if cuda and not is_refused and not driver.is_above_driver(self.machine, cuda) else None

    @property
    def driver_for_gpu(self) -> str | None:
        conflict = driver.gpu_driver_conflict(self.machine)
        return f"{conflict.message} {conflict.remedy}" if conflict else None

    @property
    def get_driver(self) -> str:
        cuda = self._values.get("built_cuda") or self.ptx_cuda or self._values.get("runtime_cuda")
        known = cuda and driver.is_above_driver(self.machine, cuda)
        return driver.driver_advice(self.machine, driver.driver_wanted(self.machine, cuda) if cuda and known else None)


def _mib(size: str | None) -> float:
    """Only the unit's first letter counts: a match that ignores case also takes a Turkish i for the second."""
    number, unit = (size or "0 MiB").lower().split()
    return float(number) * _MIB_IN[unit[0]]


def _installed(adviser: Adviser, framework: str | None) -> Need | None:
    """The build that a log is about, where --for names an environment with that framework, or with only one."""
    needs = [need for target in adviser.targets(*adviser.options.for_) if target.environment for need in target.needs]
    builds = [need for need in needs if need.framework in ([framework] if framework else framework_names())]
    return builds[0] if len(builds) == 1 else None


def _compiling_for(capability: str | None) -> tuple[str | None, str | None]:
    """The first release that compiles for a GPU, and the one that dropped it."""
    releases = cuda_table.releases_for(capability, cuda_table.Support.EXACT) if capability else ()
    if not releases:
        return None, None
    later = (row.cuda for row in cuda_table.releases() if version_key(row.cuda) > version_key(releases[-1]))
    return releases[0], next(later, None)
