"""Windows PowerShell 5.1 and PowerShell 7. Each line stands alone, as a pipe to Invoke-Expression needs."""

import re
import struct

from gpu_stack.environment.variables import ADDED, XLA_FLAGS, Variables

SCRIPT = "env.ps1"


def quote(text: str) -> str:
    """An expression in pure ASCII, since PowerShell guesses at the encoding of files and pipes."""
    plain = "'" + text.replace("'", "''") + "'"
    spelled = re.sub(r"[^ -~]+", lambda found: "'+" + _characters(found[0]) + "+'", plain)
    return plain if spelled == plain else f"({spelled})"


def _characters(text: str) -> str:
    units = struct.iter_unpack("<H", text.encode("utf-16-le", "surrogatepass"))
    return "+".join(f"[char]0x{unit:04x}" for (unit,) in units)


def render(variables: Variables) -> str:
    lines = [f"$env:{name} = {quote(value)}" for name, value in variables.values.items()]
    separator = quote(variables.platform.path_separator)
    for name, entries in variables.search_paths.items():
        steps = (
            f"$ours = @({', '.join(map(quote, entries))})",
            f'$old = "$env:{ADDED}{name}".Split({separator})',
            f'$users = @("$env:{name}".Split({separator}) | Where-Object {{ $_ -and $old -cnotcontains $_ }})',
            f"$list = ($ours + @($users | Where-Object {{ $ours -cnotcontains $_ }})) -join {separator}",
            f"$added = @($ours | Where-Object {{ $users -cnotcontains $_ }}) -join {separator}",
            f"$env:{name} = if ($list) {{ $list }} else {{ $null }}",
            f"$env:{ADDED}{name} = if ($added) {{ $added }} else {{ $null }}",
        )
        lines.append(f"& {{ {'; '.join(steps)} }}")
    flags = quote(variables.xla_flags) if variables.xla_flags else "$null"
    lines.append(
        f"if (-not $env:{XLA_FLAGS} -or $env:{XLA_FLAGS} -ceq $env:{ADDED}{XLA_FLAGS}) "
        f"{{ $env:{XLA_FLAGS} = {flags}; $env:{ADDED}{XLA_FLAGS} = $env:{XLA_FLAGS} }}"
    )
    return "\n".join(lines) + "\n"
