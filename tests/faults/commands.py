"""The real commands, on the loopback mirror. Each scenario prepares a home, and returns the command to disturb."""

import venv

from tests.support.in_process import run
from tests.support.layouts import cudnn_header
from tests.support.mirror import MACHINE, STACK, library_file
from tests.support.transactions import Link, Program, write_tree

PREFIX = "opt/cuda"


class DiskFailure(Exception):
    """Exit status 5."""


class Interrupted(Exception):
    """Exit status 130."""


def command(*arguments):
    outcome = run(*arguments, "--yes", "--json", status=None)
    if outcome.status:
        raise {5: DiskFailure, 130: Interrupted}.get(outcome.status, AssertionError)(outcome.text)
    return outcome.json


def recover(home):
    """What a user does after a crash: looks at the history, and rolls back a run that did not finish."""
    statuses = {each["status"] for each in command("history", "--prefix", home / PREFIX)["transactions"]}
    if "interrupted" in statuses:
        command("rollback")
    elif "committed" not in statuses:
        command("rollback", "--prefix", home / PREFIX)


def _for_user(home):
    write_tree(home, {".profile": b"umask 022\r\n", "dotfiles/bashrc": b"ls", ".bashrc": Link("dotfiles/bashrc")})
    return "--prefix", home / PREFIX, "--env", "user"


def _for_python(home):
    venv.create(home / "venv", symlinks=True)
    for script in (home / "venv/bin").glob("[aA]ctivate*"):
        script.unlink()
    return "--prefix", home / PREFIX, "--env", "python", "--for", home / "venv"


def _their_toolkit(home):
    """CUDA 12.9 as NVIDIA's installer lays it out, with a cuDNN 8 that was copied in by hand."""
    libraries = (library_file(*each) for each in (("cudart", "12.9.1"), ("cublas", "12.9.1"), ("cudnn", "8.9.7")))
    target = {
        "include/cuda.h": b"#define CUDA_VERSION 12090\n",
        "include/cudnn_version.h": cudnn_header("8.9.7").encode(),
        "lib/libcudnn.so": Link("libcudnn.so.8"),
        **{f"lib/{name}": Program(content) for name, content in libraries},
    }
    write_tree(home / PREFIX / "targets/x86_64-linux", target)
    links = {"include": Link("targets/x86_64-linux/include"), "lib64": Link("targets/x86_64-linux/lib")}
    write_tree(home / PREFIX, {**links, "version.json": b'{"cuda": {"version": "12.9.1"}}'})
    return *MACHINE, "--cudnn", "9.10.2"


def _other_stack(home):
    command(
        *MACHINE,
        "--profile",
        "runtime",
        "--only",
        "cudart",
        "--cuda",
        "12.9.1",
        "--cudnn",
        "none",
        "--prefix",
        home / "other",
    )


def install_for_user(home):
    return *STACK, *_for_user(home)


def install_for_python(home):
    return *STACK, *_for_python(home)


def into_existing_for_user(home):
    return *_their_toolkit(home), *_for_user(home)


def into_existing_for_python(home):
    return *_their_toolkit(home), *_for_python(home)


def upgrade_cudnn(home):
    first = install_for_user(home)
    command(*first)
    return *first, "--cudnn", "9.12.0"


def change_cuda_for_python(home):
    first = install_for_python(home)
    command(*first)
    return *first, "--cuda", "12.9.1", "--cudnn", "9.10.2"


def use(home):
    command(*install_for_user(home))
    _other_stack(home)
    return "use", home / PREFIX


def roll_back_upgrade(home):
    command(*upgrade_cudnn(home))
    return ("rollback",)


def roll_back_from_existing(home):
    command(*into_existing_for_python(home))
    return ("rollback",)


def uninstall_the_default_of_two(home):
    first = install_for_user(home)
    _other_stack(home)
    command(*first)
    command(*first, "--cudnn", "9.12.0")
    return ("uninstall",)


def uninstall_for_python(home):
    command(*install_for_python(home))
    return ("uninstall",)


INSTALLS = (
    install_for_user,
    install_for_python,
    into_existing_for_user,
    into_existing_for_python,
    upgrade_cudnn,
    change_cuda_for_python,
)
SCENARIOS = (
    *INSTALLS,
    use,
    roll_back_upgrade,
    roll_back_from_existing,
    uninstall_the_default_of_two,
    uninstall_for_python,
)
