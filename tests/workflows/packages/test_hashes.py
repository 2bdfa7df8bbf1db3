"""Wheels are held to the hashes of their index and of the project."""

import hashlib
import os
from pathlib import Path

import pytest

from tests.support.in_process import ask, refusal, run
from tests.support.indexes import publish
from tests.support.mirror import MACHINE
from tests.support.packages import PASCAL, TORCH, changes, codes, written
from tests.support.server import Instead
from tests.support.snapshot import snapshot
from tests.support.venvs import python_in, site_of


def test_a_wheel_with_no_checksum_is_named_and_installed(venv, index):
    publish(index, "tool", "1.0", hashed=False)
    answer = ask(*MACHINE, "--for", written("r.txt", "tool"), "--venv", venv)
    assert "tool-1.0-py3-none-any.whl" in codes(answer)["no-checksum"]["message"]
    assert python_in(venv, "-c", "import tool; print(tool.VERSION)") == "1.0"


def test_a_wheel_that_is_not_what_its_index_says_changes_nothing(venv, index):
    name, other = publish(index, "tool", "1.0"), publish(index, "tool", "1.0", files={"x.py": ""}, index="elsewhere")
    index.always(name, Instead(index.files[other]))
    before = snapshot(venv)
    error = refusal(*MACHINE, "--for", written("r.txt", "tool"), "--venv", venv, status=4)
    assert (error["code"], snapshot(venv)) == ("checksum-mismatch", before)


HASHED = {
    "r.txt": "tool==1.0 \\\n    --hash=sha256:{other} \\\n    --hash sha256:{digest}\n",
    "uv.lock": 'version = 1\n[[package]]\nname = "me"\nsource = {{virtual = "."}}\ndependencies = [{{name = "tool"}}]\n'
    '[[package]]\nname = "tool"\nversion = "1.0"\nwheels = [{{url = "https://x/{file}", hash = "sha256:{digest}"}}]',
    "poetry.lock": '[[package]]\nname = "Tool"\nversion = "1.0"\n'
    'files = [{{file = "{file}", hash = "sha256:{digest}"}}]\n[metadata]\nlock-version = "2.0"',
    "old/poetry.lock": '[[package]]\nname = "tool"\nversion = "1.0"\n[metadata]\nlock-version = "1.1"\n'
    'files.tool = [{{file = "{file}", hash = "sha256:{digest}"}}]',
    "pylock.toml": 'lock-version = "1.0"\ncreated-by = "me"\n[[packages]]\nname = "tool"\nversion = "1.0"\n'
    'wheels = [{{url = "https://x/{file}", hashes = {{sha256 = "{digest}"}}}}]',
}


@pytest.mark.parametrize(("name", "hashed"), [*((name, True) for name in HASHED), ("r.txt", False), ("uv.lock", False)])
def test_a_projects_hashes_are_compared(venv, index, name, hashed):
    path = publish(index, "tool", "1.0", hashed=hashed)
    os.mkdir("old")

    def command(digest):
        text = HASHED[name].format(digest=digest, other="1" * 64, file=path.rpartition("/")[2])
        return (*MACHINE, "--for", written(name, text), "--venv", venv)

    assert refusal(*command("0" * 64), status=4)["code"] == "checksum-mismatch"
    assert os.listdir(site_of(venv)) == []
    answer = ask(*command(digest := hashlib.sha256(index.files[path]).hexdigest()))
    assert [each["sha256"] for each in answer["packages"]] == [digest]
    assert not {"no-checksum", "hashes-not-compared"} & codes(answer).keys()


def test_hashes_choose_among_wheels_and_do_not_bind_a_build_that_we_replace(venv, index):
    locked = hashlib.sha256(index.files[publish(index, "tool", "1.0", tag="py30-none-any")]).hexdigest()
    publish(index, "tool", "1.0", files={"later.py": ""})
    text = f"tool==1.0 --hash=sha256:{locked}\ntorch==2.13.0 --hash=sha256:{'0' * 64}"
    command = ("plan", *PASCAL, "--for", written("r.txt", text), "--venv", venv)
    found = {each["name"]: each for each in ask(*command)["packages"]}
    assert (found["tool"]["sha256"], found["torch"]["version"]) == (locked, "2.13.0+cu126")
    publish(index, "tool", "1.0+other")
    assert refusal(*command, status=4)["code"] == "checksum-mismatch"


def test_hashes_do_not_bind_a_package_that_the_project_leaves_out(venv):
    text = '[[package]]\nname = "numpy"\nversion = "1.26.4"\ngroups = ["main"]\nmarkers = "extra == \'plots\'"\n'
    text += f'files = [{{file = "numpy-1.26.4.tar.gz", hash = "sha256:{"0" * 64}"}}]\n[metadata]\nlock-version = "2.1"'
    answer = ask("plan", *TORCH, "--for", written("poetry.lock", text), "--venv", venv)
    assert changes(answer)["numpy"] == "add 2.3.0"


def test_hashes_choose_among_folders_and_indexes(venv, index, monkeypatch):
    served = publish(index, "tool", "1.0")
    os.mkdir("links")
    monkeypatch.setenv("PIP_FIND_LINKS", os.path.abspath("links"))
    for tag in ("py3-none-any", "py30-none-any"):
        own = publish(index, "tool", "1.0", files={"own.py": tag}, index="elsewhere", tag=tag)
        Path("links", own.rpartition("/")[2]).write_bytes(index.files[own])
    for digest in (hashlib.sha256(index.files[each]).hexdigest() for each in (served, own)):
        answer = ask("plan", *PASCAL, "--for", written("r.txt", f"tool==1.0 --hash=sha256:{digest}"), "--venv", venv)
        assert [each["sha256"] for each in answer["packages"]] == [digest]


def test_a_wheel_has_to_match_the_hashes_of_every_file(venv, index):
    one, both = (
        hashlib.sha256(index.files[publish(index, "tool", "1.0", files={f"{tag}.py": ""}, tag=tag)]).hexdigest()
        for tag in ("py3-none-any", "py30-none-any")
    )

    def command(second):
        first = written("a.txt", f"tool==1.0 --hash=sha256:{one} --hash=sha256:{both}")
        return ("plan", *MACHINE, "--for", first, "--for", written("b.txt", second), "--venv", venv)

    assert [each["sha256"] for each in ask(*command(f"tool==1.0 --hash=sha256:{both}"))["packages"]] == [both]
    error = refusal(*command(f"tool==1.0 --hash=sha256:{'0' * 64}"), status=4)
    assert error["code"] == "checksum-mismatch" and "b.txt allows" in error["message"]


@pytest.mark.parametrize("name", HASHED)
def test_hashes_that_are_not_compared_get_a_warning(venv, index, name):
    path = publish(index, "tool", "1.0")
    os.mkdir("old")
    text = HASHED[name].format(digest="0" * 128, other="1" * 128, file=path.rpartition("/")[2])
    answer = ask("plan", *MACHINE, "--for", written(name, text.replace("sha256", "sha512")), "--venv", venv)
    assert "tool" in codes(answer)["hashes-not-compared"]["message"]


def test_a_wheel_that_is_fetched_for_its_hash_is_announced_once(venv, index):
    digest = hashlib.sha256(index.files[publish(index, "tool", "1.0", hashed=False)]).hexdigest()
    needs = written("r.txt", f"tool==1.0 --hash=sha256:{'1' * 64} --hash=sha256:{digest}")
    assert run("plan", *MACHINE, "--for", needs, "--venv", venv, "--write-lock", "a.lock").text.count("Fetching") == 1
