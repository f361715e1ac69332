"""The command reference, from the declarations that also make `--help`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import MISSING

from dataprep_cli.declaring import SWITCHES, flags_of, group_rank, options_in_help_order
from dataprep_kit.commands import COMMANDS
from dataprep_kit.core.declarations import Option

_INTRODUCTION = """\
# Command reference

`make docs` writes this page from the code. Each command is also a function of `dataprep_kit`,
where `--seq-len` is `seq_len`, and a step of a [recipe](recipes.md), where it is `seq-len`.
A flag marked … may be given more than once.

| Exit status | Meaning |
|---|---|
| 0 | Done |
| 1 | The data is at fault: a bad record, no rows, a failed check |
| 2 | The command could not run: its usage, a missing path, a held lock, a full disk or stdout |
| 130, 143 | Stopped by SIGINT or SIGTERM; the same command resumes |
| 141 | Whatever read stdout left early, as `head` does. A failure keeps its own status |
"""
_HEAD = "| Flag | Meaning | Default |\n|---|---|---|"


def _usage(option: Option) -> str:
    if option.positional and option.name != "output":
        name = option.doc.metavar or option.name.upper()
        return name if option.default is MISSING else f"[{name}]"
    value = "|".join(option.shown_choices) or option.doc.metavar or "N"
    return ", ".join(flags_of(option)) + f" {value}" * (option.value_type is not bool)


def _row(option: Option) -> str:
    default = {MISSING: "required", None: ""}.get(option.default, f"`{option.default}`")
    if isinstance(option.default, bool):
        default = "on" * option.default
    meaning = re.sub(r"[\\<*_\[`]", r"\\\g<0>", option.doc.help)
    usage = f"`{_usage(option)}`" + " …" * (option.repeats and not option.positional)
    cells = (cell.replace("|", r"\|") for cell in (usage, meaning, default))
    return f"| {' | '.join(cells)} |"


def _table(options: Iterable[Option]) -> str:
    return "\n".join([_HEAD, *map(_row, options)]) + "\n"


def _parts() -> Iterator[str]:
    declared = {name: options_in_help_order(command) for name, command in COMMANDS.items()}
    takers: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name, options in declared.items():
        for option in options:
            takers[option.doc.group, _row(option)].append(name)
    # For each group and each set of commands, the flags that are the same in all of them.
    shared: dict[str, dict[tuple[str, ...], dict[str, Option]]] = defaultdict(dict)
    yield _INTRODUCTION
    for name, options in declared.items():
        own, groups = [], {}
        for option in options:
            names = tuple(takers[option.doc.group, _row(option)])
            if len(names) == 1 or option.default is MISSING or option.doc.group == "Options":
                own.append(option)
            else:
                groups[option.doc.group] = option.doc.group.lower().replace(" ", "-")
                shared[option.doc.group].setdefault(names, {})[option.name] = option
        needed = [_usage(o) for o in options if o.default is MISSING or o.positional]
        usage = " ".join(["dataprep", name, *needed]).replace("--output, ", "")
        yield f"## {name}\n\n{COMMANDS[name].summary}\n"
        yield "\n".join(["```bash", f"{usage} [FLAGS]", "", *COMMANDS[name].examples, "```\n"])
        yield _table(own)
        if groups:
            links = ", ".join(f"[{group}](#{anchor})" for group, anchor in groups.items())
            yield f"Shared flags: {links}.\n"
    yield "## Shared flags\n\nEvery command has these.\n"
    switches = (f"| `{', '.join(flags)}` | {help} | |" for flags, help in SWITCHES.values())
    yield "\n".join([_HEAD, *switches]) + "\n"
    for group in sorted(shared, key=group_rank):
        yield f"### {group}\n"
        for names, options in sorted(shared[group].items(), key=lambda item: -len(item[0])):
            yield f"In {', '.join(f'`{name}`' for name in names)}:\n"
            yield _table(options.values())


def reference() -> str:
    return "\n".join(_parts())
