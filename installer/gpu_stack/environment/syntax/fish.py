"""fish, where a variable whose name ends in PATH is a list."""

from gpu_stack.environment.variables import ADDED, RUNNING, XLA_FLAGS, Variables

SCRIPT = "env.fish"

# fish reads an empty entry as ".", so that is dropped from the libraries' list, where it is never meant.
_FUNCTIONS = """\
function _gpu_stack_set --argument-names name
    if test -n "$argv[2]"
        set --global --export $name $argv[2..-1]
    else
        set --erase --global $name
    end
    return 0
end
function _gpu_stack_prepend --argument-names name record
    set --erase argv[1..2]
    set --local list $argv
    set --local added $argv
    for entry in $$name
        if contains -- $entry '' $$record; or test "$name:$entry" = LD_LIBRARY_PATH:.
            continue
        else if not contains -- $entry $argv
            set --append list $entry
        else if set --local index (contains --index -- $entry $added)
            set --erase added[$index]
        end
    end
    _gpu_stack_set $name $list
    _gpu_stack_set $record $added
end"""


def quote(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def render(variables: Variables) -> str:
    lines = [f"set --global --export {name} {quote(value)}" for name, value in variables.values.items()]
    lines.append(_FUNCTIONS)
    for name, entries in variables.search_paths.items():
        lines.append(" ".join(["_gpu_stack_prepend", name, ADDED + name, *map(quote, entries)]))
    lines += [
        f'if contains -- "${XLA_FLAGS}" \'\' "${ADDED}{XLA_FLAGS}"',
        f"    _gpu_stack_set {XLA_FLAGS} {quote(variables.xla_flags)}",
        f"    _gpu_stack_set {ADDED}{XLA_FLAGS} ${XLA_FLAGS}",
        "end",
        "functions --erase _gpu_stack_prepend _gpu_stack_set",
    ]
    return "\n".join(lines) + "\n"


def startup_script(variables: Variables) -> str:
    return f"if contains -- \"${RUNNING}\" '' {quote(str(variables.prefix))}\n{render(variables)}end\n"


def source_command(variables: Variables) -> str:
    return f"source {quote(str(variables.script(SCRIPT)))}"


def startup_line(variables: Variables) -> str:
    """Does nothing once the stack is gone."""
    return f"if test -r {quote(str(variables.script(SCRIPT)))}; {source_command(variables)}; end"
