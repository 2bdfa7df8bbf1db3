"""Releases that only conda-forge has whole, as real packages."""

from tests.real.programs import cudnn_version_in, runtime_version_built_by
from tests.support.command import ask, run
from tests.support.server import FileServer


def test_cuda_10_with_cudnn_7(tmp_path):
    prefix = tmp_path / "cuda"
    ask("--cuda", "10.2", "--cudnn", "7.6", "--profile", "runtime", "--prefix", prefix)
    assert cudnn_version_in(prefix) == 7605
    assert (prefix / "nvvm/libdevice/libdevice.10.bc").is_file()
    ask("uninstall")


def test_nvcc_12_compiles_a_program(tmp_path):
    prefix = tmp_path / "cuda"
    ask("--cuda", "12.6", "--cudnn", "none", "--only", "nvcc,cudart", "--prefix", prefix)
    assert runtime_version_built_by(prefix, tmp_path) == 12060


def test_conda_finishes_the_job_when_the_wheel_index_fails(tmp_path):
    stack = ("--cuda", "12.6", "--cudnn", "none", "--only", "cudart", "--profile", "runtime")
    with FileServer({}) as empty:
        places = ("--prefix", tmp_path / "cuda", "--cache-dir", tmp_path / "cache", "--index-url", empty.url())
        outcome = run("--yes", *stack, *places)
    assert "The source wheels failed, so cuda comes from conda" in outcome.text
    assert (tmp_path / "cuda/lib64/libcudart.so.12").exists()
