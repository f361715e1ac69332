"""Refusing a run that has lost too many rows, and describing the records that it set aside."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from dataprep_kit.core.errors import SourceLocation, bad_data
from dataprep_kit.core.tables.rows import Rejection
from dataprep_kit.core.units import counted
from dataprep_kit.formats.reading.sources import Source
from dataprep_kit.pipeline.totals import Totals

Rejected: TypeAlias = tuple[Source | None, SourceLocation, Rejection]
REJECTIONS_SHOWN = 20  # under `-o -`, which leaves no file of them


def check_losses(
    totals: Totals,
    rejections: Iterable[Rejected],
    sources: Sequence[Source],
    allowed: int | float | None,
    *,
    has_rows: bool,
    records: int,
) -> None:
    """`allowed` is --max-skipped: a count, or a share of `records`."""
    if totals.rows and not totals.has_columns:
        raise bad_data("every record is empty, so there are no columns", "Check the input.")
    left_out = [f"{count:,} {why}" for why, count in totals.dropped.items()]
    first = ""
    if totals.rejected:
        left_out.append(counted(totals.rejected, "bad record"))
        _, place, fault = next(iter(rejections))
        first = f"The first bad record is {place}: {fault.cause}. {fault.fix} "
    if not has_rows:
        cause = f"no rows are left: {', '.join(left_out)}" if left_out else "the input has no rows"
        only = SourceLocation(sources[0].label) if len(sources) == 1 else None
        raise bad_data(cause, first + "Check the input and any filters.", only)
    most = allowed * records if isinstance(allowed, float) else allowed
    if most is not None and totals.rejected > most:
        cause = f"{totals.rejected:,} of {records:,} records are bad, past --max-skipped"
        raise bad_data(cause, first + "Correct the input, or raise --max-skipped.")


def rejected_line(source: Source | None, place: SourceLocation, fault: Rejection) -> dict[str, Any]:
    """A line of an output's file of bad records."""
    # With the member's name, if it is an archive.
    file = source.name + place.file.removeprefix(source.label) if source else ""
    position = {"file": file, "position": place.line, "unit": place.unit}
    if place.unit == "line":
        position = {"file": file, "line": place.line}
    return position | {"reason": fault.cause, "record": fault.record}


def rejection_warning(line: Mapping[str, Any]) -> str:
    where = f"{line.get('unit', 'line')} {line.get('line', line.get('position'))}"
    return f"skipped {line['file']}, {where}: {line['reason']}"
