"""The user's own files: whether they suit the machine, and which file would."""

from collections.abc import Sequence

from gpu_stack.catalog.catalog import Catalog
from gpu_stack.errors import InputError, NoFitError
from gpu_stack.model.artifacts import USER_SUPPLIED, Artifact, Offer, UserArchive
from gpu_stack.model.platform import Platform
from gpu_stack.model.request import Request
from gpu_stack.model.versions import major, shorten
from gpu_stack.resolve.wording import TITLES
from gpu_stack.tables.components import TOOLKIT


def check_archives(request: Request) -> None:
    """Several files of one product, such as a runtime and a dev package, must be of one build."""
    first: dict[str, UserArchive] = {}
    for archive in request.archives:
        other = first.setdefault(archive.product, archive)
        cudas = {major(each.built_for_cuda) for each in (archive, other) if each.built_for_cuda}
        if shorten(archive.version, 3) != shorten(other.version, 3) or len(cudas) > 1:
            message = f"{other.path.name} holds {_contents(other)}, but {archive.path.name} holds {_contents(archive)}."
            raise InputError("archives-disagree", message, "Give --archive the files of one release only.")
    if "cuda" in first and request.existing and request.existing.cuda:
        raise NoFitError(
            "versions-disagree",
            f"{first['cuda'].path.name} holds a CUDA toolkit, but {request.existing.path} has one that is not ours.",
            "That toolkit is never replaced. Use a new --prefix, without --into-existing.",
        )


def check_suits(archive: UserArchive, platform: Platform, catalog: Catalog, cuda: str, usable: Sequence[str]) -> None:
    """Refuses a file for another system, architecture or CUDA. `usable` are the releases that could replace it."""
    if archive.system != platform.system or archive.arch not in (None, platform.arch):
        made_for = "-".join(filter(None, (archive.system, archive.arch)))
        message = f"{archive.path.name} holds {_contents(archive)} on {made_for}, but this is {platform.name}."
    elif archive.built_for_cuda and major(archive.built_for_cuda) != major(cuda):
        message = f"{archive.path.name} holds {_contents(archive)}, but the stack has CUDA {cuda}."
    else:
        return
    raise NoFitError("wrong-archive", message, right_file(catalog, archive, cuda, usable))


def right_file(catalog: Catalog, archive: UserArchive, cuda: str, usable: Sequence[str]) -> str:
    """Names the file to fetch instead: the same release if it is usable, else the best that is."""
    same = [version for version in usable if version == shorten(archive.version, 3)]
    for version in (*same, *usable):
        if offer := catalog.manual_offer(archive.product, version, cuda=cuda):
            file = offer.artifacts[0]
            return f"The right file is {file.file}, from {file.location}. Or leave out --archive."
    return f"Leave out --archive, or give it {TITLES[archive.product]} for CUDA {shorten(cuda)} on this system."


def archive_offer(archives: Sequence[UserArchive]) -> Offer:
    """The files of one product. One that was named twice counts once."""
    distinct = {archive.sha256 or archive.path: archive for archive in archives}
    return Offer(USER_SUPPLIED, tuple(map(_artifact, distinct.values())))


def _artifact(archive: UserArchive) -> Artifact:
    component = TOOLKIT if archive.product == "cuda" else archive.product
    name = archive.path.name or archive.product
    return Artifact(component, archive.version, USER_SUPPLIED, name, archive.size, archive.sha256, path=archive.path)


def _contents(archive: UserArchive) -> str:
    built_for = f" for CUDA {archive.built_for_cuda}" if archive.built_for_cuda and archive.product != "cuda" else ""
    return f"{TITLES[archive.product]} {archive.version}{built_for}"
