import os
from pathlib import Path

import pytest

from gpu_stack.deploy.paths import check_prefix
from gpu_stack.errors import DiskError, InputError
from gpu_stack.model.platform import LINUX, WINDOWS
from tests.support.layouts import make_tree
from tests.support.requirements import posix_only

NOBODY = 65534


@pytest.mark.parametrize(
    ("platform", "name"),
    [
        *((LINUX, name) for name in ("cuda:12", "cuda;12", "two\nlines", "$ORIGIN", "${LIB}s")),
        *((WINDOWS, name) for name in ("cuda;12", "two\rlines", "%TEMP%", 'say "x"', "cuda:12")),
    ],
)
def test_what_cannot_go_on_path_is_refused(tmp_path, platform, name):
    with pytest.raises(InputError) as refusal:
        check_prefix(tmp_path / name, platform, writing=False)
    assert refusal.value.code == "bad-prefix"


@pytest.mark.parametrize(
    ("platform", "name", "warned"),
    [
        *((LINUX, name, False) for name in ("my cuda", "it's", "100%", "张三", "a&b(c)")),
        *((LINUX, name, True) for name in ("$LIBRARY", "`id`", 'say "x"')),
        (WINDOWS, "50% $x (1)", False),
        (WINDOWS, "张三", True),
    ],
)
def test_odd_names_are_allowed_with_a_warning_where_nvcc_minds(platform, name, warned):
    findings = check_prefix(Path("/", name), platform, with_nvcc=True, writing=False)
    assert [finding.code for finding in findings] == ["prefix-troubles-nvcc"] * warned
    assert check_prefix(Path("/", name), platform, writing=False) == []


def test_a_windows_prefix_can_be_planned_on_any_system(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert check_prefix(Path(r"C:\Program Files\CUDA"), WINDOWS, writing=False) == []


@pytest.mark.parametrize("prefix_name", ["file", "file/below"])
def test_a_file_cannot_be_a_prefix(tmp_path, prefix_name):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(InputError, match="is a file"):
        check_prefix(tmp_path / prefix_name, LINUX)


@posix_only("needs symbolic links")
def test_a_dangling_link_cannot_be_a_prefix(prefix):
    prefix.symlink_to("gone")
    with pytest.raises(InputError, match="leads nowhere"):
        check_prefix(prefix, LINUX)


@pytest.fixture
def without_root():
    """Gives a function that drops root's right to write anywhere, until the test ends."""
    user = os.geteuid()
    yield lambda: os.seteuid(user or NOBODY)
    os.seteuid(user)


@posix_only("everyone is an administrator under Wine")
@pytest.mark.parametrize(
    ("platform", "how"), [(LINUX, "run: the command"), (WINDOWS, "administrator' and run: the command")]
)
def test_no_permission_offers_a_folder_of_the_users_own(prefix, without_root, platform, how):
    make_tree(prefix, {"include/cuda.h": ""}).chmod(0o555)
    assert check_prefix(prefix, platform, foreign=True, writing=False) == []
    without_root()
    with pytest.raises(DiskError, match="permission") as refusal:
        check_prefix(prefix, platform, foreign=True, elevated_command="the command")
    assert "a folder of your own" in refusal.value.remedy
    assert refusal.value.remedy.endswith(how)
