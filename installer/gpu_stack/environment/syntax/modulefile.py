"""A Tcl modulefile, which Environment Modules and Lmod both read. They undo it themselves on unload."""

import os
import re

from gpu_stack.environment.variables import ADDED, XLA_FLAGS, Variables

_IS_LMOD = '[info exists ModuleTool] && $ModuleTool eq "Lmod"'
# Environment Modules hands text on in the locale's encoding, and Lmod always as UTF-8.
_CHOOSE_ENCODING = f'set encoding [expr {{{_IS_LMOD} ? "utf-8" : [encoding system]}}]'
# Lmod pastes a path into Lua code without escaping it.
_REFUSE_LMOD = f'if {{{_IS_LMOD}}} {{error "Lmod cannot load a folder with a double quote or backslash in its name"}}'
# Loaded together, cuda/12.6 and cuda/13.0 would mix, and unloading either would unset CUDA_HOME.
_ONE_VERSION = "if {[regexp {^([^/].*)/} [module-info name] -> family]} {conflict $family}"


def quote(text: str) -> str:
    escaped = re.sub(r'[\\"$\[\]{}]', r"\\\g<0>", text)
    if text.isascii():
        return f'"{escaped}"'
    spelled = "".join(chr(byte) if byte < 0x80 else f"\\{byte:o}" for byte in os.fsencode(escaped))
    return f'[encoding convertfrom $encoding "{spelled}"]'


def render(variables: Variables) -> str:
    lines = ["#%Module1.0", 'module-whatis "CUDA and cuDNN, installed by install-gpu-stack"', _ONE_VERSION]
    prefix = str(variables.prefix)
    if not prefix.isascii():
        lines.append(_CHOOSE_ENCODING)
    if '"' in prefix or "\\" in prefix:
        lines.append(_REFUSE_LMOD)
    lines += [f"setenv {name} {quote(value)}" for name, value in variables.values.items()]
    for name, entries in variables.search_paths.items():
        lines += [f"prepend-path {name} {quote(entry)}" for entry in reversed(entries)]
    if variables.xla_flags:
        flags, record = f"env({XLA_FLAGS})", f"env({ADDED}{XLA_FLAGS})"
        lines += [
            f"if {{![info exists {flags}] || ([info exists {record}] && ${flags} eq ${record})}} {{",
            *(f"    setenv {name} {quote(variables.xla_flags)}" for name in (XLA_FLAGS, ADDED + XLA_FLAGS)),
            "}",
        ]
    return "\n".join(lines) + "\n"
