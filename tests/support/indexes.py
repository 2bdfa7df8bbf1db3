"""Tiny Python packages on the loopback mirror, with folders of it standing for the vendors' indexes."""

import hashlib
import io
import os
import tarfile
from urllib.parse import quote

from tests.support import packing
from tests.support.standins import TORCH

ONNX_RUNTIME = "def get_available_providers():\n    return {!r}\n"


def unset_pip_and_uv(monkeypatch):
    """Their variables may name this machine's own indexes."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)


def publish(mirror, name, version, requires=(), files=None, *, index="wheels", hashed=True, tag="py3-none-any"):
    module = name.replace("-", "_")
    files = {f"{module}/__init__.py": f"VERSION = {version!r}\n"} if files is None else files
    content, file = packing.wheel(files, name, version, "any", requires), f"{module}-{version}-{tag}.whl"
    return publish_file(mirror, name, file, content, index=index, hashed=hashed)


def source_archive(name, version, files, requires=()):
    """Its file's name, and its bytes."""
    stem, content = f"{name.replace('-', '_')}-{version}", io.BytesIO()
    about = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    about += "".join(f"Requires-Dist: {each}\n" for each in requires)
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for path, text in {"PKG-INFO": about, **files}.items():
            member = tarfile.TarInfo(f"{stem}/{path}")
            member.size, member.mtime = len(text.encode()), 1_700_000_000
            archive.addfile(member, io.BytesIO(text.encode()))
    return f"{stem}.tar.gz", content.getvalue()


def publish_file(mirror, name, file, content, *, index="wheels", hashed=True):
    fragment = f"#sha256={hashlib.sha256(content).hexdigest()}" if hashed else ""
    page = f"{index}/{name}/index.html"
    mirror.files[f"{index}/{name}/{file}"] = content
    mirror.files[page] = mirror.files.get(page, b"") + f'<a href="{quote(file)}{fragment}">{file}</a>\n'.encode()
    return f"{index}/{name}/{file}"


def publish_onnxruntime(mirror, version="1.28.0"):
    """As the real ones do, both builds hold the same module."""
    for name, provider in (("onnxruntime", "CPU"), ("onnxruntime-gpu", "CUDA")):
        files = {"onnxruntime/__init__.py": ONNX_RUNTIME.format([f"{provider}ExecutionProvider"])}
        publish(mirror, name, version, ["numpy"], files | {f"onnxruntime/{provider}.txt": provider})


def publish_torch(mirror, version, flavour, *, index=None, **options):
    """With its torchvision. A flavour for CUDA requires its own runtime and cuDNN, from the usual index."""
    cuda = None if flavour == "cpu" else f"{flavour[2:-1]}.{flavour[-1]}"
    parts = [f"nvidia-{part}-{flavour[:4]}" for part in ("cuda-runtime", "cudnn") if cuda]
    for part in parts:
        publish(mirror, part, "0.1")
    code = f"""{TORCH}
from . import version
backends = Space(cudnn=Space(version=lambda: 91000))
cuda.is_available = lambda: 'STANDIN_ON_CPU' not in os.environ
"""
    files = {"torch/__init__.py": code, "torch/version.py": f"__version__ = '{version}+{flavour}'\ncuda = {cuda!r}\n"}
    index, vision = index or f"torch/{flavour}", f"0.{int(version.split('.')[1]) + 15}.0+{flavour}"
    publish(mirror, "torchvision", vision, [f"torch=={version}"], index=index, **options)
    requires = ["numpy", *(f"{part}==0.1" for part in parts)]
    return publish(mirror, "torch", f"{version}+{flavour}", requires, files, index=index, **options)
