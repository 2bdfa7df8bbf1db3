"""A Tcl modulefile, which Environment Modules and Lmod both read. They undo it themselves on unload."""

import re

from gpu_stack.environment.variables import XLA_FLAGS, Variables


def quote(text: str) -> str:
    return '"' + re.sub(r'[\\"$\[\]{}]', r"\\\g<0>", text) + '"'


def render(variables: Variables) -> str:
    lines = ["#%Module1.0", 'module-whatis "CUDA and cuDNN, installed by install-gpu-stack"']
    lines += [f"setenv {name} {quote(value)}" for name, value in variables.values.items()]
    for name, entries in variables.search_paths.items():
        lines += [f"prepend-path {name} {quote(entry)}" for entry in reversed(entries)]
    if variables.xla_flags:
        lines += [
            f"set flags {quote(variables.xla_flags)}",
            f"if {{![info exists env({XLA_FLAGS})] || $env({XLA_FLAGS}) eq $flags}} {{",
            f"    setenv {XLA_FLAGS} $flags",
            "}",
        ]
    return "\n".join(lines) + "\n"
