"""Which profile and components go into the tree."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpu_stack.model.artifacts import PROFILES, Profile
from gpu_stack.model.platform import Platform
from gpu_stack.model.request import Need, Request
from gpu_stack.resolve.demands import named_components
from gpu_stack.tables.components import exists_in, product_of, profile_components, with_dependencies
from gpu_stack.tables.cudnn import needs_zlibwapi


@dataclass(frozen=True)
class Contents:
    platform: Platform
    profile: Profile
    whole_profile: bool
    """All that the profile lists, and not only `names`."""
    names: tuple[str, ...]
    default_cudnn: bool
    """cuDNN comes if one fits, though nothing demands it."""

    def components(self, product: str, cuda: str, cudnn: str | None) -> tuple[str, ...]:
        """This product's share of a stack, with dependencies."""
        names = [name for name in self.names if exists_in(name, cuda, self.platform)]
        if self.whole_profile:
            names += profile_components(self.profile, cuda, self.platform)
        if cudnn:
            names += ["cudnn", "zlibwapi"] if needs_zlibwapi(cudnn, self.platform) else ["cudnn"]
        complete = with_dependencies(names, cuda, self.platform, self.profile)
        return tuple(name for name in complete if product_of(name) == product)


def choose_contents(request: Request, needs: Sequence[Need], platform: Platform) -> Contents:
    """A request on a stack of ours amends it: nothing is dropped, and no default is added."""
    installed = request.installed if request.installed and request.installed.products else None
    names = list(named_components(request))
    if not request.only_components:
        names += [name for need in needs for name in need.components]
    names += [archive.product for archive in request.archives if archive.product == "nccl"]
    # nvcc is of no use without headers, and a toolkit that has cuDNN's must not lose them.
    wants_headers = "nvcc" in names or bool(request.existing and request.existing.has_cudnn_headers)
    profile = request.profile or ("runtime" if (needs or installed) and not wants_headers else "dev")
    if installed:
        profile = max(profile, installed.profile, key=PROFILES.index)
        # zlibwapi follows the cuDNN release, which may change.
        names += [name for product in installed.products if product.name != "zlib" for name in product.components]
    is_plain = not (needs or installed or request.only_components)
    whole_profile = is_plain or bool(request.profile and not request.only_components)
    default_cudnn = is_plain or bool(installed and installed.cudnn)
    return Contents(platform, profile, whole_profile, tuple(name for name in names if name != "cudnn"), default_cudnn)
