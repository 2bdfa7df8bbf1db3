"""cuDNN into a toolkit that we did not install."""

import pytest

from gpu_stack.errors import InputError, NoFitError
from gpu_stack.model.platform import WINDOWS
from tests.support import packing
from tests.support.deploying import artifact_at, deploy, product, roll_back
from tests.support.layouts import (
    LINUX_CUDNN_FORMS,
    cudnn_folder,
    cudnn_windows_installer,
    dev_deb,
    listing,
    make_tree,
    named,
    runtime_deb,
)
from tests.support.packing import Link
from tests.support.requirements import posix_only
from tests.support.snapshot import snapshot

needs_links = posix_only("a Linux toolkit has symbolic links")

TARGET = "targets/x86_64-linux"
TOOLKITS = {
    "lib64": ("include", "lib64", {}),
    "lib": ("include", "lib", {}),
    "lib64 is a link": ("include", "lib", {"lib64": Link("lib")}),
    "targets": (
        f"{TARGET}/include",
        f"{TARGET}/lib",
        {"include": Link(f"{TARGET}/include"), "lib64": Link(f"{TARGET}/lib")},
    ),
    "targets alone": (f"{TARGET}/include", f"{TARGET}/lib", {}),
    "debian": (
        "include",
        "lib/x86_64-linux-gnu",
        named("lib64/ld-linux-x86-64.so.2", "include/x86_64-linux-gnu/cudnn_v7.h"),
    ),
}


def make_toolkit(root, kind="targets"):
    """A toolkit with cuDNN 7 in it, and a stray library of cuDNN 6."""
    include, lib, others = TOOLKITS[kind]
    files = named("bin/nvcc", "version.json", f"{include}/cuda.h", f"{include}/cudnn.h", f"{include}/cudnn_frontend.h")
    files |= named("libcudart.so.12", "libcudnn.so.7.6.5", "libcudnn_static.a", "libcudnn.so.6", under=f"{lib}/")
    files |= {
        f"{lib}/libcudnn.so.7": Link("libcudnn.so.7.6.5"),
        f"{lib}/libcudnn.so": Link("/etc/alternatives/libcudnn_so"),
    }
    make_tree(root, files | others)
    (root / include / "cudnn.h").chmod(0o444)
    return include, lib


def cudnn(*artifacts):
    return product("cudnn", "8.9.7", *artifacts)


@needs_links
@pytest.mark.parametrize("kind", TOOLKITS)
def test_cudnn_follows_the_toolkits_layout_and_replaces_the_old_one_whole(prefix, archive, kind):
    include, lib = make_toolkit(prefix, kind)
    before, toolkits_own = (
        snapshot(prefix),
        {name for name in listing(prefix) if "cudnn" not in name or "frontend" in name},
    )
    new = cudnn(archive("cudnn.tar.xz", packing.tar(cudnn_folder(), "xz"), "cudnn"))
    deploy(prefix, new, into_cuda="12.2")
    assert listing(prefix) == toolkits_own | {
        f"{include}/cudnn.h",
        f"{include}/cudnn_version.h",
        f"{'share/' * (kind == 'debian')}licenses/cudnn/LICENSE",
        *(
            line
            for stem in ("libcudnn", "libcudnn_ops_infer")
            for line in (
                f"{lib}/{stem}.so.8.9.7",
                f"{lib}/{stem}.so.8 -> {stem}.so.8.9.7",
                f"{lib}/{stem}.so -> {stem}.so.8.9.7",
            )
        ),
    }
    assert (prefix / "version.json").read_text() == "version.json"
    assert deploy(prefix, new, into_cuda="12.2") is False
    roll_back(prefix)
    assert snapshot(prefix) == before


@needs_links
@pytest.mark.parametrize("form", [*LINUX_CUDNN_FORMS, "folder", "two debs"])
def test_each_form_goes_in_through_a_symlinked_prefix_and_is_rolled_back(tmp_path, archive, form):
    make_toolkit(tmp_path / "cuda-12.2")
    prefix = tmp_path / "cuda"
    prefix.symlink_to("cuda-12.2")
    before = snapshot(prefix)
    if form == "folder":
        artifacts = [artifact_at(make_tree(tmp_path / "unpacked", cudnn_folder()), "cudnn")]
    elif form == "two debs":
        artifacts = [archive("dev.deb", dev_deb(), "cudnn"), archive("runtime.deb", runtime_deb(), "cudnn")]
    else:
        artifacts = [archive("download", LINUX_CUDNN_FORMS[form]("library 8"), "cudnn")]
    deploy(prefix, cudnn(*artifacts), into_cuda="12.2")
    assert (prefix / "include/cudnn.h").read_text() == "cudnn 8"
    assert [(prefix / "lib64" / name).read_text() for name in ("libcudnn.so", "libcudnn.so.8")] == ["library 8"] * 2
    assert not list(prefix.glob("lib64/libcudnn.so.[67]*"))
    roll_back(prefix)
    assert prefix.is_symlink()
    assert snapshot(prefix) == before


@needs_links
def test_a_folder_that_links_out_of_the_toolkit_is_followed(tmp_path, prefix, archive):
    elsewhere = make_tree(tmp_path / "elsewhere", named("libcudart.so.12", "libcudnn.so.7"))
    make_tree(prefix, {"include/cuda.h": "", "lib64": Link(str(elsewhere))})
    before = snapshot(elsewhere)
    deploy(prefix, cudnn(archive("cudnn.deb", runtime_deb(), "cudnn")), into_cuda="12.2")
    assert {path.name for path in elsewhere.glob("libcudnn.so.?")} == {"libcudnn.so.8"}
    roll_back(prefix)
    assert snapshot(elsewhere) == before


@needs_links
def test_a_dev_package_without_its_libraries_is_refused(prefix, archive):
    make_toolkit(prefix)
    before = snapshot(prefix)
    with pytest.raises(InputError, match=r"library is not in libcudnn8-dev\.deb") as refusal:
        deploy(prefix, cudnn(archive("libcudnn8-dev.deb", dev_deb(), "cudnn")), into_cuda="12.2")
    assert "runtime package" in refusal.value.remedy
    assert snapshot(prefix) == before


@needs_links
def test_a_local_repository_gives_the_build_for_the_toolkits_cuda(prefix, archive):
    make_toolkit(prefix)
    debs = {f"libcudnn9-cuda-{cuda}_9.1.0.70-1_amd64.deb": runtime_deb(f"for {cuda}") for cuda in ("11", "12", "13")}
    deploy(prefix, cudnn(archive("repo.deb", packing.local_repo_deb(debs), "cudnn")), into_cuda="12.2")
    assert (prefix / "lib64/libcudnn.so").read_text() == "for 12"


@pytest.mark.parametrize("dlls", ["bin", "bin/x64"])
def test_windows_dlls_go_beside_the_toolkits_own(prefix, archive, dlls):
    toolkit = named("bin/nvcc.exe", f"{dlls}/cudart64_102.dll", "include/cuda.h", "lib/x64/cudart.lib")
    make_tree(
        prefix, toolkit | named("bin/cudnn64_6.dll", "bin/12.8/cudnn_ops64_9.dll", "lib/cudnn.lib", "include/cudnn.h")
    )
    before = snapshot(prefix)
    files = named(
        "bin/cudnn64_7.dll", "include/cudnn.h", "lib/x64/cudnn.lib", "NVIDIA_SLA_cuDNN_Support.txt", under="cuda/"
    )
    deploy(prefix, cudnn(archive("v7.zip", packing.zip_archive(files), "cudnn")), platform=WINDOWS, into_cuda="10.2")
    new = {f"{dlls}/cudnn64_7.dll", "include/cudnn.h", "lib/x64/cudnn.lib", "licenses/v7/NVIDIA_SLA_cuDNN_Support.txt"}
    assert listing(prefix) == {*toolkit, *new}
    roll_back(prefix)
    assert snapshot(prefix) == before


def test_cudnns_windows_installer_gives_the_build_for_the_toolkits_cuda(prefix, archive):
    make_tree(prefix, named("bin/cudart64_12.dll", "include/cuda.h"))
    installer = cudnn(archive("cudnn_9.8.0_windows.exe", cudnn_windows_installer(), "cudnn"))
    with pytest.raises(NoFitError, match=r"for CUDA 11 and 12, and this tree is CUDA 13\.0"):
        deploy(prefix, installer, platform=WINDOWS, into_cuda="13.0")
    deploy(prefix, installer, platform=WINDOWS, into_cuda="12.4")
    assert [(prefix / name).read_text() for name in ("bin/cudnn64_9.dll", "lib/x64/cudnn.lib")] == ["for 12.8"] * 2


def test_two_builds_in_one_archive_are_not_mixed(prefix, archive):
    make_tree(prefix, named("bin/cudart64_102.dll"))
    both = packing.zip_archive(named("for-10.1/cuda/bin/cudnn64_7.dll", "for-10.2/cuda/bin/cudnn64_7.dll"))
    with pytest.raises(InputError, match=r"two different copies of cudnn64_7\.dll"):
        deploy(prefix, cudnn(archive("both.zip", both, "cudnn")), platform=WINDOWS, into_cuda="10.2")
    assert listing(prefix) == {"bin/cudart64_102.dll"}
