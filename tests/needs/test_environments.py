import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from gpu_stack.needs.environments import find_installation
from tests.support.layouts import make_tree
from tests.support.requirements import posix_only


@pytest.mark.parametrize(
    ("files", "interpreter", "site", "version"),
    [
        ({"pyvenv.cfg": "version = 3.13.1"}, "bin/python", "lib/python3.13/site-packages", "3.13"),
        ({"pyvenv.cfg": "version_info = 3.13.1\r\n"}, "bin/python", "lib/python3.13t/site-packages", "3.13"),
        ({}, "bin/python", "lib/python2.7/site-packages", "2.7"),
        ({"lib/python3.1/site-packages/a": ""}, "bin/python3.10", "lib/python3.10/site-packages", "3.10"),
        ({"pyvenv.cfg": "\ufeffversion = 3.8.10"}, "Scripts/python.exe", "Lib/site-packages", "3.8"),
        ({"python3.dll": "", "python311.dll": ""}, "python.exe", "Lib/site-packages", "3.11"),
    ],
)
def test_each_layout_is_read_from_its_folder_its_interpreter_or_its_packages(
    tmp_path, files, interpreter, site, version
):
    root = make_tree(tmp_path / "my [env]", {**files, interpreter: "", f"{site}/a.py": ""})
    for path in (root, root / interpreter, root / site):
        found = find_installation(path).environment
        assert (found.root, found.interpreter, found.site_packages) == (root, root / interpreter, root / site)
        assert found.version == version


def test_a_real_venv_is_not_taken_for_the_python_that_it_links_to(tmp_path):
    builder = venv.EnvBuilder(symlinks=sys.platform != "win32")
    builder.create(tmp_path)
    found = find_installation(Path(builder.ensure_directories(tmp_path).env_exe))
    assert found.environment.version == sysconfig.get_python_version()
    assert [site.is_relative_to(tmp_path) for site in found.sites] == [True]


def test_a_venv_can_see_its_base_and_the_users_packages(tmp_path, home):
    site = "lib/python3.9/site-packages"
    settings = f"home = {tmp_path / 'base/bin'}\ninclude-system-site-packages = true\nversion = 3.9.1"
    make_tree(tmp_path, {"env/pyvenv.cfg": settings, f"env/{site}/a": "", f"base/{site}/a": ""})
    make_tree(home, {f".local/{site}/a": ""})
    sites = find_installation(tmp_path / "env").sites
    assert sites == (tmp_path / "env" / site, home / ".local" / site, tmp_path / "base" / site)


@posix_only("the shim is a shell script")
def test_a_shim_is_run_only_when_it_is_on_the_path(tmp_path, monkeypatch):
    script = f"#!/bin/sh\necho {tmp_path}/real/bin/python\n"
    make_tree(tmp_path, {"shims/python": script, "real/lib/python3.12/site-packages/a": ""})
    (tmp_path / "shims/python").chmod(0o755)
    assert find_installation(tmp_path / "shims/python") is None
    monkeypatch.setenv("PATH", str(tmp_path / "shims"))
    assert find_installation(tmp_path / "shims/python").environment.root == tmp_path / "real"


def test_other_paths_are_no_environment(tmp_path):
    make_tree(tmp_path, {"bin/app": ""})
    assert [find_installation(path) for path in (tmp_path, tmp_path / "bin/app", tmp_path / "absent")] == [None] * 3
