"""What the tests of several stacks ask for, and how they see the result."""

from tests.support.in_process import ask
from tests.support.mirror import home_snapshot
from tests.support.registry import registry_snapshot
from tests.support.requirements import ON_WINDOWS

RUNTIME = ("--profile", "runtime", "--only", "cudart")


def listed():
    return {
        each["prefix"]: {one["path"]: one["status"] for one in each["environments"]} for each in ask("list")["stacks"]
    }


def default():
    return next(each for each in ask("list")["stacks"] if each["default"])


def outside():
    return home_snapshot(), registry_snapshot() if ON_WINDOWS else None
