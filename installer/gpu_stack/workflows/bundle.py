"""Writes an offline bundle: a folder of archives with their lock file."""

import shutil
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from gpu_stack.catalog.tools import UNPACKER, unpacker_artifacts
from gpu_stack.deploy.owners import owner_of
from gpu_stack.errors import InputError
from gpu_stack.fetch.downloader import Download
from gpu_stack.host import files
from gpu_stack.model.artifacts import Artifact, Offer, Product
from gpu_stack.model.options import Options
from gpu_stack.model.progress import Progress
from gpu_stack.model.results import Installed, Plan
from gpu_stack.workflows.fetching import Fetching
from gpu_stack.workflows.lockfile import lock_text, write_lock
from gpu_stack.workflows.pinned import BUNDLE_LOCK
from gpu_stack.workflows.planning import Planner
from gpu_stack.workflows.preflight import check_download


def write_bundle(options: Options, folder: Path, progress: Progress, confirm: Callable[[Plan], None]) -> Installed:
    planner = Planner(options, progress)
    plan = planner.plan_for_elsewhere()
    selection, platform = plan.selection, plan.machine.platform
    if not selection.products:
        raise InputError("nothing-to-download", " ".join(selection.reasons), "There is nothing to put in a bundle.")
    # The machine with no network cannot fetch the program that opens NVIDIA's .exe installers.
    tools = unpacker_artifacts(platform) if any(each.file.endswith(".exe") for each in selection.artifacts) else ()
    present = {artifact for artifact in (*selection.artifacts, *tools) if _is_in(folder, artifact)}
    lock = folder / BUNDLE_LOCK
    text = lock_text(selection, platform).encode()
    if present.issuperset((*selection.artifacts, *tools)) and lock.is_file() and lock.read_bytes() == text:
        return Installed(replace(plan, downloads=(), would_change=False))
    plan = replace(plan, downloads=tuple(artifact for artifact in plan.downloads if artifact not in present))
    check_download(plan, planner, folder)
    confirm(plan)
    products = (*selection.products, *([Product(UNPACKER, "1", (), (Offer("conda", tools),))] if tools else []))
    progress.step("Downloading")
    fetching = Fetching(
        replace(selection, products=products), planner.supply, _arrived, skip=_owners(products, present)
    )
    downloads = fetching.run()
    files.make_folders(folder)
    for artifact, path in downloads:
        _copy(path, folder / artifact.file)
    selection = replace(selection, products=fetching.selection.products[: len(selection.products)])
    # The lock file comes last, so a bundle that was cut short is never taken for a whole one.
    write_lock(lock, selection, platform)
    return Installed(replace(plan, selection=selection, findings=(*plan.findings, *fetching.findings)), changed=True)


def _owners(products: tuple[Product, ...], artifacts: set[Artifact]) -> set[str]:
    return {
        owner_of(product, each) for product in products for each in product.offers[0].artifacts if each in artifacts
    }


def _is_in(folder: Path, artifact: Artifact) -> bool:
    path = folder / artifact.file
    return path.is_file() and files.sha256_of(path) == artifact.sha256


def _arrived(_product: Product, download: Download, _cancelled: threading.Event) -> tuple[Artifact, Path]:
    return download.artifact, download.wait()


def _copy(source: Path, target: Path) -> None:
    """Not a hard link, through which a change to the bundle would reach the cache."""
    scratch = files.scratch_name(target)
    try:
        shutil.copyfile(source, scratch)
        files.set_mode(scratch, 0o644)
        files.sync_file(scratch)
        files.rename(scratch, target)
    finally:
        files.remove(scratch)
