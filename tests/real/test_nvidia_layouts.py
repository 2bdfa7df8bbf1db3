"""NVIDIA's own packagings, filled with the real binaries of its wheels and served from loopback."""

import hashlib
import json
import zipfile

import pytest

from tests.real.programs import runtime_version_built_by
from tests.support import packing
from tests.support.command import ask
from tests.support.server import FileServer

COMPILER = ("--cuda", "13.0.2", "--cudnn", "none", "--only", "nvcc,cudart")
PACKAGES = {
    "nvidia_cuda_nvcc": "cuda_nvcc",
    "nvidia_nvvm": "libnvvm",
    "nvidia_cuda_crt": "cuda_crt",
    "nvidia_cuda_runtime": "cuda_cudart",
    "nvidia_cuda_cccl": "cuda_cccl",
}


@pytest.fixture
def components(tmp_path):
    """Each component's files, by NVIDIA's name for it."""
    ask("download", *COMPILER, "--to", tmp_path / "wheels")
    found = {}
    for path in (tmp_path / "wheels").rglob("*.whl"):
        with zipfile.ZipFile(path) as wheel:
            found[PACKAGES[path.name.partition("-")[0]]] = {
                name.removeprefix("nvidia/cu13/"): packing.Program(
                    wheel.read(name), 0o755 if "/bin/" in name else 0o644
                )
                for name in wheel.namelist()
                # libnvvm itself is large, and nvcc does not load it.
                if name.startswith("nvidia/cu13/") and not name.endswith("/") and "libnvvm.so" not in name
            }
    return found


def test_redistributable_archives_are_learned_and_installed(components, tmp_path):
    manifest, served = {}, {}
    for package, files in components.items():
        top = f"{package}-linux-x86_64-13.0.2-archive"
        archive = packing.tar({f"{top}/{name}": file for name, file in {**files, "LICENSE": "terms"}.items()}, "xz")
        path = f"{package}/linux-x86_64/{top}.tar.xz"
        listing = {"relative_path": path, "sha256": hashlib.sha256(archive).hexdigest(), "size": str(len(archive))}
        manifest[package] = {"version": "13.0.2", "linux-x86_64": listing}
        served[f"cuda/redist/{path}"] = archive
    served["cuda/redist/redistrib_13.0.2.json"] = json.dumps(manifest).encode()
    with FileServer(served) as server:
        source = ("--source", "nvidia", "--nvidia-url", server.url(), "--cache-dir", tmp_path / "cache")
        ask("update", *source)
        installed = ask(*COMPILER, *source, "--prefix", tmp_path / "cuda")
    assert {artifact["source"] for artifact in installed["artifacts"]} == {"nvidia"}
    assert runtime_version_built_by(tmp_path / "cuda", tmp_path) == 13000


def test_a_run_file_is_unpacked_and_never_run(components, tmp_path):
    files = {
        f"builds/{package}/{'targets/x86_64-linux/' * name.startswith(('include/', 'lib/'))}{name}": file
        for package, members in components.items()
        for name, file in members.items()
    }
    installer = tmp_path / "cuda_13.0.2_580.95.05_linux.run"
    installer.write_bytes(packing.makeself({**files, "builds/EULA.txt": "terms"}))
    ask(*COMPILER, "--archive", installer, "--offline", "--prefix", tmp_path / "cuda", cwd=tmp_path)
    assert runtime_version_built_by(tmp_path / "cuda", tmp_path) == 13000
    assert not list(tmp_path.rglob("was-run"))
