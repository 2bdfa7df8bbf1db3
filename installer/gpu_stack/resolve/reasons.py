"""Tells a beginner why each part of a selection is what it is."""

from collections.abc import Iterator

from gpu_stack.model.findings import Finding
from gpu_stack.model.request import Request
from gpu_stack.model.versions import shorten, version_key
from gpu_stack.resolve.assembly import Stack
from gpu_stack.resolve.contents import Contents
from gpu_stack.resolve.dead_ends import cudnn_partners
from gpu_stack.resolve.demands import Demands, named_components
from gpu_stack.resolve.driver import driver_cuda, is_above_driver
from gpu_stack.resolve.fit import cuda_conflicts, cudnn_conflicts, known_gpus
from gpu_stack.resolve.programs import Program
from gpu_stack.resolve.search import Search
from gpu_stack.resolve.wording import TITLES, gpu_label, listed, sentences
from gpu_stack.tables.components import product_of
from gpu_stack.tables.cuda import Support, headers_clash, support

_PROFILES = {
    "runtime": "the libraries that programs load",
    "dev": "the libraries, nvcc, headers and link libraries",
    "full": "everything but the driver",
}


def program_reasons(program: Program) -> tuple[str, ...]:
    need = program.need
    if need.cpu_only:
        return (f"{need.label} is a CPU build, so no CUDA will help it.",)
    evidence = (f"What {need.label} needs was read from {need.evidence}.",) if need.evidence else ()
    if need.self_contained:
        return (f"{need.label} brings its own CUDA, so it needs only the driver and nothing from us.", *program.reasons)
    return (*evidence, *program.reasons)


def stack_reasons(search: Search, demands: Demands, contents: Contents, stack: Stack) -> Iterator[str]:
    yield f"CUDA {stack.cuda}: {_why_cuda(search, demands, stack.cuda)}"
    for capability, gpu in known_gpus(search.machine).items():
        if support(stack.cuda, capability) == Support.SAME_MAJOR:
            yield f"This CUDA is older than {gpu_label(gpu)}, which runs its code for the same generation."
    if stack.cudnn:
        yield f"cuDNN {stack.cudnn}: {_why_cudnn(search, demands, stack.cuda, stack.cudnn)}"
    for product in stack.products:
        if product.name == "zlib":
            yield f"zlibwapi.dll: cuDNN {stack.cudnn} loads it on Windows, but does not include it."
        elif product.name == "nccl":
            yield f"NCCL {product.version}: the library for work across GPUs, built for this CUDA."
        elif product.name == "cuda" and contents.whole_profile:
            yield f"The {contents.profile} profile: {_PROFILES[contents.profile]}."
        elif product.name == "cuda":
            yield f"Components: {', '.join(product.components)}. --with and --profile add more."


def stack_notes(
    search: Search, demands: Demands, contents: Contents, stack: Stack, request: Request
) -> Iterator[Finding]:
    """Warnings about what the stack lacks."""
    machine = search.machine
    if stack.cudnn is None and contents.default_cudnn and not demands.cudnn_barred:
        built = search.allowed_cudnns(demands, stack.cuda)
        conflicts = cudnn_conflicts(machine, built[-1], stack.cuda) if built else []
        why = conflicts[0].message if conflicts else f"None is known for CUDA {shorten(stack.cuda)} on this system."
        yield Finding("no-cudnn", "warning", f"No cuDNN fits, so it is left out. {why}", "CUDA works without it.")
    named = [name for name in named_components(request) if product_of(name) == "cuda"]
    if named and demands.toolkit_is_foreign:
        message = f"Your own toolkit stays as it is, so {listed(named)} will not be added."
        yield Finding("toolkit-unchanged", "warning", message, "Use a new --prefix for a toolkit from us.")
    has_nvcc = any("nvcc" in product.components for product in stack.products)
    if has_nvcc and machine.glibc and headers_clash(stack.cuda, machine.glibc):
        message = f"nvcc {shorten(stack.cuda)} cannot compile against the headers of glibc {machine.glibc}."
        remedy = "The libraries work. To compile, use a newer CUDA, or a container with an older Linux."
        yield Finding("glibc-headers", "warning", message, remedy)


def _why_cuda(search: Search, demands: Demands, cuda: str) -> str:
    if demands.toolkit:
        return f"{demands.toolkit.statement}{', and it stays' if demands.toolkit.foreign else ''}."
    machine, highest = search.machine, driver_cuda(search.machine)
    limits = [str(limit) for limit in demands.cuda if limit.what.startswith(TITLES["cuda"])]
    if shorten(cuda) == demands.preferred_cuda:
        asked = listed(limits) if limits else "the cuDNN archive chooses it"
        return f"{asked}. {shorten(cuda)} is the release that it was built or tested with."
    fits = []
    if machine.driver and not is_above_driver(machine, cuda):
        fits.append(f"driver {machine.driver.version} runs (it goes up to CUDA {highest})")
    if known_gpus(machine) and not cuda_conflicts(machine, cuda):
        fits.append(f"supports {listed(map(gpu_label, known_gpus(machine).values()))}")
    if limits and len(search.allowed_cudas(demands)) == 1:
        return ", ".join([listed(limits), *[f"which {' and which '.join(fits)}"] * bool(fits)]) + "."
    choice = f"the {'best' if limits else 'newest'} release that {' and that '.join(fits or ['can be installed'])}."
    return sentences(f"{listed(limits)}. This is" if limits else "", choice, _passed_over(search, demands, cuda))


def _passed_over(search: Search, demands: Demands, cuda: str) -> str:
    """Why the next series that the driver would allow was not taken."""
    best = next(search.fitting_cudas(demands), cuda)
    if shorten(best) != shorten(cuda):
        return f"CUDA {shorten(best)} fits too, but cannot be downloaded from the allowed sources."
    if demands.preferred_cuda:
        return f"It is the nearest to CUDA {demands.preferred_cuda} that does."
    newer = [
        other
        for other in search.allowed_cudas(demands)
        if version_key(other)[:2] > version_key(cuda)[:2] and not is_above_driver(search.machine, other)
    ]
    conflicts = cuda_conflicts(search.machine, min(newer, key=version_key)) if newer else []
    if conflicts:
        return conflicts[0].message
    return cudnn_partners(search, demands) if newer and demands.cudnn else ""


def _why_cudnn(search: Search, demands: Demands, cuda: str, cudnn: str) -> str:
    if demands.cudnn_archive:
        return f"{demands.cudnn_archive.path.name} holds it."
    if search.installed and search.installed.cudnn == cudnn:
        return "the stack in this folder has it."
    asked = f"{listed(map(str, demands.cudnn))}. This is" if demands.cudnn else ""
    newer = [other for other in search.allowed_cudnns(demands, cuda) if version_key(other) > version_key(cudnn)]
    passed_over = ""
    if cudnn_conflicts(search.machine, cudnn, cuda):
        return sentences(asked, f"the nearest build for CUDA {shorten(cuda)}, though it does not fit.")
    if asked and len(search.allowed_cudnns(demands, cuda)) == 1:
        return f"{listed(map(str, demands.cudnn))}, and it fits CUDA {shorten(cuda)}."
    if newer:
        conflicts = cudnn_conflicts(search.machine, newer[-1], cuda)
        passed_over = (
            conflicts[0].message if conflicts else f"cuDNN {newer[-1]} cannot be downloaded from the allowed sources."
        )
    return sentences(
        asked, f"the newest {'such ' if asked else ''}build for CUDA {shorten(cuda)} that fits.", passed_over
    )
