"""`dataprep verify`."""

import sys

from dataprep_cli.declaring import Command
from dataprep_cli.terminal import say
from dataprep_kit import Verification, verify
from dataprep_kit.units import counted, format_size


def _report(result: Verification) -> bool:
    for problem in result.problems:
        say(f"error: {problem.file}: {problem.cause}", "red")
    return result.ok


def _show(result: Verification) -> None:
    if result.ok:
        checked = f"{counted(result.files, 'file')}, {format_size(result.bytes)}"
        line = f"OK: {checked} and {counted(result.rows, 'row')} match the manifest"
        line += f"; whole cache entries: {result.entries:,}" * bool(result.entries)
    else:
        fix = "To repair an output, run its command again; only what is damaged is redone."
        line = f"FAILED: {counted(len(result.problems), 'problem')}. {fix}"
    say(line, "green" if result.ok else "red", sys.stdout)


COMMAND = Command(
    verify, _show, examples=["dataprep verify out", "dataprep verify out --json"], report=_report
)
