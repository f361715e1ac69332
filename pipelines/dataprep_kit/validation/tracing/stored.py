"""Reading one output's trace: a row's records, and a record's rows."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from dataprep_kit.core.digests import digest_of
from dataprep_kit.core.errors import DATA_FAULT, DataprepError, SourceLocation
from dataprep_kit.core.funnel import AS_READ
from dataprep_kit.core.lazy import np
from dataprep_kit.core.manifest import MANIFEST, WORKSPACE
from dataprep_kit.formats.manifests import read_manifest
from dataprep_kit.outputs.trace.files import Part, PartEntry, decode_index, index_name
from dataprep_kit.outputs.trace.records import RowSpans, Spans, TaskTrace
from dataprep_kit.outputs.workspace import TRACE
from dataprep_kit.storage import store_for
from dataprep_kit.validation.deep.origin import CheckedOutput, shown
from dataprep_kit.validation.tracing.results import Dropped

if TYPE_CHECKING:
    from numpy.typing import NDArray

READING = "read"  # stands for a stage's name, for what is lost before the first
_PARTS_HELD = 8


class Record(NamedTuple):
    """A record of the input, named as `Rows` names it."""

    partition: int
    origin: int


@dataclass
class Fate:
    """What became of some records."""

    rows: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))  # by split
    dropped: Dropped | None = None  # set if there are no rows


class NoTrace(DataprepError):
    """The output has no trace that can be read. Making it again gives it one."""

    def __init__(self, cause: str, output: CheckedOutput, exit_code: int = 2) -> None:
        super().__init__(cause, "", shown(SourceLocation(output.folder)), None, exit_code)
        self.output = output


def open_output(folder: str) -> CheckedOutput:
    if (manifest := read_manifest(folder)) is None:
        fix = "Name the folder of a finished output."
        raise DataprepError(f"has no {MANIFEST}", fix, shown(SourceLocation(folder)))
    return CheckedOutput.at(folder, manifest)


class StoredTrace:
    """The trace of a whole output, with all of its splits."""

    def __init__(self, output: CheckedOutput) -> None:
        self.output, self._store = output, store_for(output.folder)
        digest = self._store.digest(os.path.join(output.folder, MANIFEST))
        path = self._path(index_name(digest))
        if (data := self._store.read(path)) is None:
            if output.manifest.stages is None:
                raise NoTrace("was made by a release that kept no trace", output)
            raise NoTrace(f"has no trace for its manifest in {WORKSPACE}/{TRACE}/", output)
        if (index := decode_index(data, path)) is None:
            raise NoTrace("has a damaged trace", output, DATA_FAULT)
        self.index = index
        self._tasks = lru_cache(_PARTS_HELD)(self._read_part)

    def _path(self, name: str) -> str:
        return os.path.join(self.output.folder, WORKSPACE, TRACE, name)

    def _read_part(self, digest: str) -> list[tuple[int, TaskTrace]]:
        data = self._store.read(self._path(digest)) or b""
        if digest_of(data) != digest:
            raise NoTrace("has a damaged trace", self.output, DATA_FAULT)
        entries = msgspec.msgpack.decode(data, type=list[PartEntry])
        return [(e.partition, msgspec.msgpack.decode(e.trace, type=TaskTrace)) for e in entries]

    def spans_of(self, split: str, row: int) -> tuple[Spans, bool]:
        """The row's spans, and whether this output packed it."""
        for part in self.index.parts:
            if row >= (rows := part.rows.get(split, 0)):
                row -= rows
                continue
            for partition, task in self._tasks(part.digest):
                for written in (each for each in task.written if each.split == split):
                    if row < written.rows:
                        spans, per_row = written.row_spans(partition)
                        if per_row is None:
                            return spans[row : row + 1], False
                        return spans[per_row[:row].sum() :][: per_row[row]], True
                    row -= written.rows
        raise NoTrace("has a trace with fewer rows than its manifest", self.output, DATA_FAULT)

    def origins_read(self, partition: int) -> NDArray[np.int64]:
        """Those of all the partition's records, in order."""
        parts = (part for part in self.index.parts if _covers(part, partition))
        for number, task in (each for part in parts for each in self._tasks(part.digest)):
            if number == partition and task.read:
                origins: NDArray[np.int64] = task.read.spans(partition)["origin"]
                return origins
        return np.zeros(0, np.int64)

    def fate_of(self, records: Collection[Record]) -> Fate:
        """It reads the whole trace, a part at a time."""
        fate, rows_before = Fate(), Counter[str]()
        drops: list[tuple[int, str]] = []
        traced: Counter[tuple[int, str]] = Counter()
        partitions = {record.partition for record in records}
        for partition, task in self.every_task():
            may_hold = partition < 0 or partition in partitions
            for written in task.written:
                if may_hold:
                    rows = _rows_holding(written.row_spans(partition), records)
                    fate.rows[written.split] += [rows_before[written.split] + row for row in rows]
                rows_before[written.split] += written.rows
            for dropped in task.dropped:
                traced[dropped.stage, dropped.reason] += dropped.rows
                if may_hold and _matches(dropped.spans.spans(partition), records):
                    drops.append((dropped.stage, dropped.reason))
        fate.rows = {split: rows for split, rows in fate.rows.items() if rows}
        if not fate.rows:
            fate.dropped = self._dropped(drops, traced)
        return fate

    def every_task(self) -> Iterator[tuple[int, TaskTrace]]:
        """Each with the partition that it read, if any."""
        for part in self.index.parts:
            yield from self._tasks(part.digest)

    def _dropped(self, drops: list[tuple[int, str]], traced: Counter[tuple[int, str]]) -> Dropped:
        """Of a document's parts, those that got the furthest give the reason."""
        funnel = self.output.manifest.funnel
        if drops:
            number, reason = max(drops, key=lambda drop: drop[0])
            return Dropped(READING if number == AS_READ else funnel[number].stage, reason)
        # A stage may drop rows without reading them, as `limit` does. The funnel counts those too.
        untraced = [
            (each.stage, reason)
            for number, each in enumerate(funnel)
            for reason, amount in each.dropped.items()
            if amount.rows > traced[number, reason]
        ]
        stages, reasons = zip(*untraced or [("unknown", "no stage gave a reason")])
        return Dropped(" or ".join(dict.fromkeys(stages)), " or ".join(dict.fromkeys(reasons)))


def _covers(part: Part, partition: int) -> bool:
    return bool(part.partitions) and part.partitions[0] <= partition <= part.partitions[-1]


def _matches(spans: Spans, records: Collection[Record]) -> list[int]:
    """The numbers of the spans that are of these records."""
    partitions, origins = zip(*records)
    near = np.flatnonzero(
        np.isin(spans["origin"], origins) & np.isin(spans["partition"], partitions)
    )
    found = zip(near.tolist(), spans["partition"][near].tolist(), spans["origin"][near].tolist())
    return [number for number, *record in found if Record(*record) in records]


def _rows_holding(rows: RowSpans, records: Collection[Record]) -> list[int]:
    found = _matches(rows.spans, records)
    if rows.per_row is None:
        return found
    return sorted(set(np.searchsorted(rows.per_row.cumsum(), found, "right").tolist()))
