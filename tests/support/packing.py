"""Builds small archives of every form. Each function returns the bytes.

`files` maps names to bytes, text, `Program`, `Link`, `HardLink`, or a TarInfo for anything stranger.
"""

import base64
import bz2
import gzip
import hashlib
import io
import json
import lzma
import random
import stat
import struct
import sys
import tarfile
import zipfile
import zlib
from dataclasses import dataclass

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


@dataclass(frozen=True)
class Program:
    content: bytes
    mode: int = 0o755


@dataclass(frozen=True)
class Link:
    target: str


@dataclass(frozen=True)
class HardLink:
    target: str


COMPRESSORS = {
    "": bytes,
    "gz": lambda data: gzip.compress(data, 1, mtime=0),
    "bz2": lambda data: bz2.compress(data, 1),
    "xz": lambda data: lzma.compress(data, preset=0),
    "zst": lambda data: zstd.compress(data, options={zstd.CompressionParameter.checksum_flag: 1}),
}


def _content_and_mode(value):
    if isinstance(value, Link):
        return value.target.encode(), stat.S_IFLNK | 0o777
    if isinstance(value, Program):
        return value.content, stat.S_IFREG | value.mode
    return value.encode() if isinstance(value, str) else value, stat.S_IFREG | 0o644


def tar(files, compression="gz"):
    """`compression` is gz, xz, bz2, zst, or empty."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT, encoding="utf-8") as archive:
        for name, value in files.items():
            info, content = value if isinstance(value, tarfile.TarInfo) else tarfile.TarInfo(), b""
            info.name = name
            if isinstance(value, Link | HardLink):
                info.type = tarfile.SYMTYPE if isinstance(value, Link) else tarfile.LNKTYPE
                info.linkname = value.target
            elif info is not value:
                content, info.mode = _content_and_mode(value)
                info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return COMPRESSORS[compression](buffer.getvalue())


def zip_archive(files, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, value in files.items():
            content, mode = _content_and_mode(value)
            info = zipfile.ZipInfo(name)
            info.create_system, info.external_attr = 3, mode << 16
            archive.writestr(info, content, method, 1)
    return buffer.getvalue()


def wheel(files, name="nvidia-cudnn-cu12", version="9.1.0.70", platform="manylinux2014_x86_64", requires=()):
    folder = f"{name.replace('-', '_')}-{version}.dist-info"
    requirements = "".join(f"Requires-Dist: {requirement}\n" for requirement in requires)
    files = {
        **files,
        f"{folder}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requirements}",
        f"{folder}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-{platform}\n",
    }
    record = ""
    for path, value in files.items():
        content, _ = _content_and_mode(value)
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
        record += f"{path},sha256={digest},{len(content)}\n"
    return zip_archive({**files, f"{folder}/RECORD": f"{record}{folder}/RECORD,,\n"})


def _conda_info(files, name, version, subdir, depends):
    index = {"name": name, "version": version, "build": "0", "build_number": 0, "subdir": subdir, "depends": depends}
    info = {path: value for path, value in files.items() if path.startswith("info/")}
    return {"info/index.json": json.dumps(index), **info}


def conda(files, name="cudnn", version="7.6.5.32", subdir="linux-64", depends=()):
    """The newer kind, .conda."""
    info = _conda_info(files, name, version, subdir, depends)
    package = {path: value for path, value in files.items() if path not in info}
    parts = {
        "metadata.json": '{"conda_pkg_format_version": 2}',
        f"pkg-{name}-{version}-0.tar.zst": tar(package, "zst"),
        f"info-{name}-{version}-0.tar.zst": tar(info, "zst"),
    }
    return zip_archive(parts, zipfile.ZIP_STORED)


def conda_bz2(files, name="cudnn", version="7.6.5.32", subdir="linux-64", depends=()):
    return tar({**_conda_info(files, name, version, subdir, depends), **files}, "bz2")


def deb(files, name="libcudnn8", version="8.9.7.29-1+cuda12.2", architecture="amd64", compression="xz"):
    control = f"Package: {name}\nVersion: {version}\nArchitecture: {architecture}\nDescription: A test\n package\n"
    parts = {
        "debian-binary": b"2.0\n",
        "control.tar.gz": tar({"./control": control}),
        f"data.tar.{compression}".rstrip("."): tar({f"./{path}": value for path, value in files.items()}, compression),
    }
    return b"!<arch>\n" + b"".join(
        f"{part:<16}{0:<12}{0:<6}{0:<6}{100644:<8}{len(data):<10}`\n".encode() + data + b"\n" * (len(data) % 2)
        for part, data in parts.items()
    )


def local_repo_deb(debs, name="cudnn-local-repo-ubuntu2204-8.9.7.29"):
    """`debs` maps file names to what `deb` returned."""
    files = {f"var/{name}/{file}": content for file, content in debs.items()}
    return deb({f"var/{name}/cudnn-local-08A7D361-keyring.gpg": b"key", **files}, name, "1.0-1")


def makeself(files, label="NVIDIA CUDA PACKAGE", compression="gz"):
    """A .run. From CUDA 10.1 the toolkit is under builds/. If it is ever run, it leaves a file `was-run`."""
    payload = tar({f"./{path}": value for path, value in files.items()}, compression)
    script = (
        "#!/bin/sh\n# This script was generated using Makeself 2.1.4\n"
        f'label="{label}"\nfilesizes="{len(payload)}"\n'
        'offset=`head -n 7 "$0" | wc -c | tr -d " "`\n: > was-run\nexit 1\n'
    )
    return script.encode() + payload


def nested_makeself(files, inner="cuda-linux.10.0.130-24817639.run"):
    """A .run as up to CUDA 10.0: the toolkit is a second one, beside the driver's."""
    driver = makeself({"libcuda.so.410.48": b"driver"})
    inners = {"run_files/NVIDIA-Linux-x86_64-410.48.run": driver, f"run_files/{inner}": makeself(files)}
    return makeself({"cuda-installer.pl": Program(b"#!/usr/bin/perl\n"), **inners}, compression="")


def windows_installer(files, bcj2=False):
    """An .exe: a stub that holds a false signature as the real ones do, the 7z archive, then a certificate."""
    stub = b"MZ" + random.Random(0).randbytes(9000) + b"7z\xbc\xaf\x27\x1c" + bytes(1234)
    return stub + seven_zip(files, bcj2) + b"certificate" * 20


def seven_zip(files, bcj2=False):
    """Written out here, since py7zr cannot write BCJ2 and 7-Zip is not everywhere."""
    entries = {name: _content_and_mode(value) for name, value in files.items()}
    contents = [content for content, _ in entries.values() if content]
    joined = b"".join(contents)
    packs = [lzma.compress(joined, lzma.FORMAT_RAW, filters=[{"id": lzma.FILTER_LZMA2, "preset": 0}])]
    coders, sizes = b"\x01\x21\x21\x01\x10", _number(len(joined))
    if bcj2:
        # 7-Zip's own arrangement, but with the empty streams of calls and jumps stored.
        coders = b"\x04" + b"\x01\x00" * 2 + b"\x21\x21\x01\x10" + b"\x14\x03\x03\x01\x1b\x04\x01"
        coders += bytes([5, 0, 4, 1, 3, 2, 2, 6, 1, 0])
        sizes = b"\x00\x00" + sizes * 2
        packs += [_bcj2_choices(joined), b"", b""]
    streams = b"\x04\x06\x00" + _number(len(packs)) + b"\x09" + b"".join(_number(len(pack)) for pack in packs) + b"\x00"
    streams += b"\x07\x0b\x01\x00" + coders + b"\x0c" + sizes + b"\x00"
    streams += b"\x08\x0d" + _number(len(contents)) + b"\x09" + b"".join(_number(len(item)) for item in contents[:-1])
    streams += b"\x0a\x01" + b"".join(struct.pack("<I", zlib.crc32(item)) for item in contents) + b"\x00\x00"
    header = b"\x01" + streams + _seven_zip_listing(entries) + b"\x00"
    body = b"".join(packs)
    start = struct.pack("<QQI", len(body), len(header), zlib.crc32(header))
    return b"7z\xbc\xaf\x27\x1c\x00\x04" + struct.pack("<I", zlib.crc32(start)) + start + body + header


def _seven_zip_listing(entries):
    empty = [not content for content, _ in entries.values()]
    properties = {0x0E: _bits(empty), 0x0F: _bits([True] * sum(empty))} if any(empty) else {}
    properties[0x11] = b"\x00" + "".join(f"{name}\0" for name in entries).encode("utf-16-le")
    properties[0x15] = b"\x01\x00" + b"".join(struct.pack("<I", mode << 16 | 0x8020) for _, mode in entries.values())
    listed = b"".join(bytes([kind]) + _number(len(value)) + value for kind, value in properties.items())
    return b"\x05" + _number(len(entries)) + listed + b"\x00"


def _bcj2_choices(data):
    """BCJ2's range-coded stream that says "not converted" at every call and jump: all zeros, and just enough."""
    odds, span, size, previous = {}, 0xFFFFFFFF, 5, 0
    for byte in data:
        if byte & 0xFE == 0xE8 or (previous == 0x0F and byte & 0xF0 == 0x80):
            context = previous if byte == 0xE8 else 256 if byte == 0xE9 else 257
            chance = odds.get(context, 1024)
            span, odds[context] = (span >> 11) * chance, chance + ((2048 - chance) >> 5)
            if span < 2**24:
                span, size = span << 8, size + 1
        previous = byte
    return bytes(size)


def _number(value):
    return bytes([value]) if value < 0x80 else b"\xff" + struct.pack("<Q", value)


def _bits(flags):
    return bytes(
        sum(0x80 >> bit for bit, flag in enumerate(flags[start : start + 8]) if flag)
        for start in range(0, len(flags), 8)
    )
