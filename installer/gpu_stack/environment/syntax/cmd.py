"""A batch file. cmd cannot edit a list without running what it holds, so the lists are worked out here."""

import os
import re

from gpu_stack.environment.variables import Variables


def render(variables: Variables) -> str:
    lines = []
    for name, value in variables.changes_to(os.environ).items():
        if "!" in value:
            # "!" equals "" only under delayed expansion, which takes one more layer of carets from such a line.
            delayed = re.sub(r"[!^]", r"^\g<0>", value)
            lines += [f'@if "!"=="" {_assignment(name, delayed)}', f'@if not "!"=="" {_assignment(name, value)}']
        elif value or name in os.environ:
            lines.append(f"@{_assignment(name, value)}")
    return "".join(f"{line}\r\n" for line in lines)


def _assignment(name: str, value: str) -> str:
    # A quote in the value ends our own, which leaves every second stretch unprotected.
    stretches = value.replace("%", "%%").split('"')
    stretches[1::2] = [re.sub(r"[&|<>^()]", r"^\g<0>", stretch) for stretch in stretches[1::2]]
    return 'set "{}={}"'.format(name, '"'.join(stretches))
