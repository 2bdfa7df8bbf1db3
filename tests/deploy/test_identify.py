import hashlib
import platform

import pytest

from gpu_stack.deploy.identify import identify_archive
from gpu_stack.errors import InputError
from tests.support import packing
from tests.support.compile import compile_c, library_name
from tests.support.layouts import (
    LINUX_CUDNN_FORMS,
    cudnn_folder,
    cudnn_header,
    cudnn_windows_installer,
    dev_deb,
    make_tree,
    named,
    runtime_deb,
    samples_deb,
)
from tests.support.requirements import ON_WINDOWS, posix_only

THIS_SYSTEM = "windows" if ON_WINDOWS else "linux"
THIS_ARCH = platform.machine().replace("AMD64", "x86_64")


@pytest.fixture
def identify(tmp_path):
    def facts(path):
        found = identify_archive(path, scratch=tmp_path / "scratch")
        return found.product, found.version, found.system, found.built_for_cuda

    return facts


def build_cudnn(folder, cudart, *flags):
    source = f"long cudnnGetCudartVersion(void) {{ return {cudart}; }}"
    return compile_c(source, folder / library_name("cudnn", 7), *flags)


@pytest.mark.parametrize("form", [form for form in LINUX_CUDNN_FORMS if form != "tgz"])
def test_every_form_is_told_by_content_under_any_name(identify, saved, form):
    *facts, cuda = identify(saved("download (1).solitairetheme8", LINUX_CUDNN_FORMS[form]("library")))
    assert facts == ["cudnn", "8.9.7", "linux"]
    assert cuda.split(".")[0] == "12"


@pytest.mark.parametrize("optimisation", ["-O0", "-O2"])
def test_the_library_is_believed_before_the_name(tmp_path, saved, optimisation):
    library = build_cudnn(tmp_path, 10010, optimisation)
    files = {"cuda/include/cudnn.h": cudnn_header("7.6.5"), f"cuda/lib/{library.name}": library.read_bytes()}
    content = packing.zip_archive(files)
    found = identify_archive(saved("cudnn-10.2-osx-ppc64le-v7.1.zip", content), scratch=tmp_path / "scratch")
    assert (found.version, found.built_for_cuda, found.system, found.arch) == ("7.6.5", "10.1", THIS_SYSTEM, THIS_ARCH)
    assert (found.size, found.sha256) == (len(content), hashlib.sha256(content).hexdigest())
    assert not list((tmp_path / "scratch").iterdir())


def test_imports_tell_the_cuda_when_the_code_does_not(tmp_path, identify):
    name = library_name("cublas", 11)
    cublas = compile_c("int cublasCreate(void) { return 0; }", tmp_path / name, f"-Wl,-soname,{name}")
    source = "int cublasCreate(void); int cudnnCreate(void) { return cublasCreate(); }"
    compile_c(source, tmp_path / "folder" / library_name("cudnn", 8), cublas)
    assert identify(tmp_path / "folder") == ("cudnn", "8", THIS_SYSTEM, "11")


def test_a_name_that_agrees_with_the_library_may_widen_it_to_the_major(tmp_path, identify):
    folder = tmp_path / "cudnn-linux-x86_64-7.6.5.32_cuda12-archive"
    build_cudnn(folder, 12020)
    assert identify(folder) == ("cudnn", "7.6.5", THIS_SYSTEM, "12")


@pytest.mark.parametrize(
    ("name", "files", "expected"),
    [
        (
            "cudnn-8.0-windows10-x64-v5.0-ga",
            {"cuda/bin/cudnn64_5.dll": "", "cuda/include/cudnn.h": cudnn_header("5.0.5")},
            ("5.0.5", "windows", "8.0"),
        ),
        ("cudnn-10.2-windows10-x64-v7.6.5.32.zip", named("cuda/bin/cudnn64_7.dll"), ("7.6.5", "windows", "10.2")),
        ("a.zip", named("cudnn.h", "cudnn.lib", "cudnn64_65.dll"), ("1.0.0", "windows", "6.5")),
        (
            "cudnn-9.0-osx-x64-v7.zip",
            named("cuda/lib/libcudnn.7.dylib", "cuda/lib/libcudnn_static.a") | {"cudnn.h": cudnn_header("7.0.5")},
            ("7.0.5", "macos", "9.0"),
        ),
        ("a.zip", cudnn_folder(top="cuda"), ("8.9.7", "linux", None)),
    ],
)
def test_names_fill_in_what_the_contents_leave_open(identify, saved, name, files, expected):
    assert identify(saved(name, packing.zip_archive(files))) == ("cudnn", *expected)


@pytest.mark.parametrize("pack", [runtime_deb, dev_deb])
def test_debian_packages(tmp_path, saved, pack):
    found = identify_archive(saved("a", pack()), scratch=tmp_path)
    assert (found.version, found.system, found.arch, found.built_for_cuda) == ("8.9.7", "linux", "x86_64", "12.2")


def test_an_installer_for_several_cudas_names_none(identify, saved):
    assert identify(saved("setup", cudnn_windows_installer())) == ("cudnn", "9.8.0", "windows", None)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a", packing.nested_makeself({"bin/nvcc": "", "version.txt": "CUDA Version 9.0.176\n"}), ("9.0.176", "linux")),
        (
            "cuda_11.7.0_linux.run",
            packing.makeself(
                {"builds/cuda_nvcc/bin/nvcc": "", "builds/version.json": '{"cuda": {"version": "11.8.0"}}'}
            ),
            ("11.8.0", "linux"),
        ),
        (
            "cuda_10.2.89_441.22_win10 (1).exe",
            packing.windows_installer({"nvcc/bin/nvcc.exe": "x", "nvcc/include/cuda.h": "#define CUDA_VERSION 10020"}),
            ("10.2.89", "windows"),
        ),
    ],
    ids=["nested run", "run", "exe"],
)
def test_cuda_installers(identify, saved, name, content, expected):
    assert identify(saved(name, content)) == ("cuda", *expected, None)


@posix_only("needs a library for Linux")
def test_reading_stops_once_everything_is_known(tmp_path, identify, saved):
    files = {"cudnn.h": cudnn_header("7.6.5"), "libcudnn.so.7": build_cudnn(tmp_path, 10020).read_bytes()}
    cut_short = packing.tar(files | {"libcudnn_static.a": bytes(8 * 2**20)}, "")[: -(2**20)]
    assert identify(saved("a", cut_short)) == ("cudnn", "7.6.5", "linux", "10.2")


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (samples_deb("libcudnn7-doc"), "docs-only-archive"),
        (packing.tar(named("cudnn_samples_v7/mnistCUDNN/Makefile")), "docs-only-archive"),
        (
            packing.makeself(named("libcuda.so.550.54", "nvidia-smi"), "NVIDIA Accelerated Graphics Driver"),
            "unknown-archive",
        ),
        (packing.zip_archive(named("holiday.jpg", "version.txt")), "unknown-archive"),
        (packing.zip_archive(named("libcudnn.so")), "unknown-archive-version"),
    ],
    ids=["doc deb", "samples", "driver", "other", "no version"],
)
def test_what_cannot_be_installed_is_named(identify, saved, content, code):
    with pytest.raises(InputError, match="mystery") as refusal:
        identify(saved("mystery", content))
    assert refusal.value.code == code


def test_a_toolkits_folder_is_cuda_even_with_cudnn_in_it(tmp_path, identify):
    files = {
        "include/cudnn.h": cudnn_header("7.6.5"),
        "lib64/libcudart.so.10.2.89": "",
        "version.txt": "CUDA Version 10.2.89",
    }
    assert identify(make_tree(tmp_path / "cuda", files)) == ("cuda", "10.2.89", "linux", None)


def test_a_folder_with_two_releases_is_refused(tmp_path, identify):
    files = {f"v{version}/include/cudnn_version.h": cudnn_header(version) for version in ("9.10.2", "9.8.0")}
    with pytest.raises(InputError, match=r"more than one cuDNN: 9\.8\.0, 9\.10\.2"):
        identify(make_tree(tmp_path / "CUDNN", files))
