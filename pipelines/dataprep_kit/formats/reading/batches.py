"""Gathering what readers parse into batches, and keeping count for each file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import msgspec

from dataprep_kit.core.errors import DataprepError, Member, SourceLocation
from dataprep_kit.core.lazy import np, pa
from dataprep_kit.core.read_settings import ReadSettings
from dataprep_kit.core.tables.rows import LINE_BITS, Origins, Rejection
from dataprep_kit.formats.base import BATCH_ROWS, Parsed
from dataprep_kit.formats.reading.columns import field_names, has_field
from dataprep_kit.formats.reading.tasks import Partition

_NAMES_KEPT = 50
_WARNINGS_KEPT = 10  # for each file


class Tally(msgspec.Struct, array_like=True):
    """What a partition took from one file."""

    digest: str
    unit: str = "line"
    extent: int = 0  # lines, blank ones included
    records: int = 0
    found: tuple[str, ...] = ()  # the job's columns that some row has
    columns: tuple[str, ...] = ()  # while one is missing: the columns that there are
    warnings: tuple[str, ...] = ()
    members: list[Member] = []

    def location(self, label: str) -> SourceLocation:
        """The file. Its `at` takes a position in this partition."""
        return SourceLocation(label, unit=self.unit, members=self.members)


@dataclass(frozen=True)
class Batch:
    """Parsed rows of one or more files, before their types are worked out."""

    rows: list[dict[str, Any]] | pa.Table
    origins: Origins
    rejected: list[Rejection]
    validated: bool = False  # as in `Parsed`

    def __len__(self) -> int:
        return len(self.origins)

    def split(self, count: int) -> tuple[Batch, Batch]:
        """The first `count` rows with the bad records before them, and the rest."""
        last = self.origins[count - 1]
        before = [fault for fault in self.rejected if fault.line < last]
        after = [fault for fault in self.rejected if fault.line >= last]
        return (
            Batch(self.rows[:count], self.origins[:count], before),
            Batch(self.rows[count:], self.origins[count:], after),
        )


class PartitionReader:
    """Iterates over a partition's batches. `tallies` and `files` fill in along the way."""

    def __init__(
        self, partition: Partition, settings: ReadSettings, for_arrow: bool = False
    ) -> None:
        self._parse = partition.parse_for_arrow if for_arrow else partition.parse
        self._settings = settings
        self.tallies = [Tally(digest) for digest in partition.digests]
        self.dropped: Counter[str] = Counter()
        self.files = [t.location(s.label) for s, t in zip(partition.sources, self.tallies)]

    def __iter__(self) -> Iterator[Batch]:
        held: list[tuple[int, Parsed]] = []
        size = rows = 0
        try:
            for number, unit, parsed in self._parse(self._settings):
                full = size >= 2 * self._settings.partition_size or rows >= BATCH_ROWS
                if held and (full or not _alike(held[-1][1], parsed)):
                    yield _joined(held)
                    size = rows = 0
                held.append((self._count(number, unit, parsed), parsed))
                size += parsed.size
                rows += len(parsed.lines) + len(parsed.rejected)
        except DataprepError:
            # What came before the fault may hold an earlier one, or all the rows wanted.
            if held:
                yield _joined(held)
            raise
        if held:
            yield _joined(held)

    def _count(self, number: int, unit: str, parsed: Parsed) -> int:
        """Returns the origin just before the parsed rows."""
        tally = self.tallies[number]
        base = (number << LINE_BITS) + tally.extent
        if unit != tally.unit:
            tally.unit = unit
            self.files[number] = replace(self.files[number], unit=unit)
        if parsed.dropped:
            self.dropped.update(parsed.dropped)
        if parsed.warnings:
            tally.warnings = merged_warnings(tally.warnings, parsed.warnings)
        if parsed.member and parsed.extent:
            tally.members.append(parsed.member._replace(start=tally.extent))
        tally.extent += parsed.extent
        tally.records += len(parsed.lines)
        if missing := [name for name in self._settings.columns if name not in tally.found]:
            found = [name for name in missing if has_field(parsed.rows, name)]
            tally.found += tuple(found)
            if len(found) < len(missing) and len(tally.columns) < _NAMES_KEPT:
                names = dict.fromkeys([*tally.columns, *field_names(parsed.rows)])
                tally.columns = tuple(names)[:_NAMES_KEPT]
        return base


def merged_warnings(earlier: Sequence[str], later: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*earlier, *later]))[:_WARNINGS_KEPT]


def _alike(one: Parsed, other: Parsed) -> bool:
    if isinstance(one.rows, list) or isinstance(other.rows, list):
        return isinstance(one.rows, list) and isinstance(other.rows, list)
    return bool(one.rows.schema.equals(other.rows.schema, check_metadata=True))


def _joined(held: list[tuple[int, Parsed]]) -> Batch:
    """Empties `held`, so that the batch alone keeps the rows alive."""
    parts = [parsed.rows for _, parsed in held]
    rows = list(chain(*parts)) if isinstance(parts[0], list) else pa.concat_tables(parts)
    lines = chain.from_iterable(map(base.__add__, parsed.lines) for base, parsed in held)
    origins = np.fromiter(lines, np.int64)
    rejected = [f._replace(line=base + f.line) for base, parsed in held for f in parsed.rejected]
    validated = all(parsed.validated for _, parsed in held)
    held.clear()
    return Batch(rows, origins, rejected, validated)
