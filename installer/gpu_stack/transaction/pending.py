"""Tells which operations are already in effect, so that a repeat run changes nothing."""

from collections.abc import Mapping, Sequence

from gpu_stack.host import files
from gpu_stack.transaction import outside
from gpu_stack.transaction.entries import Entry, inside
from gpu_stack.transaction.operations import Operation, PlaceFile, PlaceLink, RefreshLoaderCache, Remove


def wanted_entry(operation: PlaceFile | PlaceLink) -> Entry:
    """Its time is unknown, so comparing a file with it reads the file."""
    if isinstance(operation, PlaceLink):
        return Entry("link", operation.owner, target=operation.target)
    return Entry("file", operation.owner, operation.size, -1, operation.sha256, operation.mode)


def already_there(wanted: Entry, known: Entry | None, where: str) -> bool:
    """`known` is the log's entry for that place. The mode of a file of the user's is left to the user."""
    status = files.status_of(where)
    if status is None:
        return False
    is_ours = known is not None and not known.borrowed and known.same_content(wanted)
    return (not is_ours or wanted.same_mode(status)) and wanted.difference(where, status) is None


def pending_operations(root: str, ledger: Mapping[str, Entry], operations: Sequence[Operation]) -> list[Operation]:
    placed = {operation.path for operation in operations if isinstance(operation, PlaceFile | PlaceLink)}

    def changes_something(operation: Operation) -> bool:
        if isinstance(operation, RefreshLoaderCache):
            return False
        if isinstance(operation, Remove):
            present = operation.path in ledger or files.status_of(inside(root, operation.path)) is not None
            return present and operation.path not in placed
        if isinstance(operation, PlaceFile | PlaceLink):
            wanted, known = wanted_entry(operation), ledger.get(operation.path)
            if known and (known.owner != wanted.owner or not known.same_content(wanted)):
                return True
            return not already_there(wanted, known, inside(root, operation.path))
        return not outside.in_effect(operation, files.plain_path(root))

    pending: list[Operation] = [operation for operation in operations if changes_something(operation)]
    if pending:
        pending += [operation for operation in operations if isinstance(operation, RefreshLoaderCache)]
    return pending
