"""Words the way to get libraries that are missing."""

from collections.abc import Sequence

from gpu_stack.catalog.catalog import load_catalog
from gpu_stack.doctor.logs.spans import ANY
from gpu_stack.doctor.logs.supply import library_needs
from gpu_stack.doctor.machine.scene import Scene
from gpu_stack.errors import NoFitError
from gpu_stack.model.request import Need, Request, Selection, Target
from gpu_stack.model.versions import shorten
from gpu_stack.resolve.resolver import resolve
from gpu_stack.resolve.wording import sentences
from gpu_stack.tables.libraries import LibraryName
from gpu_stack.workflows.inputs import catalog_updates


def choose_for(target: Target, scene: Scene) -> Selection:
    """Raises NoFitError."""
    return resolve(scene.machine, Request(targets=(target,)), load_catalog(scene.machine.platform, catalog_updates()))


def install_advice(libraries: Sequence[LibraryName], scene: Scene) -> str:
    wanted = {library.component for library in libraries}
    if "zlibwapi" in wanted:
        return "`install-gpu-stack --into-existing --cudnn 8` adds cuDNN 8 with a 64-bit zlibwapi.dll."
    needs = {name: span for name, span in (library_needs(libraries) or {}).items() if span != ANY}
    others = sorted(wanted - {"cudnn"})
    need = Need("The program", cuda=needs.get("cuda", ""), cudnn=needs.get("cudnn"), components=("cudart", *others))
    try:
        selection = choose_for(Target(needs=(need,)), scene)
    except NoFitError as error:
        return sentences(error.message, error.remedy)
    words = ["install-gpu-stack", "--cuda", shorten(str(selection.cuda))]
    words += ["--cudnn", shorten(selection.cudnn)] if selection.cudnn else []
    words += ["--with", ",".join(others)] if others else []
    return f"Run `{' '.join(words)}`."
