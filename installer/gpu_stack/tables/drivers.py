"""Which NVIDIA driver runs which CUDA."""

from functools import cache

from gpu_stack.model.platform import Platform
from gpu_stack.model.versions import major, shorten, version_key
from gpu_stack.tables import load_manifest


def is_jetson_driver(driver: str, platform: Platform) -> bool:
    """Jetson boards number their drivers apart from desktop and server ones."""
    jetson = load_manifest("drivers")["jetson"]
    if platform.is_windows:
        return False
    return major(driver) in jetson["branches"] or (
        platform.arch == "aarch64" and major(driver) < jetson["arm_branches_below"]
    )


def driver_reaches(driver: str, floor: str) -> bool:
    """A driver given by its branch alone, as in 525, counts as any release of that branch."""
    return version_key(driver) >= version_key(floor)[: len(version_key(driver))]


@cache
def max_cuda_for(driver: str, platform: Platform) -> str | None:
    """The highest CUDA of a driver that does not report it. A branch newer than the table counts as its last."""
    if is_jetson_driver(driver, platform):
        return None
    for row in reversed(load_manifest("drivers")["branches"]):
        floor = minimum_driver(row["cuda"], platform)
        if major(driver) >= row["branch"] and floor and driver_reaches(driver, floor):
            return str(row["cuda"])
    return None


def last_branch_for(capability: str) -> int | None:
    """The last driver branch for a retired GPU."""
    rows = load_manifest("drivers")["last_branches"]
    return next((row["branch"] for row in rows if version_key(capability) < version_key(row["below_capability"])), None)


@cache
def minimum_driver(cuda: str, platform: Platform) -> str | None:
    """The lowest driver that runs this release at all, if only by minor-version compatibility."""
    wanted = (*version_key(cuda), 0, 0)
    for row in reversed(load_manifest("drivers")["minimums"]):
        if version_key(row["from"]) <= wanted:
            return str(row[platform.system]) if major(row["from"]) == major(cuda) else None
    return None


@cache
def paired_driver(cuda: str, platform: Platform) -> str | None:
    """The first driver with full support for this release, when it is known."""
    for row in load_manifest("drivers")["branches"]:
        if row["cuda"] == shorten(f"{cuda}.0") and platform.system in row:
            known = (row[platform.system], minimum_driver(cuda, platform) or "0")
            return str(max(known, key=version_key))
    return None
