import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_stack.errors import InputError
from gpu_stack.workflows.inputs import catalog_updates
from gpu_stack.workflows.lockfile import lock_text, read_lock, selection_from_json
from tests.support.in_process import ask, refusal
from tests.support.mirror import MACHINE, STACK
from tests.support.snapshot import snapshot

SAMPLE = Path(__file__).parents[1] / "samples" / "lock-format-1.json"


def tree(prefix):
    return snapshot(prefix, ignore=[".gpu-stack"])


def test_a_lock_installs_the_same_bytes_without_the_catalog(mirror, tmp_path):
    lock = tmp_path / "gpu.lock"
    ask("plan", *STACK, "--write-lock", lock)
    assert "127.0.0.1" not in lock.read_text()
    ask(*STACK, "--prefix", tmp_path / "a", "--env", "none")
    shutil.rmtree(catalog_updates())
    locked = ("--lock", lock, "--prefix", tmp_path / "b", "--env", "none", "--cache-dir", tmp_path / "empty")
    assert "580" in json.dumps(refusal(*locked, "--driver", "470.57.02", "--gpu", "8.6", status=3))
    refusal(*locked, "--driver", "580.95.05", "--gpu", "6.1", status=3)
    refusal(*locked, *MACHINE, "--platform", "linux-aarch64", status=3)
    refusal(*locked, *MACHINE, "--cuda", "12", status=2)
    assert ask(*locked, *MACHINE)["changed"]
    assert tree(tmp_path / "a") == tree(tmp_path / "b")
    assert not ask(*locked, *MACHINE)["changed"]


def test_a_bundle_needs_no_network_and_damage_is_named(mirror, tmp_path):
    bundle = tmp_path / "bundle"
    assert ask("download", *STACK, "--to", bundle)["changed"]
    assert not ask("download", *STACK, "--to", bundle)["changed"]
    ask(*STACK, "--prefix", tmp_path / "online", "--env", "none")
    mirror.requests.clear()
    prefix = tmp_path / "offline"
    offline = (*MACHINE, "--from", bundle, "--prefix", prefix, "--env", "none", "--cache-dir", tmp_path / "empty")
    wheel = next(bundle.glob("*cudnn*"))
    good = wheel.read_bytes()
    for damaged in (None, good[:-1], bytes(len(good))):
        wheel.unlink(missing_ok=True)
        if damaged:
            wheel.write_bytes(damaged)
        assert wheel.name in refusal(*offline, status=2)["message"]
        assert not prefix.exists()
    assert ask("download", *STACK, "--to", bundle)["changed"]
    ask(*offline)
    assert (tree(prefix), mirror.requests) == (tree(tmp_path / "online"), [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_format_1_opens_however_it_was_saved(tmp_path, encoding):
    saved = tmp_path / "lock"
    saved.write_bytes(SAMPLE.read_text().replace("\n", "\r\n").encode(encoding))
    selection, platform = read_lock(saved)
    assert (selection.cuda, selection.cudnn, platform.name) == ("13.0.2", "9.13.1", "linux-x86_64")
    assert lock_text(selection, platform) == SAMPLE.read_text()


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ('"format": 1', '"format": 2', "format 2"),
        ('"cudnn": "9.13.1"', '"cudnn": 9.10', "cudnn"),
        ('"cudnn": "9.13.1"', '"cudnn": "9.12.0"', "do not agree"),
        ('"file": "', '"file": "../', "file"),
        ('"sha256": "', '"sha256": "0', "sha256"),
        ("]\n}", "", "line"),
    ],
)
def test_a_bad_lock_file_says_what_is_wrong(tmp_path, old, new, named):
    (tmp_path / "lock").write_text(SAMPLE.read_text().replace(old, new))
    with pytest.raises(InputError, match=named):
        read_lock(tmp_path / "lock")


ANYTHING = st.recursive(st.none() | st.booleans() | st.integers() | st.text(max_size=5), st.lists, max_leaves=3)


@given(st.data())
def test_no_field_of_any_type_gets_past_the_checks_to_crash(data):
    stored = json.loads(SAMPLE.read_text())
    product = stored["products"][0]
    record = data.draw(st.sampled_from([stored, product, product["artifacts"][0]]))
    record[data.draw(st.sampled_from(sorted(record)))] = data.draw(ANYTHING)
    try:
        selection, platform = selection_from_json(stored)
    except ValueError:
        return
    assert selection_from_json(json.loads(lock_text(selection, platform))) == (selection, platform)
