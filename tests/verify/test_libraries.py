import pytest

from gpu_stack.model.platform import LINUX_ARM
from gpu_stack.verify import child
from tests.support.compile import library_name
from tests.support.requirements import ON_WINDOWS, posix_only, windows_only
from tests.support.standins import SOURCES, library, standin

ABORTS = """#include <stdio.h>
#include <stdlib.h>
int cublasGetProperty(int part, int *value) { puts("Please make sure that all is well"); fflush(stdout); abort(); }
"""


def needing(component, function):
    return f"{SOURCES[component]}\nint {function}(); int use(void) {{ return {function}(); }}"


@pytest.mark.parametrize(
    ("cuda", "cudnn"), [("7.5.18", "5.1"), ("10.2.89", "7.6.5"), ("11.8.0", "8.9.7"), ("13.0.2", "9.13.1")]
)
def test_a_sound_stack_passes_and_names_its_files(stack, cuda, cudnn):
    stack.cuda, stack.cudnn = cuda, cudnn
    paths = {name: stack.add(name) for name in ("cudart", "cublas", "nvrtc", "cudnn")}
    report = stack.verify()
    assert report.faults == []
    for name, path in paths.items():
        assert report.status[f"{name} loads"] == "passed"
        assert str(path) in report.detail[f"{name} loads"]
    assert report.detail["cudnn loads"].startswith(cudnn)
    assert report.status["files"] == report.status["nvrtc compiles"] == "passed"
    assert report.status["gpu kernel"] == report.status["nvcc compiles"] == "skipped"


def test_altered_files_are_named(stack):
    report = stack.verify(altered=[(f"include/{number}.h", "missing") for number in range(7)])
    assert report.faults == [("files-altered", "error")]
    assert "include/0.h (missing)" in report.detail["files"]
    assert "2 more" in report.detail["files"]


@pytest.mark.parametrize(("component", "version"), [("cudnn", "9.1.1"), ("cudart", "13.1"), ("cublas", "12.6")])
def test_another_release_is_an_error(stack, component, version):
    stack.add(component, version=version)
    assert stack.verify(thorough=False).faults == [("wrong-version", "error")]


def test_a_version_that_cannot_be_read_is_skipped(stack):
    stack.add("cudart", source="int cudaRuntimeGetVersion(int *version) { return 801; }")
    stack.add("cublas", source="int cublasCreate_v2;")
    report = stack.verify()
    assert report.faults == []
    assert report.status["cudart version"] == report.status["cublas version"] == "skipped"
    assert "801" in report.detail["cudart version"]


def test_a_crash_hides_no_other_result(stack):
    stack.add("cublas", source=ABORTS)
    stack.add("cusparse", version="12.6")
    report = stack.verify(thorough=False)
    assert report.faults == [("library-not-loaded", "error")]
    assert "Please make sure that all is well" in report.detail["cublas loads"]
    assert report.status["cusparse loads"] == "passed"


def test_a_hang_is_ended(stack, monkeypatch):
    monkeypatch.setattr(child, "TIME_LIMIT", 0.5)
    stack.add("cudnn", source="#include <unistd.h>\nint cudnnGetVersion(void) { return sleep(60); }")
    report = stack.verify(thorough=False)
    assert "did not finish" in report.detail["cudnn loads"]
    assert {severity for _, severity in report.faults} == {"warning"}


def test_a_file_that_is_no_library_is_an_error(stack):
    stack.add("cudnn").write_bytes(b"<html>Please log in</html>" * 9)
    assert stack.verify(thorough=False).faults == [("library-not-loaded", "error")]


def test_a_broken_part_of_cudnn_is_found(stack):
    stack.add("cudnn")
    (stack.folder / library_name("cudnn_ops", 9)).write_bytes(b"cut short" * 20)
    assert stack.verify().status["cudnn loads"] == "failed"


def test_the_machines_own_cuda_cannot_make_a_broken_tree_look_fine(stack):
    outside = library("int light(void) { return 0; }", stack.elsewhere / library_name("cublasLt", 13))
    stack.add("cublas", outside, source=needing("cublas", "light"))
    stack.add("cusparse", outside, version="12.6", source=needing("cusparse", "light"))
    report = stack.verify(thorough=False)
    assert report.faults == [("library-from-elsewhere", "error")] * 2
    assert str(stack.elsewhere) in report.detail["cublas loads"]


@posix_only("Windows has no LD_PRELOAD")
def test_a_copy_that_outranks_ours_is_named(stack):
    source = "int light(void) { return 0; }"
    library(source, stack.folder / "libcublasLt.so.13")
    outside = library(source, stack.elsewhere / "libcublasLt.so.13")
    stack.add("cublas", outside, source=needing("cublas", "light"))
    report = stack.verify(variables={"LD_PRELOAD": str(outside)})
    assert report.faults == [("library-shadowed", "error")]


@pytest.mark.parametrize(
    ("needed", "status", "faults"),
    [
        (library_name("cublasLt", 99), "failed", [("dependency-missing", "error")]),
        (library_name("unheardof", 1), "failed", [("system-library-missing", "warning")]),
        ("nvml.dll" if ON_WINDOWS else "libnvidia-absent.so.1", "skipped", []),
    ],
)
def test_a_missing_dependency_is_judged_by_whose_it_is(stack, tmp_path, needed, status, faults):
    gone = library("int gone(void) { return 0; }", tmp_path / "gone" / needed)
    stack.add("cudnn", gone, source=needing("cudnn", "gone"))
    report = stack.verify(thorough=False)
    assert (report.status["cudnn loads"], report.faults) == (status, faults)
    assert all(needed in finding.message for finding in report.findings)


@windows_only("error 193 is Windows'")
def test_a_32_bit_dll_is_called_that(stack):
    path = stack.add("cudnn")
    path.write_bytes(path.read_bytes().replace(b"PE\0\0\x64\x86", b"PE\0\0\x4c\x01", 1))
    assert "32-bit" in stack.verify().detail["cudnn loads"]


def test_nvrtc_that_cannot_compile_is_an_error(stack):
    stack.add("nvrtc", "-DNO_BUILTINS")
    report = stack.verify(thorough=False)
    assert report.faults == [("nvrtc-failed", "error")]
    assert "libnvrtc-builtins" in report.detail["nvrtc compiles"]


def test_faults_of_the_users_toolkit_are_warnings(stack, tmp_path):
    stack.add("cudart").write_bytes(b"not a library" * 9)
    absent = standin("cublas", "99.0", tmp_path / "gone")
    cudnn = stack.add("cudnn", absent, source=needing("cudnn", "cublasGetProperty"))
    assert stack.verify(ours=[cudnn]).faults == [("library-not-loaded", "warning"), ("dependency-missing", "warning")]


def test_our_cudnn_in_the_users_toolkit_is_still_ours(stack):
    stack.add("cudart")
    report = stack.verify(ours=[stack.add("cudnn", version="8.9.7")])
    assert report.faults == [("wrong-version", "error")]
    assert report.status["cudart loads"] == "passed"


def test_a_chosen_library_that_is_absent_is_reported(stack):
    report = stack.verify(components=("cufft", "cudnn", "cccl"))
    assert report.faults == [("library-missing", "warning"), ("library-missing", "error")]


def test_a_tree_for_another_platform_is_skipped(stack):
    stack.add("cudnn").write_bytes(b"for Arm")
    report = stack.verify(platform=LINUX_ARM)
    assert report.faults == []
    assert {status for name, status in report.status.items() if name != "files"} == {"skipped"}
