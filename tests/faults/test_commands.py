"""Faults beneath the whole command line: planning, downloads, threads, checks and the environment included."""

import itertools
import os

import pytest

from gpu_stack.transaction.state import read_state
from tests.faults import commands
from tests.faults.commands import DiskFailure, Interrupted, command
from tests.faults.disk import restore
from tests.faults.harness import Trial
from tests.support import faults
from tests.support.mirror import teach_catalog
from tests.support.requirements import posix_only

pytestmark = posix_only("the sweep forks")

# Where each case costs a whole install, the scenarios share the points between them, unless EVERY_FAULT is set.
_STRIDE = 1 if os.environ.get("EVERY_FAULT") else 2 * len(commands.SCENARIOS)
_LASTING = (".cache", ".local/state")


@pytest.fixture(params=commands.SCENARIOS)
def scenario(request):
    return request.param


@pytest.fixture
def trial(scenario, mirror, root, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(root))
    monkeypatch.setenv("GPU_STACK_SOURCE", "wheels")
    # An install reads the active Python, for a warning. Here that would be most of the time taken.
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    (tmp_path / "python3").symlink_to("/bin/false")
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    teach_catalog()
    for folder in _LASTING:
        (root / folder).mkdir()
    arguments = scenario(root)
    return Trial(root, lambda: command(*arguments), lambda: commands.recover(root), ignore=_LASTING)


def points(scenario, shift=0):
    return itertools.count((2 * commands.SCENARIOS.index(scenario) + shift) % _STRIDE, _STRIDE)


def test_a_kill_at_every_change(scenario, trial, tally):
    images = trial.frozen_images(trial.start, trial.action)
    outcomes = [trial.recovered_from(image) for image in images]
    tally("commands: killed at a change, then rollback", trial.require_whole(images))
    assert outcomes == sorted(outcomes, reverse=True), "there is more than one moment of commit"
    assert {*outcomes} == {"before", "after"}

    # The most to undo: just before an install commits, or just after an undo has begun.
    unfinished = [image for image in images if _is_interrupted(trial, image)]
    worst = unfinished[-1] if trial.recovered_from(unfinished[-1]) == "before" else unfinished[0]
    again = trial.frozen_images(worst, trial.recover)
    assert {trial.recovered_from(image) for image in again} == {trial.recovered_from(worst)}
    tally("commands: killed again, during that rollback", len(again))

    repeated = [*images[next(points(scenario)) :: _STRIDE], worst] if scenario in commands.INSTALLS else images
    for image in dict.fromkeys(repeated):
        restore(trial.root, image)
        if trial.outcome() != "after":
            trial.action()
        assert trial.outcome() == "after", [path for path, _ in image]
    tally("commands: killed, then the same command", len(dict.fromkeys(repeated)))


def _is_interrupted(trial, image):
    restore(trial.root, image)
    return bool(read_state(trial.root / commands.PREFIX).interrupted)


def test_signals_and_errors(scenario, trial, tally):
    tally("commands: a real SIGKILL", trial.kills(points(scenario, 1)))
    tally("commands: SIGTERM", trial.errors(faults.sigterm, Interrupted, points=points(scenario, 6)))
    tally("commands: disk full", trial.errors(faults.disk_full, DiskFailure, points=points(scenario, 11)))
    denied = trial.errors(faults.permission_denied, DiskFailure, lasting=True, points=points(scenario, 16))
    tally("commands: permission denied", denied)
