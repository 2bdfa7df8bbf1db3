"""Turns a lock file or a bundle into a selection for this machine."""

from dataclasses import replace
from pathlib import Path

from gpu_stack.errors import InputError, NoFitError
from gpu_stack.host.files import sha256_of
from gpu_stack.model.artifacts import USER_SUPPLIED, Artifact, Offer
from gpu_stack.model.machine import Machine
from gpu_stack.model.options import Options
from gpu_stack.model.request import Request, Selection
from gpu_stack.model.versions import shorten, starts_with
from gpu_stack.resolve.fit import check_fit
from gpu_stack.workflows.lockfile import read_lock
from gpu_stack.workflows.stacks import absolute

BUNDLE_LOCK = "gpu-stack.lock"
_RECOPY = "Copy the whole folder again, or make it anew with `install-gpu-stack download --to DIR`."


def lock_path(options: Options) -> Path | None:
    if not options.from_:
        return absolute(options.lock) if options.lock else None
    bundle = absolute(options.from_)
    if not bundle.is_dir():
        remedy = f"Give --from the folder that holds {BUNDLE_LOCK}. If it came as a tar or zip file, unpack that first."
        raise InputError("bad-bundle", f"The bundle {bundle} is not a folder.", remedy)
    if options.lock:
        return absolute(options.lock)
    if not (bundle / BUNDLE_LOCK).is_file():
        raise InputError("bad-bundle", f"{bundle} is not a whole bundle: {BUNDLE_LOCK} is missing.", _RECOPY)
    return bundle / BUNDLE_LOCK


def pinned_selection(lock: Path, options: Options, machine: Machine, request: Request) -> Selection:
    selection, platform = read_lock(lock)
    if platform != machine.platform:
        raise NoFitError(
            "wrong-platform",
            f"{lock} is for {platform.name}, and this machine is {machine.platform.name}.",
            f"Make one with --platform {machine.platform.name}. To plan for the other, add --platform {platform.name}.",
        )
    _refuse_contradictions(lock, selection, request)
    _check_toolkit(lock, selection, request)
    if selection.cuda is None:
        return selection
    findings = check_fit(machine, selection.cuda, selection.cudnn, force=request.force, require_gpu=request.require_gpu)
    reasons = (f"{lock} pins these versions, and each archive by its SHA-256.",)
    selection = replace(selection, reasons=reasons, findings=findings)
    return _with_files(selection, options, request)


def _refuse_contradictions(lock: Path, selection: Selection, request: Request) -> None:
    components = {name for product in selection.products for name in product.components}
    asked = {
        "--cuda": not request.cuda or starts_with(selection.cuda or "", request.cuda),
        "--cudnn": _names_cudnn(request.cudnn, selection.cudnn),
        "--profile": request.profile in (None, selection.profile),
        "--with": components.issuperset(request.extra_components),
        "--only": components.issuperset(request.only_components),
    }
    if contradicting := [option for option, agrees in asked.items() if not agrees]:
        raise InputError(
            "contradicts-lock",
            f"{' and '.join(contradicting)} asks for something else than {lock} pins "
            f"(CUDA {selection.cuda}, cuDNN {selection.cudnn or 'none'}, {selection.profile} profile).",
            "Leave that out, or write a new lock file with `install-gpu-stack plan --write-lock FILE`.",
        )


def _names_cudnn(asked: str | None, pinned: str | None) -> bool:
    if asked is None:
        return True
    return pinned is None if asked == "none" else starts_with(pinned or "", shorten(asked, 3))


def _check_toolkit(lock: Path, selection: Selection, request: Request) -> None:
    """A lock made for the user's own toolkit needs that toolkit, and a lock with one cannot go on top of another."""
    brings_toolkit = any(product.name == "cuda" for product in selection.products)
    existing = request.existing
    if existing and brings_toolkit:
        raise NoFitError(
            "lock-has-toolkit",
            f"{lock} pins a whole CUDA {selection.cuda}, and {existing.path} already holds a toolkit of your own.",
            "Choose an empty --prefix, or make the lock file with this same --prefix, so that it pins only cuDNN.",
        )
    if selection.cuda and not brings_toolkit and shorten((existing and existing.cuda) or "") != shorten(selection.cuda):
        raise NoFitError(
            "lock-needs-toolkit",
            f"{lock} adds to an existing CUDA {shorten(selection.cuda)} toolkit, and the prefix holds none.",
            "Name that toolkit with --prefix or --into-existing.",
        )


def _with_files(selection: Selection, options: Options, request: Request) -> Selection:
    """Points each artifact at the user's or the bundle's copy of it, where there is one."""
    given = {sha256_of(path): path for path in map(absolute, options.archive) if path.is_file()}
    used: set[Path] = set()

    def located(product: str, artifact: Artifact) -> Artifact:
        if artifact.sha256 in given:
            used.add(given[artifact.sha256])
            return replace(artifact, path=given[artifact.sha256])
        if artifact.sha256 is None:
            for archive in request.archives:
                if archive.product == product and starts_with(artifact.version, archive.version):
                    used.add(archive.path)
                    return replace(artifact, path=archive.path, size=archive.size, sha256=archive.sha256)
        elif options.from_:
            return replace(artifact, path=absolute(options.from_) / artifact.file)
        return artifact

    products = []
    for product in selection.products:
        artifacts = tuple(located(product.name, artifact) for artifact in product.offers[0].artifacts)
        products.append(replace(product, offers=(Offer(product.offers[0].source, artifacts),)))
    selection = replace(selection, products=tuple(products))
    if unused := [path for path in map(absolute, options.archive) if path not in used]:
        raise InputError(
            "contradicts-lock",
            f"{unused[0]} is not one of the archives that the lock file pins.",
            "Give the very file that the lock file was made with, or leave out --archive.",
        )
    _check_bundle(selection)
    _check_sources(selection, request)
    return selection


def _check_bundle(selection: Selection) -> None:
    """The checksums are checked while unpacking, which also comes before any change."""
    faults = []
    for artifact in selection.artifacts:
        if artifact.path and not artifact.path.exists():
            faults.append(f"{artifact.path} is missing")
        elif artifact.path and artifact.path.is_file() and artifact.size not in (None, artifact.path.stat().st_size):
            faults.append(f"{artifact.path} has {artifact.path.stat().st_size} bytes instead of {artifact.size}")
    if faults:
        raise InputError("bad-bundle", f"The bundle is incomplete or damaged: {'; '.join(faults)}.", _RECOPY)


def _check_sources(selection: Selection, request: Request) -> None:
    for artifact in selection.artifacts:
        if artifact.path is None and artifact.source not in (*request.sources, USER_SUPPLIED):
            raise NoFitError(
                "source-not-allowed",
                f"The lock file takes {artifact.file} from {artifact.source}, which --source does not allow.",
                f"Add {artifact.source} to --source, or write a new lock file with these sources.",
            )
