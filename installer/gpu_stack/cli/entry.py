"""Runs one command, and turns whatever ends it into an exit status."""

import atexit
import gc
import os
import signal
import sys
import time
from collections.abc import Sequence
from importlib import import_module

from gpu_stack.cli.console import Console, drop_unwritable_output
from gpu_stack.cli.grammar import Arguments, parse_arguments
from gpu_stack.errors import GpuStackError

INTERRUPTED = 130
_SECONDS_TO_UNDO = 5

# Only the module of the command in hand is imported, which keeps the start quick.
_MODULES = {
    "install": ("install", "plan", "download", "upgrade"),
    "checking": ("detect", "verify", "doctor"),
    "stacks": ("list", "env", "run", "use"),
    "rollback": ("history", "rollback", "uninstall", "prune"),
    "cache": ("cache", "update"),
    "completion": ("completion",),
}


def main(argv: Sequence[str] | None = None) -> int:
    for name in ("stdout", "stderr"):
        # A service may be started with these closed.
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "w", encoding="utf-8"))  # noqa: SIM115
    if argv is None:
        # A short run spends a tenth of its time looking for cycles among modules, at its start and its end.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        _ignore_hasty_repeats()
    words = list(sys.argv[1:] if argv is None else argv)
    console = Console(as_json=_asks_for_json(words))
    try:
        return _run(parse_arguments(words), console)
    except GpuStackError as error:
        console.fail(_with_cause(error))
        return error.exit_status
    except KeyboardInterrupt:
        _on_termination(signal.SIG_IGN)
        remedy = "Run the command again to go on. Whatever it had downloaded is kept."
        console.fail(GpuStackError("interrupted", "Interrupted.", remedy))
        return INTERRUPTED
    except Exception as error:
        failure = _explain(error, console)
        console.fail(_with_cause(failure))
        return failure.exit_status
    finally:
        drop_unwritable_output()


def _asks_for_json(words: list[str]) -> bool:
    """A usage error has to be JSON too, and it comes before the settings are known."""
    ours = words[: words.index("--")] if "--" in words else words
    return "--json" in ours or os.environ.get("GPU_STACK_JSON", "").lower() in ("1", "true", "yes", "on")


def _run(arguments: Arguments, console: Console) -> int:
    from gpu_stack.cli.commands import Invocation
    from gpu_stack.cli.settings import merge_settings
    from gpu_stack.host.system import user_places

    settings = merge_settings(arguments.command, arguments.flags, os.environ, user_places().config, console.warn)
    console.configure(settings)
    _on_termination(_interrupt)
    module = next(name for name, commands in _MODULES.items() if arguments.command in commands)
    command = getattr(import_module(f"gpu_stack.cli.commands.{module}"), f"{arguments.command}_command")
    return int(command(Invocation(arguments, settings, console)))


def _ignore_hasty_repeats() -> None:
    """People press Ctrl-C several times, which would stop the undo that the first began. A later one still does."""
    deaf_until = 0.0

    def interrupt(_number: int, _frame: object) -> None:
        nonlocal deaf_until
        if time.monotonic() >= deaf_until:
            deaf_until = time.monotonic() + _SECONDS_TO_UNDO
            raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) == signal.default_int_handler:
        signal.signal(signal.SIGINT, interrupt)


def _interrupt(_number: int, _frame: object) -> None:
    raise KeyboardInterrupt


def _on_termination(handler: "signal._HANDLER") -> None:
    for name in ("SIGTERM", "SIGHUP", "SIGBREAK"):
        # Under nohup, a closed terminal must stay harmless.
        if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handler)


def _with_cause(error: GpuStackError) -> GpuStackError:
    """Any step may be the first that needs a home, and would only report a folder that it cannot write to."""
    from gpu_stack.host.system import NO_HOME, user_home

    if str(NO_HOME) in error.message and user_home() == NO_HOME:
        error.message += " This user has no home folder."
        error.remedy = "Set HOME to a folder that you can write to, or name such folders with --prefix and --cache-dir."
    return error


def _explain(error: Exception, console: Console) -> GpuStackError:
    import traceback

    from gpu_stack.host.disk_errors import disk_error

    if isinstance(error, OSError) and error.errno is not None:
        return disk_error(error)
    console.log.open()
    console.log.write("".join(traceback.format_exception(error)))
    return GpuStackError(
        "internal-error",
        f"A bug of ours: {type(error).__name__}: {error}",
        f"Please report it, with the end of {console.log.path}.",
    )
