"""Takes changes back: one transaction, a whole stack, or the backups that a rollback would need."""

from collections.abc import Callable, Sequence
from pathlib import Path

from gpu_stack.errors import InputError
from gpu_stack.host.files import holders_of, plain_path, real_path
from gpu_stack.host.pasting import quoted
from gpu_stack.host.system import IS_WINDOWS, refresh_loader_cache
from gpu_stack.model.findings import Finding
from gpu_stack.model.options import Options
from gpu_stack.model.progress import Progress
from gpu_stack.model.results import Undone
from gpu_stack.transaction import claims, registry_claims, store, tenancy
from gpu_stack.transaction.state import read_state
from gpu_stack.transaction.store import Dropped, Logged
from gpu_stack.transaction.undo import unfinished
from gpu_stack.workflows.inputs import named_prefix
from gpu_stack.workflows.runs import changing, marked_prefixes, rescued_finding
from gpu_stack.workflows.stacks import (
    default_prefix,
    index_entry,
    index_path,
    latest_prefix,
    require_stack,
    same_folder,
    summary_of,
)

Confirm = Callable[[Path, Sequence[str]], None]
"""Is shown the prefix and a line for each transaction concerned, and raises to stop."""


def rollback(options: Options, transaction: str | None, progress: Progress, confirm: Confirm) -> Undone:
    prefix = named_prefix(options) or (None if transaction else _interrupted_prefix()) or default_prefix()
    if prefix is None or not tenancy.has_traces(real_path(prefix)):
        if transaction:
            remedy = "Name the stack with --prefix; `install-gpu-stack list` shows the stacks that there are."
            raise InputError("unknown-transaction", f"There is no transaction {transaction}.", remedy)
        return Undone(prefix)
    state = read_state(prefix)
    named = [logged for logged in (*state.live, *state.interrupted) if logged.id == transaction]
    doomed = named if transaction else state.interrupted or state.live[-1:]
    if concerned := [*dict.fromkeys([*unfinished(state), *doomed])]:
        confirm(prefix, [*_lines(concerned), *_not_the_latest(options, prefix)])
    with changing(prefix, progress, create=False) as locked:
        # What looked interrupted may have been running, and has now finished: only what was confirmed is undone.
        undone = locked.rollback(transaction or (doomed[-1].id if doomed else None), options.force)
    return _report(prefix, undone)


def uninstall(options: Options, progress: Progress, confirm: Confirm) -> Undone:
    prefix = named_prefix(options) or _leaving_prefix() or default_prefix() or _interrupted_prefix()
    if prefix is None:
        return _forget_missing(None, confirm)
    if not tenancy.has_traces(real_path(prefix)):
        return _forget_missing(prefix, confirm)
    state = read_state(prefix)
    if doomed := [*state.live, *state.interrupted]:
        confirm(prefix, [*_lines(doomed), *_not_the_latest(options, prefix)])
    with changing(prefix, progress, create=False) as locked:
        undone = locked.uninstall(options.force)
    return _report(prefix, undone)


def drop_backups(options: Options, progress: Progress, confirm: Confirm) -> tuple[Path, Dropped]:
    stack = require_stack(named_prefix(options))
    holding = [
        logged
        for logged in stack.state.live
        if not logged.backups_dropped and any(displaced.origin == "ours" for displaced, _place in logged.backups())
    ]
    if holding or stack.state.interrupted:
        confirm(stack.prefix, _lines(holding))
    with changing(stack.prefix, progress, create=False) as locked:
        return stack.prefix, locked.drop_backups()


def _lines(transactions: Sequence[Logged]) -> list[str]:
    return [
        f"transaction {logged.id}: {logged.kind} {summary_of(logged)}".rstrip() + _environments(logged)
        for logged in transactions
    ]


def _environments(logged: Logged) -> str:
    changes = logged.plan["outside"] if logged.has("plan") else ()
    hooks = [Path(plain_path(change["path"])) for change in changes if change.get("path", "").endswith(".pth")]
    return "".join(f", for {hook.parent}" for hook in hooks)


def _not_the_latest(options: Options, prefix: Path) -> list[str]:
    latest = None if options.prefix or options.into_existing else latest_prefix()
    if latest is None or same_folder(latest, prefix) or prefix != default_prefix():
        return []
    return [f"This is the default stack. For the one that you installed last, add --prefix {quoted(latest)}."]


def _interrupted_prefix() -> Path | None:
    for prefix in marked_prefixes():
        state = read_state(prefix)
        if state.interrupted or (not state.live and tenancy.has_traces(state.root)):
            return prefix
    return None


def _leaving_prefix() -> Path | None:
    """A half-removed stack may be off the user's list already. Repeating `uninstall` must not take the next one."""
    for prefix in marked_prefixes():
        state = read_state(prefix)
        if tenancy.has_traces(state.root) and {*state.live} <= {*unfinished(state)}:
            return prefix
    return None


def _report(prefix: Path, undone: store.Undone) -> Undone:
    findings = rescued_finding(undone.rescued)
    if undone.leftovers:
        holders = ", ".join(dict.fromkeys(name for path in undone.leftovers[:20] for name in holders_of(path)))
        findings.append(
            Finding(
                "files-in-use",
                "warning",
                f"{len(undone.leftovers)} files are in use by {holders or 'another program'}. They are out of the way, "
                f"in {undone.leftovers[0].parent}, but could not be deleted yet.",
                "Close that program. The next command that changes this folder deletes them.",
            )
        )
    return Undone(prefix, bool(undone.ids), undone.ids, tuple(findings))


def _forget_missing(prefix: Path | None, confirm: Confirm) -> Undone:
    """A stack whose folder was deleted or moved has lost its log, but the user's list knows what mentions it."""
    index = index_path()
    missing = [claim for claim in claims.read_claims(index) if not claim.exists]
    missing = [claim for claim in missing if prefix is None or same_folder(claim.prefix, prefix)]
    if not missing:
        return Undone(prefix)
    prefix = Path(missing[-1].prefix)
    confirm(prefix, [])
    entries = [index_entry(claim) for claim in missing if claim.prefix == str(prefix)]
    for path in dict.fromkeys(path for entry in entries for path in entry.get("files", ())):
        claims.withdraw_missing(path, prefix)
    scopes = {entry.get("env") for entry in entries}
    for scope in ("user", "system"):
        if scope in scopes and IS_WINDOWS:
            registry_claims.withdraw_missing(scope, prefix)
    if "system" in scopes and not IS_WINDOWS:
        refresh_loader_cache()
    claims.withdraw_missing(index, prefix)
    message = f"The stack in {prefix} had been deleted or moved. What still pointed to it has been removed."
    return Undone(prefix, changed=True, findings=(Finding("stack-missing", "info", message),))
