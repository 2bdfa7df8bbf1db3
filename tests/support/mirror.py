"""A loopback mirror of tiny releases, made of compiled stand-in libraries, and a user's catalog that lists them."""

import hashlib
import tempfile
from functools import cache
from pathlib import Path

import pytest

from gpu_stack.catalog.catalog import load_catalog
from gpu_stack.catalog.entries import format_entries, table_path
from gpu_stack.host.system import current_platform, user_places
from gpu_stack.workflows.inputs import catalog_updates
from tests.support import packing
from tests.support.layouts import cudnn_header
from tests.support.requirements import ON_WINDOWS
from tests.support.server import FileServer
from tests.support.snapshot import snapshot
from tests.support.standins import standin

RELEASES = {"cuda": ("13.0.2", "12.9.1"), "cudnn": ("9.13.1", "9.12.0", "9.10.2")}
MACHINE = ("--driver", "580.95.05", "--gpu", "8.9")
SMALL = ("--profile", "runtime", "--only", "cudart,cudnn")
STACK = (*MACHINE, *SMALL, "--cuda", "13.0.2", "--cudnn", "9.13.1")
_LIBRARIES = ("cudart", "nvrtc", "cublas", "cudnn")


@cache
def library_file(component, version):
    """The name and bytes of a stand-in."""
    with tempfile.TemporaryDirectory() as folder:
        path = standin(component, version, Path(folder))
        return path.name, path.read_bytes()


def _archive(source, entry):
    component = entry.package.replace("runtime", "cudart")
    component = next((name for name in _LIBRARIES if name in component and "dev" not in component), None)
    files = {f"include/{entry.package}.h": f"/* {entry.release} */"}
    if component:
        name, content = library_file(component, entry.release)
        files[f"{'bin' if ON_WINDOWS else 'lib'}/{name}"] = content
    if component == "cudnn":
        files["include/cudnn_version.h"] = cudnn_header(entry.release)
    if source == "conda":
        return packing.conda(
            {f"{'Library/' * ON_WINDOWS}{path}": value for path, value in files.items()}, entry.package
        )
    return packing.wheel(
        {f"nvidia/{component or 'other'}/{path}": value for path, value in files.items()}, entry.package
    )


@cache
def _contents():
    """The served files, and each source's catalog table."""
    catalog, files, tables = load_catalog(current_platform()), {}, {}
    for source in ("wheels", "conda"):
        entries = []
        for entry in catalog.entries(source):
            if entry.release in RELEASES.get(entry.product, ()) and entry.sha256:
                content = _archive(source, entry)
                suffix = "conda" if source == "conda" else "whl"
                file = f"{entry.package}-{entry.release}-{entry.cuda.rstrip('+') or 0}.{suffix}"
                files[f"{source}/{entry.location}/{file}"] = content
                entries.append(entry._replace(file=file, size=len(content), sha256=hashlib.sha256(content).hexdigest()))
                page = f"{source}/{entry.location}/index.html"
                files[page] = files.get(page, b"") + f'<a href="{file}">{file}</a>\n'.encode()
        tables[source] = format_entries(entries)
    return files, tables


def teach_catalog():
    """Leaves what `update` would have learned from the mirror in the current home."""
    for source, table in _contents()[1].items():
        path = table_path(catalog_updates(), current_platform(), source)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(table)


@pytest.fixture
def mirror(home, monkeypatch):
    """Every source points at loopback, so nothing can reach the internet."""
    teach_catalog()
    with FileServer(dict(_contents()[0])) as server:
        monkeypatch.setenv("GPU_STACK_INDEX_URL", server.url("wheels"))
        monkeypatch.setenv("GPU_STACK_CONDA_CHANNEL", server.url("conda"))
        monkeypatch.setenv("GPU_STACK_NVIDIA_URL", server.url("nvidia"))
        yield server


def home_snapshot():
    """The home folder, less the cache and the support log, which are meant to outlast an uninstall."""
    places = user_places()
    lasting = [folder.relative_to(places.home).as_posix() for folder in (places.cache, places.state)]
    found = snapshot(places.home)
    if ON_WINDOWS:
        # The state folder is the data folder there.
        lasting = [lasting[0], f"{lasting[1]}/support.log"]
    return {
        path: entry
        for path, entry in found.items()
        if not any(
            path.startswith(folder) or (folder.startswith(f"{path}/") and entry[0] == "folder") for folder in lasting
        )
    }
