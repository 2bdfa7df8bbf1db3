"""Parses the command line."""

import argparse
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from gpu_stack import __version__
from gpu_stack.cli.grammar import COMMANDS, OPTIONS, PROGRAM, SHORT_FLAGS, Option, options_of
from gpu_stack.errors import InputError
from gpu_stack.text import did_you_mean


class Arguments(NamedTuple):
    command: str
    operand: str | None
    flags: dict[str, Any]
    """Only the options that were given, by name."""
    program: list[str]
    """What `run` is to run."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError("usage", f"{message[0].upper()}{message[1:]}.", f"See `{self.prog} --help`.")


def parse_arguments(argv: Sequence[str]) -> Arguments:
    """Raises InputError for bad usage, and SystemExit after printing --help or --version."""
    words = list(argv)
    position = _first_operand(words)
    named = position is not None and words[position] != "--"
    command = words.pop(position) if position is not None and named else "install"
    if command not in COMMANDS:
        remedy = f"{did_you_mean(command, COMMANDS)}See `{PROGRAM} --help`."
        raise InputError("usage", f"Unknown command {command!r}.", remedy)
    program = _take_program(words) if command == "run" else []
    parsed, unknown = _parser(command, overview=not named).parse_known_args(words)
    if unknown:
        raise _unknown_argument(command, unknown[0])
    flags = {name: value for name, value in vars(parsed).items() if value is not None}
    return Arguments(command, flags.pop("operand", None), flags, program)


def _first_operand(words: list[str]) -> int | None:
    """Options may stand before the command, so step over them and their values."""
    index = 0
    while index < len(words):
        word = words[index]
        if word == "--" or not word.startswith("-"):
            return index
        option = OPTIONS.get(word.removeprefix("--"))
        if option is None and "=" not in word and word not in (*SHORT_FLAGS.values(), "-h", "--help"):
            # Whether an unknown option takes a value cannot be told, so let the parser name it.
            return next((later for later in range(index, len(words)) if words[later] in COMMANDS), None)
        index += 2 if option and option.kind != "flag" else 1
    return None


def _take_program(words: list[str]) -> list[str]:
    start = _first_operand(words)
    if start is None:
        return []
    program = words[start:]
    del words[start:]
    return program[1:] if program[0] == "--" else program


def _parser(command: str, *, overview: bool) -> _Parser:
    listing = "\n".join(f"  {name:<12}{each.help}" for name, each in COMMANDS.items())
    summary = "Installs the CUDA and cuDNN that fit your GPU, driver and framework."
    parser = _Parser(
        prog=PROGRAM if overview else f"{PROGRAM} {command}",
        usage=f"{PROGRAM} [COMMAND] [OPTIONS]" if overview else None,
        description=f"{summary}\n\ncommands:\n{listing}" if overview else COMMANDS[command].help,
        epilog="Every option is also a variable (GPU_STACK_CACHE_DIR) and a key in gpu-stack.toml.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    if operand := COMMANDS[command].operand:
        choices = operand.choices or None
        parser.add_argument("operand", nargs="?", metavar=operand.metavar, help=operand.help, choices=choices)
    for option in options_of(command):
        _add_option(parser, option)
    parser.add_argument("--version", action="version", version=f"{PROGRAM} {__version__}")
    return parser


def _add_option(parser: _Parser, option: Option) -> None:
    names = [name for name in (SHORT_FLAGS.get(option.name), f"--{option.name}") if name]
    if option.kind == "flag":
        parser.add_argument(*names, dest=option.name, action="store_true", default=None, help=option.help)
        return
    action = "append" if option.kind in ("words", "items") else "store"
    metavar = option.metavar or "|".join(option.choices)
    parser.add_argument(*names, dest=option.name, action=action, metavar=metavar, help=option.help)


def _unknown_argument(command: str, word: str) -> InputError:
    name = word.partition("=")[0]
    see_help = f"See `{PROGRAM} {command} --help`."
    if not name.startswith("-"):
        return InputError(
            "usage", f"Unexpected argument {word!r}.", f"Put quotes around a value with spaces. {see_help}"
        )
    if name.removeprefix("--") in OPTIONS:
        return InputError("usage", f"{name} does not apply to `{command}`.", see_help)
    known = [f"--{option.name}" for option in options_of(command)]
    return InputError("usage", f"Unknown option {name}.", did_you_mean(name, known) + see_help)
