import io
import random
import threading
import tracemalloc
import zipfile
from contextlib import suppress
from functools import partial
from hashlib import sha256

import py7zr
import pytest

from gpu_stack.archives.metadata import read_package
from gpu_stack.archives.reader import read_members
from gpu_stack.errors import Cancelled, InputError
from tests.support import packing
from tests.support.packing import HardLink, Link, Program
from tests.support.requirements import posix_only

LIBRARY = random.Random(1).randbytes(30_000)
LONG_NAME = f"include/{'long/' * 40}头.h"
FILES = {"lib/a.so.1": LIBRARY, "lib/a.so": Link("a.so.1"), "bin/tool": Program(b"run"), LONG_NAME: b"h", "empty": b""}
UNPACKED = {**FILES, "lib/a.so": "a.so.1", "bin/tool": b"run"}
FORMS = {
    **{f"tar.{suffix}": partial(packing.tar, compression=suffix) for suffix in packing.COMPRESSORS},
    "zip": packing.zip_archive,
    "zip, stored": partial(packing.zip_archive, method=zipfile.ZIP_STORED),
    "zip, lzma": partial(packing.zip_archive, method=zipfile.ZIP_LZMA),
    "wheel": packing.wheel,
    "conda": packing.conda,
    "conda, older": packing.conda_bz2,
    "deb": packing.deb,
    "deb, zstd": partial(packing.deb, compression="zst"),
    "local repo": lambda files: packing.local_repo_deb({"libcudnn8.deb": packing.deb(files)}),
    "run": packing.makeself,
    "run, plain": partial(packing.makeself, compression=""),
    "run, nested": packing.nested_makeself,
    "7z": packing.seven_zip,
    "exe": packing.windows_installer,
}
every_form = pytest.mark.parametrize("pack", FORMS.values(), ids=FORMS)


@every_form
def test_every_form_gives_the_same_members(unpack, save, pack, tmp_path):
    data = pack(FILES)
    assert unpack(data, wanted=FILES.__contains__) == UNPACKED
    assert unpack(lambda: io.BytesIO(data), wanted=LONG_NAME.__eq__) == {LONG_NAME: b"h"}
    members = {member.name: member for member in read_members(save(data), "a", scratch=tmp_path)}
    assert [name for name in FILES if members[name].kind == "file" and members[name].executable] == ["bin/tool"]
    assert members["lib/a.so.1"].size == len(LIBRARY)


@every_form
def test_an_archive_cut_short_is_named(unpack, pack):
    data = pack(FILES)
    for size in (30, 600, len(data) // 2, len(LIBRARY) - 1):
        with pytest.raises(InputError, match=r"the\.file"):
            unpack(data[:size])


@every_form
def test_a_changed_byte_never_ends_in_another_error(unpack, pack):
    data, chance = pack({"a": b"text" * 50, "b": Link("a")}), random.Random(2)
    for place in chance.sample([place for place, byte in enumerate(data) if byte], 60):
        with suppress(InputError):
            unpack(lambda: io.BytesIO(data[:place] + chance.randbytes(1) + data[place + 1 :]))  # noqa: B023
    assert unpack(data)["b"] == "a"


@pytest.mark.parametrize("form", [form for form in FORMS if form not in ("tar.", "run, plain")])
def test_changed_content_is_caught_where_there_is_a_checksum(unpack, form):
    data = bytearray(FORMS[form](FILES))
    data[len(data) * 2 // 3] ^= 1
    with pytest.raises(InputError, match=r"the\.file is damaged"):
        unpack(bytes(data))


def test_a_broken_tar_header_is_not_taken_for_the_end(unpack):
    data = packing.tar({"a": b"1", "b": b"2"}, "")
    for broken in (data[:1024], data[:1024] + b"x" + data[1025:]):
        with pytest.raises(InputError, match="damaged"):
            unpack(broken)


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"", "is empty"),
        (b"\n<!DOCTYPE html><html>Log in", "is a web page"),
        (b"just text", "is not an archive"),
        (b"MZ" + bytes(500), "is a Windows program"),
        (b"#!/bin/sh\necho", "is a script"),
        (packing.COMPRESSORS["gz"](b"no tar" * 200), "no valid tar"),
    ],
    ids=range(6),
)
def test_other_files_are_called_what_they_are(unpack, data, said):
    with pytest.raises(InputError, match=said):
        unpack(data)


def test_a_missing_file(unpack, tmp_path):
    with pytest.raises(InputError, match=r"Cannot read the\.file"):
        unpack(tmp_path / "gone")


@pytest.mark.parametrize("hidden_names", [False, True])
def test_an_encrypted_7z(unpack, hidden_names):
    buffer = io.BytesIO()
    with py7zr.SevenZipFile(buffer, "w", password="secret", header_encryption=hidden_names) as archive:
        archive.writestr("text", "a")
    with pytest.raises(InputError, match="password"):
        unpack(buffer.getvalue())


def test_an_encrypted_zip(unpack):
    data = bytearray(packing.zip_archive({"a": b"text"}))
    data[data.index(b"PK\x01\x02") + 8] |= 1
    with pytest.raises(InputError, match="password"):
        unpack(bytes(data))


def test_a_wheel_offers_its_recorded_hashes(save, tmp_path):
    member = next(read_members(save(packing.wheel({"a": LIBRARY})), "a", scratch=tmp_path))
    assert member.sha256 == sha256(LIBRARY).hexdigest()


def test_names_from_powershell_and_hard_links(unpack):
    assert unpack(packing.zip_archive({"cuda\\bin\\": b"", "cuda\\bin\\a.dll": b"1"})) == {"cuda/bin/a.dll": b"1"}
    assert unpack(packing.tar({"./a": b"1", "./d/b": HardLink("./a")})) == {"a": b"1", "d/b": "a"}


def test_inner_packages_are_told_apart_and_the_driver_stays_shut(save, unpack, tmp_path):
    debs = {f"cuda-{major}.deb": packing.deb({"usr/lib/a.so": major}) for major in ("11", "12")}
    members = read_members(save(packing.local_repo_deb(debs)), "a", scratch=tmp_path, wanted="usr/lib/a.so".__eq__)
    assert [member.container for member in members] == list(debs)
    assert not any("libcuda" in name for name in unpack(packing.nested_makeself(FILES)))


@posix_only("links need a privilege on Windows")
def test_an_unpacked_folder(unpack, tmp_path):
    lib = tmp_path / "cuda" / "lib"
    lib.mkdir(parents=True)
    (lib / "a.so.1").write_bytes(b"1")
    (lib / "a.so").symlink_to(lib / "a.so.1")
    assert unpack(lib.parent) == {"lib/a.so": "a.so.1", "lib/a.so.1": b"1"}


@pytest.mark.parametrize("form", ["zip, stored", "tar.", "run, plain"])
def test_what_is_not_wanted_is_not_read(unpack, form):
    sizes = []

    class Counted(io.BytesIO):
        def read(self, size=-1):
            data = super().read(size)
            sizes.append(len(data))
            return data

    data = FORMS[form]({"large": bytes(8 * 2**20), "small": b"1"})
    assert unpack(lambda: Counted(data), wanted="small".__eq__) == {"small": b"1"}
    assert sum(sizes) < 2 * 2**20


@pytest.mark.parametrize("form", ["zip", "tar.gz", "tar.xz", "conda", "7z"])
def test_memory_does_not_follow_a_member_s_size(save, tmp_path, form):
    path = save(FORMS[form]({"zeros": bytes(24 * 2**20)}))
    tracemalloc.start()
    try:
        members = read_members(path, "a", scratch=tmp_path, wanted="zeros".__eq__)
        assert sum(len(chunk) for member in members for chunk in member.chunks()) == 24 * 2**20
        assert tracemalloc.get_traced_memory()[1] < 16 * 2**20
    finally:
        tracemalloc.stop()


def test_cancelling_interrupts_a_skip(unpack):
    cancelled = threading.Event()
    data = packing.tar({"large": random.Random(0).randbytes(2 * 2**20)})
    with pytest.raises(Cancelled):
        unpack(data, wanted=lambda name: cancelled.set(), cancelled=cancelled)


@pytest.mark.parametrize(
    ("form", "told"),
    [
        ("wheel", ("wheel", "nvidia-cudnn-cu12", "9.1.0.70", "manylinux2014_x86_64")),
        ("conda", ("conda", "cudnn", "7.6.5.32", "linux-64")),
        ("conda, older", ("conda", "cudnn", "7.6.5.32", "linux-64")),
        ("deb", ("deb", "libcudnn8", "8.9.7.29-1+cuda12.2", "amd64")),
        ("run", ("run", "NVIDIA CUDA PACKAGE", "", "")),
        ("tar.gz", ("tar", "", "", "")),
        ("zip", ("zip", "", "", "")),
        ("exe", ("exe", "", "", "")),
    ],
)
def test_what_a_package_says_of_itself(save, form, told):
    package = read_package(save(FORMS[form](FILES)))
    assert (package.format, package.name, package.version, package.platform) == told
