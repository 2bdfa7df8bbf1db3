"""Small stacks that between them use every kind of operation. Each function prepares, and returns the action."""

from gpu_stack.transaction.operations import BlockClaim
from tests.support.transactions import Link, Program, drop_backups, install, rollback, uninstall, write_tree

PREFIX = "data/cuda"
FIRST = {"bin/nvcc": Program(b"nvcc"), "lib64/libdnn.so.8": b"eight", "lib64/libdnn.so": Link("libdnn.so.8")}
SECOND = {
    "bin/nvcc": None,
    "lib64/libdnn.so.8": None,
    "lib64/libdnn.so.9": b"9",
    "lib64/libdnn.so": Link("libdnn.so.9"),
}
THEIR_TOOLKIT = {
    "targets/lib/libdnn.so.7": b"seven",
    "targets/lib/libdnn.so": Link("libdnn.so.7"),
    "lib64": Link("targets/lib"),
    "same.h": b"same",
}
INTO_THEIRS = {
    "lib64/libdnn.so.7": None,
    "lib64/libdnn.so.8": b"eight",
    "lib64/libdnn.so": Link("libdnn.so.8"),
    "same.h": b"same",
}


def _shell_files(root, text):
    return BlockClaim(root / "bashrc", text), BlockClaim(root / "fish/stack.fish", text)


def install_fresh(root):
    write_tree(root, {"bashrc": b"no final newline"})
    return lambda: install(root / PREFIX, FIRST, *_shell_files(root, "first"))


def install_into_existing(root):
    write_tree(root / PREFIX, THEIR_TOOLKIT)
    write_tree(root, {"venv/other.pth": b"theirs"})
    return lambda: install(root / PREFIX, INTO_THEIRS, BlockClaim(root / "venv/stack.pth", "ours"))


def upgrade(root):
    install(root / PREFIX, FIRST)
    return lambda: install(root / PREFIX, SECOND)


def swap_folder_and_link(root):
    install(root / PREFIX, {"a/x": b"1", "b": Link("a"), "c/x": b"2"})
    return lambda: install(root / PREFIX, {"a/x": None, "a": Link("c"), "b": None, "b/x": b"3"})


def repair(root):
    install(root / PREFIX, {"edited": b"1", "deleted": b"2"})
    (root / PREFIX / "edited").write_bytes(b"the user's work")
    (root / PREFIX / "deleted").unlink()
    return lambda: install(root / PREFIX, {"edited": b"1", "deleted": b"2"})


def use(root):
    for prefix in (PREFIX, "data/other"):
        install(root / prefix, {}, BlockClaim(root / "bashrc", prefix))
    return lambda: install(root / PREFIX, {}, BlockClaim(root / "bashrc", PREFIX))


def roll_back_upgrade(root):
    upgrade(root)()
    return lambda: rollback(root / PREFIX)


def roll_back_from_existing(root):
    install_into_existing(root)()
    return lambda: rollback(root / PREFIX)


def uninstall_two(root):
    install_fresh(root)()
    install(root / PREFIX, {"lib64/libdnn.so.8": b"newer"})
    return lambda: uninstall(root / PREFIX)


def force_uninstall(root):
    install(root / PREFIX, {"edited": b"1"}, BlockClaim(root / "outside", "ours"))
    (root / "outside").write_bytes((root / "outside").read_bytes() + b"more of the user's work")
    (root / PREFIX / "edited").write_bytes(b"the user's work")
    return lambda: uninstall(root / PREFIX, force=True)


def roll_back_swap(root):
    swap_folder_and_link(root)()
    return lambda: rollback(root / PREFIX)


def roll_back_repair(root):
    repair(root)()
    return lambda: rollback(root / PREFIX)


def uninstall_without_backups(root):
    install_into_existing(root)()
    install(root / PREFIX, {"lib64/libdnn.so.8": b"newer"})
    drop_backups(root / PREFIX)
    return lambda: uninstall(root / PREFIX)


def uninstall_beneath_another_stack(root):
    write_tree(root, {"shared": b"theirs"})
    for prefix in (PREFIX, "data/other"):
        install(root / prefix, {}, BlockClaim(root / "shared", prefix), BlockClaim(root / "bashrc", prefix))
    return lambda: uninstall(root / PREFIX)


SCENARIOS = (
    install_fresh,
    install_into_existing,
    upgrade,
    swap_folder_and_link,
    repair,
    use,
    roll_back_upgrade,
    roll_back_from_existing,
    uninstall_two,
    force_uninstall,
    roll_back_swap,
    roll_back_repair,
    uninstall_without_backups,
    uninstall_beneath_another_stack,
)
