"""What the options, the user's files and the frameworks demand of the versions, each with its author."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from gpu_stack.errors import InputError
from gpu_stack.model.artifacts import UserArchive
from gpu_stack.model.platform import Platform
from gpu_stack.model.request import Need, Request
from gpu_stack.model.versions import satisfies, shorten, starts_with, version_key
from gpu_stack.resolve.wording import specifier_in_words
from gpu_stack.tables.components import canonical, exists_in

NO_CUDNN = "none"


@dataclass(frozen=True)
class Limit:
    who: str
    """With its verb: "--cuda asks for", "tensorflow 2.18 needs"."""
    what: str
    allows: Callable[[str], bool]

    def __str__(self) -> str:
        return f"{self.who} {self.what}"


@dataclass(frozen=True)
class FixedToolkit:
    """A CUDA that is settled before the search, and need not be in the catalog."""

    version: str
    statement: str
    way_out: str
    """How to get another CUDA."""
    foreign: bool = False
    """It is the user's own, so its faults do not stop us."""


@dataclass(frozen=True)
class Demands:
    cuda: tuple[Limit, ...] = ()
    cudnn: tuple[Limit, ...] = ()
    """With any of these, a stack must have cuDNN."""
    cudnn_barred: bool = False
    """The options leave cuDNN out, whatever a framework needs."""
    preferred_cuda: str | None = None
    toolkit: FixedToolkit | None = None
    cudnn_archive: UserArchive | None = None

    @property
    def toolkit_is_foreign(self) -> bool:
        return self.toolkit is not None and self.toolkit.foreign

    def with_need(self, need: Need) -> "Demands":
        cuda, cudnn = self.cuda, self.cudnn
        if need.cuda:
            cuda += (_needed(need.label, "CUDA", need.cuda),)
        if need.cudnn is not None and not self.cudnn_barred:
            cudnn += (_needed(need.label, "cuDNN", need.cudnn),)
        built_with = [shorten(version) for version in (self.preferred_cuda, need.built_with_cuda) if version]
        return replace(self, cuda=cuda, cudnn=cudnn, preferred_cuda=max(built_with, key=version_key, default=None))


def named_components(request: Request) -> tuple[str, ...]:
    return tuple(canonical(name) for name in (*request.only_components, *request.extra_components))


def archive_limit(archive: UserArchive) -> Limit:
    return _asked(archive.path.name, "cuDNN", shorten(archive.version, 3), verb="holds")


def read_demands(request: Request, platform: Platform) -> Demands:
    """The demands of everything but the frameworks. The archives must have been checked."""
    archives = {archive.product: archive for archive in request.archives}
    toolkit, archive = _fixed_toolkit(request, archives.get("cuda")), archives.get("cudnn")
    names = named_components(request)
    option = "--only" if request.only_components else "--with"
    cuda, cudnn = [], []
    if request.cuda:
        # Installed toolkits report their patch level in differing ways.
        cuda.append(_asked("--cuda", "CUDA", shorten(request.cuda, 2 if toolkit and toolkit.foreign else 3)))
    if not (toolkit and toolkit.foreign):
        cuda += [Limit(f"{option} asks for", name, partial(exists_in, name, platform=platform)) for name in names]
    if request.cudnn == NO_CUDNN and (archive or "cudnn" in names):
        message = "--cudnn none leaves cuDNN out, but another option asks for it."
        raise InputError("conflicting-options", message, "Leave out --cudnn none, or the option that names cuDNN.")
    if request.cudnn not in (None, NO_CUDNN):
        cudnn.append(_asked("--cudnn", "cuDNN", shorten(str(request.cudnn), 3)))
    if archive:
        cudnn.append(archive_limit(archive))
    if "cudnn" in names and not cudnn:
        cudnn.append(Limit(f"{option} asks for", "cuDNN", lambda _: True))
    built_for = archive.built_for_cuda if archive else None
    return Demands(
        cuda=tuple(cuda),
        cudnn=tuple(cudnn),
        cudnn_barred=request.cudnn == NO_CUDNN or bool(request.only_components and not cudnn),
        preferred_cuda=shorten(built_for) if built_for and "." in built_for else None,
        toolkit=toolkit,
        cudnn_archive=archive,
    )


def keeping_installed(demands: Demands, request: Request) -> Demands:
    """Holds on to the CUDA of our own stack, unless something demands another."""
    cuda = request.installed.cuda if request.installed else None
    if cuda is None or demands.toolkit or not all(limit.allows(cuda) for limit in demands.cuda):
        return demands
    way_out = "Name another release with --cuda to replace it, or use another --prefix."
    return replace(demands, toolkit=FixedToolkit(cuda, f"the stack in this folder has CUDA {cuda}", way_out))


def _fixed_toolkit(request: Request, archive: UserArchive | None) -> FixedToolkit | None:
    existing = request.existing
    if existing and existing.cuda:
        return FixedToolkit(
            existing.cuda,
            f"the toolkit in {existing.path} is CUDA {existing.cuda}",
            "That toolkit is never replaced. For another CUDA beside it, use a new --prefix, without --into-existing.",
            foreign=True,
        )
    if archive:
        statement = f"{archive.path.name} holds CUDA {archive.version}"
        return FixedToolkit(archive.version, statement, "Leave out that --archive, or give another release's.")
    return None


def _asked(who: str, title: str, short: str, verb: str = "asks for") -> Limit:
    return Limit(f"{who} {verb}", f"{title} {short}", partial(starts_with, short=short))


def _needed(who: str, title: str, specifier: str) -> Limit:
    return Limit(f"{who} needs", specifier_in_words(title, specifier), partial(satisfies, specifier=specifier))
