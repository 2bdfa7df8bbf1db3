"""The command line: the only code that prints."""

from gpu_stack.cli.entry import main

__all__ = ["main"]
