"""Adding up checkpoints in input order: totals, each file's lines and digest, and the schemas."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain, count, repeat

from dataprep_kit.core.digests import digest_of, digest_of_value
from dataprep_kit.core.errors import DataprepError, SourceLocation
from dataprep_kit.core.funnel import Funnel, add_funnel
from dataprep_kit.core.manifest import BlendedSource, Input
from dataprep_kit.core.on_disk import DiskList
from dataprep_kit.core.tables.rows import LINE_BITS, Rejection
from dataprep_kit.core.tables.schema import Provenance, deserialize, serialize, unify
from dataprep_kit.formats.reading.batches import merged_warnings
from dataprep_kit.formats.reading.sources import Source
from dataprep_kit.outputs.checkpoints import Checkpoint, SchemaEntry
from dataprep_kit.outputs.trace.files import FileInPartition
from dataprep_kit.outputs.workspace import Workspace
from dataprep_kit.pipeline.check_columns import ColumnsSeen
from dataprep_kit.pipeline.job import Job
from dataprep_kit.pipeline.run_task import Done

_ENTRIES_HELD = 64  # for naming the places of many rows in turn
_OWN_COLUMNS = 4  # that spilled rows carry besides the user's


@dataclass
class _OpenFile:
    source: Source
    records: int = 0
    digests: list[str] = field(default_factory=list)
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Entry:
    """A checkpoint, with what is needed to turn its origins into places."""

    checkpoint: Checkpoint
    sources: Sequence[Source]
    lines_before: int

    def place(self, origin: int) -> tuple[Source, SourceLocation]:
        number, line = divmod(origin, 1 << LINE_BITS)
        source, tally = self.sources[number], self.checkpoint.tallies[number]
        place = tally.location(source.label).at(line).shifted(self.lines_before)
        return source, replace(place, final=True)


class Aggregate:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._file: _OpenFile | None = None
        self.checkpoints = DiskList(Checkpoint)  # of each partition
        self._partitions: list[
            tuple[Sequence[Source], int]
        ] = []  # its files, and the lines before it
        self._entry = lru_cache(_ENTRIES_HELD)(self._read_entry)
        self._later = DiskList(Checkpoint)  # of later steps that have more than counts to give
        self._columns = ColumnsSeen(job.reading)
        self.inputs: list[Input] = []
        # The schema that holds all rows so far, and for each field the row that decided it.
        self.schema = b""
        self.schema_provenance: Provenance = {}
        self.schemas_seen: set[str] = set()
        self.rows = self.rejected = 0
        self.dropped: Counter[str] = Counter()
        self.dropped_tokens: Counter[str] = Counter()
        self.events: Counter[str] = Counter()
        self.warnings: Counter[str] = Counter()
        self.funnel: Funnel = {}
        self.left_global_stage: Funnel = {}  # the rows and bytes, as the driver saw them
        self.blended: list[BlendedSource] = []
        self.contents = DiskList(str)  # of every partition
        self.processed = DiskList(str)  # of those that were not reused

    def _read_entry(self, partition: int) -> _Entry:
        return _Entry(self.checkpoints[partition], *self._partitions[partition])

    def add(self, sources: Sequence[Source], done: Done, lines_before: int) -> None:
        checkpoint = done.checkpoint
        entry = _Entry(checkpoint, sources, lines_before)
        for source, tally in zip(sources, checkpoint.tallies):
            if self._file is None or self._file.source != source:
                self._close_file()
                self._file = _OpenFile(source)
            file = self._file
            file.records += tally.records
            file.digests.append(tally.digest)
            file.warnings = merged_warnings(file.warnings, tally.warnings)
            self._columns.add(source, tally)
        for schema in checkpoint.schemas:
            if (digest := digest_of(schema.data)) not in self.schemas_seen:
                self.schemas_seen.add(digest)
                places = {name: entry.place(at)[1] for name, at in schema.provenance.items()}
                self._widen(schema.data, places)
        self.rows += checkpoint.rows
        for example in (
            each for counts in checkpoint.funnel.values() for each in counts.examples()
        ):
            example.partition = len(self._partitions)
        self.count_losses(checkpoint)
        self.checkpoints.append(checkpoint)
        self._partitions.append((sources, lines_before))
        self.contents.append(done.content)
        if not done.reused:
            self.processed.append(done.content)
            self.events.update(checkpoint.events)

    def _widen(self, schema: bytes, places: Provenance) -> None:
        """As each arrives, so that a conflict stops the run at once."""
        if self.schema:
            both = [
                (deserialize(self.schema), self.schema_provenance),
                (deserialize(schema), places),
            ]
            unified, places = unify(both, self._job.reading.max_columns)
            schema = serialize(unified)
        self.schema, self.schema_provenance = schema, places

    def count_losses(self, checkpoint: Checkpoint) -> None:
        add_funnel(self.funnel, checkpoint.funnel)
        checkpoint.funnel = {}  # it is counted, and need not be kept
        self.rejected += checkpoint.rejected
        self.dropped += Counter(checkpoint.dropped)
        self.dropped_tokens += Counter(checkpoint.dropped_tokens)
        self.warnings += Counter(checkpoint.warnings)

    def add_later(self, checkpoint: Checkpoint) -> None:
        """Count a step that ran after the scan."""
        self.count_losses(checkpoint)
        if checkpoint.rejected or checkpoint.dropped_key or checkpoint.trace_size:
            self._later.append(checkpoint)

    def place(self, partition: int, origin: int) -> SourceLocation:
        return self._located(partition, origin)[1]

    def _located(self, partition: int, origin: int) -> tuple[Source | None, SourceLocation]:
        """A packed row has no partition, and so no place."""
        return (None, SourceLocation()) if partition < 0 else self._entry(partition).place(origin)

    def later_schema(self, checkpoints: Iterable[Checkpoint]) -> bytes | None:
        """The schema that holds the rows of these later steps. None if they all have it."""
        entries: dict[bytes, SchemaEntry] = {}
        for entry in (entry for checkpoint in checkpoints for entry in checkpoint.schemas):
            entries.setdefault(entry.data, entry)
        if len(entries) < 2:
            return None
        schemas = [
            (
                deserialize(data),
                {n: self.place(e.partitions[n], at) for n, at in e.provenance.items()},
            )
            for data, e in entries.items()
        ]
        return serialize(unify(schemas, self._job.reading.max_columns + _OWN_COLUMNS)[0])

    def _close_file(self) -> None:
        if file := self._file:
            source, digest = file.source, digest_of_value(file.digests)
            path = source.path_seen(self._job.reading)
            folder_columns = dict(source.folder_columns)
            self.inputs.append(
                Input(source.name, source.size, digest, file.records, folder_columns, path)
            )
            self.inputs[-1].warnings += file.warnings

    def finish(self) -> None:
        self._close_file()
        self._columns.finish(limited=bool(self._job.limit))

    def partition_files(self) -> list[tuple[list[str], int]]:
        """For each partition, its files' names and the number of lines before it."""
        return [([s.name for s in sources], lines) for sources, lines in self._partitions]

    def files_in_partitions(self) -> Iterator[list[FileInPartition]]:
        number, last = -1, None
        for (sources, lines_before), checkpoint in zip(self._partitions, self.checkpoints):
            files = []
            for source, tally in zip(sources, checkpoint.tallies):
                number, last = number + (source != last), source
                files.append(
                    FileInPartition(number, lines_before, tally.extent, tally.unit, tally.members)
                )
            yield files

    def with_traces(self) -> Iterator[tuple[int, Checkpoint]]:
        return ((number, each) for each, number in self._every_checkpoint() if each.trace_size)

    def with_dropped_rows(self) -> Iterator[tuple[int, Checkpoint]]:
        return ((number, each) for each, number in self._every_checkpoint() if each.dropped_key)

    def _every_checkpoint(self) -> Iterator[tuple[Checkpoint, int]]:
        """With its partition's number, or -1 for that of a later step."""
        return chain(zip(self.checkpoints, count()), zip(self._later, repeat(-1)))

    def rejections(
        self, workspace: Workspace
    ) -> Iterator[tuple[Source | None, SourceLocation, Rejection]]:
        """Those of the scan in input order, and then those of later steps."""
        for checkpoint, number in self._every_checkpoint():
            if not checkpoint.rejected:
                continue
            attachments = workspace.attachments(checkpoint.key)
            if attachments is None:
                cause = "its working files were changed during the run"
                raise DataprepError(
                    cause, "Run the command again.", SourceLocation(workspace.output)
                )
            for fault, partition in zip(
                attachments.rejections, attachments.partitions or repeat(number)
            ):
                yield *self._located(partition, fault.line), fault
