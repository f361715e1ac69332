"""A build's record of its partitions: their checkpoints, their places and each file's digest."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, count, repeat

from dataprep_kit.core.digests import digest_of_value
from dataprep_kit.core.errors import DataprepError, SourceLocation
from dataprep_kit.core.manifest import BlendedSource
from dataprep_kit.core.on_disk import DiskList
from dataprep_kit.core.tables.schema import deserialize, serialize, unify
from dataprep_kit.formats.reading.sources import Source
from dataprep_kit.outputs.checkpoints import Checkpoint, SchemaEntry
from dataprep_kit.outputs.trace.files import FileInPartition
from dataprep_kit.outputs.workspace import Workspace
from dataprep_kit.pipeline.job import Job
from dataprep_kit.pipeline.losses import Rejected
from dataprep_kit.pipeline.run_task import Done
from dataprep_kit.pipeline.totals import Placed, Totals

_ENTRIES_HELD = 64  # for naming the places of many rows in turn
_OWN_COLUMNS = 4  # that spilled rows carry besides the user's


class Aggregate(Totals):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.checkpoints = DiskList(Checkpoint)  # of each partition
        # Each partition's files, and the lines before it.
        self._partitions: list[tuple[Sequence[Source], int]] = []
        self._entry = lru_cache(_ENTRIES_HELD)(self._read_entry)
        self._later = DiskList(Checkpoint)  # of later steps that have more than counts to give
        self._file: Source | None = None  # that is being read
        self._parts: list[str] = []  # the digests of its partitions
        self._digests: list[str] = []  # of the files before it
        self.blended: list[BlendedSource] = []
        self.contents = DiskList(str)  # of every partition
        self.processed = DiskList(str)  # of those that were not reused

    def _read_entry(self, partition: int) -> Placed:
        return Placed(self.checkpoints[partition], *self._partitions[partition])

    def add(self, sources: Sequence[Source], done: Done, lines_before: int) -> None:
        checkpoint = done.checkpoint
        self.count(Placed(checkpoint, sources, lines_before), done.reused)
        for source, tally in zip(sources, checkpoint.tallies):
            if source != self._file:
                self._close_file()
                self._file = source
            self._parts.append(tally.digest)
        self.checkpoints.append(checkpoint)
        self._partitions.append((sources, lines_before))
        self.contents.append(done.content)
        if not done.reused:
            self.processed.append(done.content)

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
        if self._parts:
            self._digests.append(digest_of_value(self._parts))
            self._parts = []

    def finish(self) -> None:
        self._close_file()
        for file, digest in zip(self.inputs, self._digests, strict=True):
            file.digest = digest
        super().finish()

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

    def rejections(self, workspace: Workspace) -> Iterator[Rejected]:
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
