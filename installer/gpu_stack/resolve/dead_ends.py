"""Explains why no stack meets some demands, and finds the nearest one that works."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from gpu_stack.errors import NoFitError
from gpu_stack.model.findings import Finding
from gpu_stack.model.machine import Machine
from gpu_stack.model.versions import major, shorten, version_key
from gpu_stack.resolve.archives import right_file
from gpu_stack.resolve.demands import Demands, Limit
from gpu_stack.resolve.driver import DRIVER_TOO_OLD
from gpu_stack.resolve.fit import FORCE_HINT, cuda_conflicts, cudnn_conflicts, known_gpus, refusal
from gpu_stack.resolve.search import Search
from gpu_stack.resolve.wording import TITLES, gpu_label, listed, sentences, span
from gpu_stack.tables.cuda import releases_for

_SIDE_BY_SIDE = "Change one of them, or install two stacks side by side, with one command and --prefix for each."


def no_stack_error(search: Search, demands: Demands) -> NoFitError:
    if conflict := contradiction(search, demands):
        return refusal(conflict)
    way_out = demands.toolkit.way_out if demands.toolkit else ""
    conflict = machine_conflict(search, demands)
    if demands.cudnn and not (demands.cuda or demands.toolkit):
        conflict = replace(conflict, message=f"{cudnn_partners(search, demands)} {conflict.message}")
    return refusal(conflict, _nearest(search, demands), way_out, FORCE_HINT)


def cudnn_partners(search: Search, demands: Demands) -> str:
    """A sentence that names the CUDA releases for which the demanded cuDNN was built."""
    any_cuda = replace(demands, cuda=(), toolkit=None)
    partners = [cuda for cuda in search.allowed_cudas(any_cuda) if search.allowed_cudnns(any_cuda, cuda)]
    return f"{listed(limit.what for limit in demands.cudnn)} goes with CUDA {span(partners)}." if partners else ""


def contradiction(search: Search, demands: Demands) -> Finding | None:
    """Why no machine at all could meet these demands."""
    cudas = search.allowed_cudas(demands)
    if not cudas:
        if toolkit := demands.toolkit:
            limit = next(limit for limit in demands.cuda if not limit.allows(toolkit.version))
            return Finding("versions-disagree", "error", f"{limit}, but {toolkit.statement}.", toolkit.way_out)
        return _unmet("cuda", demands.cuda, search.catalog.versions("cuda"), search.machine)
    if not demands.cudnn or any(search.allowed_cudnns(demands, cuda) for cuda in cudas):
        return None
    archive = demands.cudnn_archive
    known = (*search.catalog.versions("cudnn"), *([shorten(archive.version, 3)] if archive else ()))
    if not any(all(limit.allows(cudnn) for limit in demands.cudnn) for cudnn in known):
        return _unmet("cudnn", demands.cudnn, known, search.machine)
    return _no_such_pair(search, demands, cudas[0])


def machine_conflict(search: Search, demands: Demands) -> Finding:
    """The conflict of the stack that comes closest. A driver can be changed, so that conflict counts least."""
    if mixed := _mixed_gpus(search.machine):
        return mixed
    cudnn_faults: dict[str, list[Finding] | None] = {}
    options = []
    for cuda in search.allowed_cudas(demands):
        series = shorten(cuda)
        if series not in cudnn_faults:
            cudnn_faults[series] = _least_cudnn_conflicts(search, demands, cuda)
        if (of_cudnn := cudnn_faults[series]) is not None:
            conflicts = cuda_conflicts(search.machine, cuda) + of_cudnn
            options.append((_lasting(conflicts), 0 if _lasting(conflicts) else major(cuda), conflicts))
    return min(options, key=lambda option: option[:2])[2][0]


def _least_cudnn_conflicts(search: Search, demands: Demands, cuda: str) -> list[Finding] | None:
    """None when the demanded cuDNN has no build for this CUDA."""
    if not demands.cudnn:
        return []
    each = (cudnn_conflicts(search.machine, cudnn, cuda) for cudnn in search.allowed_cudnns(demands, cuda))
    return min(each, key=_lasting, default=None)


def _lasting(conflicts: Sequence[Finding]) -> int:
    return sum(conflict.code != DRIVER_TOO_OLD for conflict in conflicts)


def _unmet(product: str, limits: Sequence[Limit], known: Sequence[str], machine: Machine) -> Finding:
    for limit in limits:
        if not any(map(limit.allows, known)):
            message = f"{limit}, which is not known for {machine.platform.name}."
            remedy = sentences(
                _neighbours(product, limit, known),
                "`install-gpu-stack list --available` shows what there is, and `install-gpu-stack update` learns more.",
            )
            return Finding("unknown-release", "error", message, remedy)
    clashes = (
        pair for pair in combinations(limits, 2) if not any(pair[0].allows(v) and pair[1].allows(v) for v in known)
    )
    first, *others = next(clashes, tuple(limits))
    message = f"No one {TITLES[product]} will do: {first}, but {listed(map(str, others))}."
    return Finding("versions-disagree", "error", message, _SIDE_BY_SIDE)


def _neighbours(product: str, limit: Limit, known: Sequence[str]) -> str:
    wanted = version_key(limit.what)
    older = max((version for version in known if version_key(version) < wanted), key=version_key, default=None)
    newer = min((version for version in known if version_key(version) > wanted), key=version_key, default=None)
    near = [version for version in (older, newer) if version]
    return f"The nearest is {TITLES[product]} {listed(near, 'or')}." if wanted and near else ""


def _no_such_pair(search: Search, demands: Demands, cuda: str) -> Finding:
    no_match = f"no CUDA for it is known on {search.machine.platform.name}"
    wanted = demands.toolkit.statement if demands.toolkit else listed(map(str, demands.cuda or [no_match]))
    if archive := demands.cudnn_archive:
        built = f"CUDA {archive.built_for_cuda}" if archive.built_for_cuda else "another CUDA"
        message = f"{archive.path.name} holds cuDNN {archive.version} for {built}, but {wanted}."
        return Finding("wrong-archive", "error", message, _right_cudnn(search, demands, cuda))
    message = f"There is no such pair: {listed(map(str, demands.cudnn))}, and {wanted}."
    usable = search.usable_cudnns(Demands(), cuda)
    remedy = sentences(
        f"The newest that fits CUDA {shorten(cuda)} here is cuDNN {usable[0]} (--cudnn {usable[0]})." if usable else "",
        cudnn_partners(search, demands),
        demands.toolkit.way_out if demands.toolkit else "",
    )
    return Finding("no-such-pair", "error", message, remedy)


def _right_cudnn(search: Search, demands: Demands, cuda: str) -> str:
    assert demands.cudnn_archive
    return right_file(search.catalog, demands.cudnn_archive, cuda, search.cudnns_instead_of_archive(demands, cuda))


def _mixed_gpus(machine: Machine) -> Finding | None:
    gpus = known_gpus(machine)
    for old, new in combinations(sorted(gpus, key=version_key), 2):
        for_old, for_new = releases_for(old), releases_for(new)
        if for_old and for_new and not set(for_old) & set(for_new):
            return Finding(
                "gpus-disagree",
                "error",
                f"No CUDA serves both GPUs: {gpu_label(gpus[old])} stops at CUDA {for_old[-1]}, "
                f"and {gpu_label(gpus[new])} needs CUDA {for_new[0]} or newer.",
                f"Choose for one of them with --gpu {new} or --gpu {old}, "
                "and hide the other with CUDA_VISIBLE_DEVICES.",
            )
    return None


def _nearest(search: Search, demands: Demands) -> str:
    """Gives up the cuDNN, then the CUDA, then both."""
    for looser in (
        replace(demands, cudnn=(), cudnn_archive=None),
        replace(demands, cuda=(), toolkit=None),
        Demands(),
    ):
        if cuda := next(search.fitting_cudas(looser), None):
            if demands.cudnn_archive and not looser.cudnn_archive:
                return f"CUDA {shorten(cuda)} works here. {_right_cudnn(search, demands, cuda)}"
            cudnn = next(iter(search.usable_cudnns(looser, cuda)), "none")
            option = f" --cudnn {cudnn}" if demands.cudnn else ""
            return f"The nearest that works here as it is: --cuda {shorten(cuda)}{option}."
    return ""
