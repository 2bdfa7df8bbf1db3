"""Whether the driver and the GPUs can run what is installed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpu_stack.doctor.machine.copies import Copy
from gpu_stack.doctor.machine.remedies import choose_for
from gpu_stack.doctor.machine.scene import Scene, Subject
from gpu_stack.errors import NoFitError
from gpu_stack.model.findings import Finding
from gpu_stack.model.request import FrameworkWish, Target
from gpu_stack.model.versions import major
from gpu_stack.resolve import driver, fit
from gpu_stack.resolve.wording import listed, sentences

_ANOTHER = "`install-gpu-stack plan` shows a stack that fits this machine as it is."


def hardware_findings(scene: Scene, copies: Sequence[Copy]) -> Iterator[Finding]:
    machine = scene.machine
    if conflict := driver.gpu_driver_conflict(machine):
        yield conflict
    taken = [copy for copy in copies if copy.taken and copy.version]
    cudas = [str(copy.version) for copy in taken if copy.product == "cuda"]
    for copy in taken:
        version = str(copy.version)
        if copy.product == "cuda":
            subject = f"CUDA {version} in {copy.path.parent}"
            conflicts = fit.cuda_conflicts(machine, version, subject)
            if not conflicts and driver.is_above_driver(machine, version):
                yield driver.compatibility_warning(machine, version, subject)
        else:
            # Its build is known only when there is no choice.
            is_plain = len({major(cuda) for cuda in cudas}) == 1
            conflicts = fit.cudnn_conflicts(machine, version, cudas[0]) if is_plain else []
        yield from (replace(each, remedy=sentences(each.remedy, _ANOTHER)) for each in conflicts)


def program_findings(scene: Scene) -> Iterator[Finding]:
    for subject in scene.subjects:
        yield from (
            _cpu_build(subject, scene) if subject.need.cpu_only else _misfit(Target(needs=(subject.need,)), scene)
        )
    installed = {subject.need.framework for subject in scene.subjects}
    for wish in (wish for target in scene.targets for wish in target.wishes if wish.framework not in installed):
        yield from _misfit(Target(wishes=(wish,)), scene)
        if not wish.installed:
            message = f"{wish.package} was not found in the active Python, so only its table entry was checked."
            remedy = f"Name its environment with --for, or see `install-gpu-stack plan --for {wish.framework}`."
            yield Finding("framework-not-examined", "info", message, remedy)


def _misfit(target: Target, scene: Scene) -> Iterator[Finding]:
    try:
        choose_for(target, scene)
    except NoFitError as error:
        yield Finding(error.code, "error", error.message, error.remedy.replace(fit.FORCE_HINT, "").strip())


def _cpu_build(subject: Subject, scene: Scene) -> Iterator[Finding]:
    need = subject.need
    if need.framework is None:
        yield Finding("cpu-build", "warning", f"{need.label} does not use CUDA, so no CUDA will change what it does.")
        return
    wish = FrameworkWish(need.framework, need.framework, python=subject.python.version if subject.python else None)
    try:
        commands = choose_for(Target(wishes=(wish,)), scene).framework_commands
        remedy = f"Uninstall it, and get a GPU build: {listed(f'`{command}`' for command in commands)}"
    except NoFitError as error:
        remedy = error.message
    message = f"{need.label} is a CPU build. No CUDA will make it use the GPU."
    yield Finding("cpu-build", "error" if subject.named else "warning", message, remedy)
