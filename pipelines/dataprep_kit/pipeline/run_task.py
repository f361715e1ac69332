"""What a worker does with a partition: run the stages, encode blocks, and save a checkpoint."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from dataprep_kit.core.digests import digest_of_value
from dataprep_kit.core.errors import DataprepError
from dataprep_kit.core.lazy import np
from dataprep_kit.core.tables.conform import conform
from dataprep_kit.core.tables.rows import DropCounts, Rows
from dataprep_kit.core.tables.schema import (
    Provenance,
    count_fields,
    deserialize,
    first_rows,
    serialize,
)
from dataprep_kit.core.tables.sparse import MOST_EMPTY_CELLS
from dataprep_kit.executors.worker import PROGRESS
from dataprep_kit.formats.reading.batches import Batch, PartitionReader, Tally
from dataprep_kit.formats.reading.tasks import Partition
from dataprep_kit.formats.reading.to_arrow import in_parts, typed_rows
from dataprep_kit.outputs.blocks import BlockWriter, DamagedBlock
from dataprep_kit.outputs.checkpoints import Attachments, Checkpoint, SchemaEntry
from dataprep_kit.outputs.dropped import OWN_PARTITION, DroppedRow, dropped_rows
from dataprep_kit.outputs.row_cache import RowCache
from dataprep_kit.outputs.trace.records import RowSpans, TraceRecorder, spans_of, token_counts
from dataprep_kit.outputs.workspace import SPILL, Workspace
from dataprep_kit.pipeline.between_stages import by_split, refuse_bad_records
from dataprep_kit.pipeline.job import Job, run_stages
from dataprep_kit.pipeline.read_task import Processed
from dataprep_kit.stages.cached_rows import using
from dataprep_kit.stages.phases.runner import spilled
from dataprep_kit.stages.phases.steps import ORIGIN_COLUMN, SpillWriter, read_block


@dataclass(frozen=True)
class TaskContext:
    """What the driver has learnt from other tasks."""

    schema: bytes | None = None  # the whole job's, once it is known to differ between blocks
    schema_provenance: Provenance = field(default_factory=dict)
    limit: int | None = None


@dataclass(frozen=True)
class Done:
    content: str
    checkpoint: Checkpoint
    reused: bool


def scanning_job(job: Job) -> Job:
    """The job's first segment. If more follows, it spills its rows instead of writing them."""
    if not job.spills:
        return job
    first = replace(job.segments[0], then=None)
    writer = SpillWriter(tokens=first.tokens, adds_origins=True, counts_origins=job.counts_origins)
    return replace(job, segments=(first,), writer=writer)


def run_partition(
    job: Job, workspace: Workspace, context: TaskContext, partition: Partition, limit: int | None
) -> Processed[Done]:
    """The read loop's function for a build. A partition that has a checkpoint is not run again."""
    context = replace(context, limit=limit)
    label = digest_of_value(partition.sources[0].name, partition.position)[:12]
    names = job.reads_file_names and [source.name for source in partition.sources]
    placed = (job.writer.labels_rows and label, names, partition.location(job.reading))
    content = digest_of_value(partition.digests, placed)
    known = find_checkpoint(job, workspace, content, context)
    run = _PartitionRun(job, workspace, context, partition, content, label)
    checkpoint = known or run.widen_earlier_results() or run.run()
    PROGRESS.get()(partition.size)
    done = Done(content, checkpoint, known is not None)
    return Processed(done, checkpoint.tallies, checkpoint.rows)


def _key(job: Job, content: str, limit: int | None, schema: bytes | None) -> str:
    return digest_of_value(job.key, content, limit, schema)


def find_checkpoint(
    job: Job, workspace: Workspace, content: str, context: TaskContext
) -> Checkpoint | None:
    if job.always_runs and context.schema is None:
        return None
    checkpoint = workspace.checkpoint(_key(job, content, context.limit, None))
    if context.schema is not None and not (checkpoint and checkpoint.fits(context.schema)):
        checkpoint = workspace.checkpoint(_key(job, content, context.limit, context.schema))
    return None if checkpoint and checkpoint.rejected and not job.skip_bad_records else checkpoint


def first_segment(job: Job, reader: PartitionReader, batch: Batch) -> Rows:
    rows = typed_rows(batch, DropCounts(reader.files, reporting=job.reporting), job.reading)
    rows.drop_counts.note_rejected()
    if len(job.segments[0].stages) > 1 or job.spills or job.limit:
        rows.note_leaving()
    return run_stages(job.segments[0].stages, rows, job.reading.location_columns)


def table_reader(job: Job, partition: Partition, limit: int | None) -> PartitionReader:
    """For `surviving_rows`. A limit splits batches, and as records each part gets its own types."""
    return PartitionReader(partition, job.reading, for_arrow=limit is None)


def surviving_rows(job: Job, reader: PartitionReader, limit: int | None) -> Iterator[Rows]:
    remaining = limit
    for batch in reader:
        # Under a limit, start with just enough rows and take more as filters drop them.
        step = remaining or 0
        while remaining is not None and len(batch):
            head, rest = batch.split(min(step, len(batch)))
            try:
                rows = first_segment(job, reader, head)
            except DataprepError:  # it may lie past the limit
                if (step := len(head) // 2) == 0:
                    raise
                continue
            batch = rest
            if len(rows) >= remaining:
                count = int(np.searchsorted(head.origins, rows.origins[remaining - 1])) + 1
                if count < len(head):  # what lies past the limit must leave no trace
                    rows = first_segment(job, reader, head.split(count)[0])
                yield rows
                return
            yield rows
            remaining -= len(rows)
            step *= 2
        yield from in_parts(partial(first_segment, job, reader), batch)


def schema_number(checkpoint: Checkpoint, rows: Rows, serialized: bytes | None = None) -> int:
    """The place of the rows' schema in the checkpoint's list, to which a new one is added."""
    schemas, data = checkpoint.schemas, serialized or serialize(rows.table.schema)
    number = next((n for n, entry in enumerate(schemas) if entry.data == data), len(schemas))
    if number == len(schemas):
        provenance = {name: int(rows.origins[i]) for name, i in first_rows(rows.table).items()}
        schemas.append(SchemaEntry.of(rows.table.schema, provenance))
        schemas[-1].data = data
    return number


def _in_own_partition(origin: int) -> tuple[int, int]:
    return OWN_PARTITION, origin


def _trace_reading(counts: DropCounts, trace: TraceRecorder) -> None:
    """Note which records a batch had, and which of them are lost."""
    assert counts.parsed
    read = counts.parsed[1]
    if counts.rejected:
        unparsed = np.setdiff1d([fault.line for fault in counts.rejected], read)
        read = np.sort(np.concatenate([read, unparsed]))
    trace.read(read)
    for stage, reason, origins in counts.losses:
        trace.dropped(stage, reason, len(origins), spans_of(origins))


def _share_dropped_rows(source: Checkpoint, target: Checkpoint) -> None:
    target.dropped_key, target.dropped_size = source.dropped_key, source.dropped_size


@dataclass(frozen=True)
class _PartitionRun:
    job: Job
    workspace: Workspace
    context: TaskContext
    partition: Partition
    content: str
    label: str

    def run(self) -> Checkpoint:
        job, reader = self.job, table_reader(self.job, self.partition, self.context.limit)
        with ExitStack() as stack:
            written = stack.enter_context(self._new(self._key(self.context.schema), reader.tallies))
            outputs, copy = [written], None
            dropped: list[DroppedRow] = []
            trace = TraceRecorder()
            if job.keeps_results and self.context.schema is None:
                copy = stack.enter_context(self._new(self._results_key, reader.tallies))
                outputs.append(copy)
            if job.incremental:
                stack.enter_context(self._row_cache(written.checkpoint))
            for rows in surviving_rows(job, reader, self.context.limit):
                if not job.skip_bad_records:
                    refuse_bad_records(rows.drop_counts)
                if copy:  # before the writer adds warnings, which it will add again
                    copy.checkpoint.note(rows.drop_counts)
                self._write_splits(rows, written, copy, trace)
                _trace_reading(rows.drop_counts, trace)
                written.checkpoint.note(rows.drop_counts)
                for each in outputs:
                    each.attachments.rejections += rows.drop_counts.rejected
                dropped += dropped_rows(rows.drop_counts.dropped_rows, _in_own_partition)
                del rows  # before the next batch is built
            for each in outputs:
                each.checkpoint.note(DropCounts([], dropped=reader.dropped))
                each.attachments.trace = trace.encoded()
            self.workspace.save_dropped_rows(written.checkpoint, self._results_key, dropped)
            if copy:
                _share_dropped_rows(written.checkpoint, copy.checkpoint)
        return written.checkpoint

    @contextmanager
    def _row_cache(self, checkpoint: Checkpoint) -> Iterator[None]:
        cache = RowCache(self.workspace)
        with using(cache, self.job.fingerprints):
            yield
        checkpoint.cache_samples = cache.save(checkpoint.key)

    def _write_splits(
        self, rows: Rows, written: BlockWriter, copy: BlockWriter | None, trace: TraceRecorder
    ) -> None:
        for split, part in by_split(rows, self.job.splits):
            self._write(part, split, written)
            if not self.job.spills:
                tokens = token_counts(part.table, self.job.tokens)
                trace.wrote(split, RowSpans(spans_of(part.origins, tokens=tokens)))
            if copy:
                copy.write(part, SpillWriter(adds_origins=True), None, split)

    def widen_earlier_results(self) -> Checkpoint | None:
        """Give the stages' results the job's final schema. None if they were not kept."""
        workspace, key = self.workspace, self._results_key
        earlier = None if self.context.schema is None else workspace.checkpoint(key)
        attachments = earlier and workspace.attachments(key)
        if not earlier or not attachments or (earlier.rejected and not self.job.skip_bad_records):
            return None
        named = zip(self.partition.sources, earlier.tallies)
        drop_counts = DropCounts(
            [tally.location(source.label) for source, tally in named],
            dropped=Counter(earlier.dropped),
            dropped_tokens=Counter(earlier.dropped_tokens),
            warnings=Counter(earlier.warnings),
            rejected=attachments.rejections,
            reporting=self.job.reporting,
            funnel=earlier.funnel,
        )
        new = self._new(self._key(self.context.schema), earlier.tallies)
        with suppress(DamagedBlock), new as written:
            for block in spilled(earlier, workspace):
                table, entry = read_block(workspace, block), block.location.entry
                origins = np.zeros(entry.rows, np.int64)
                if ORIGIN_COLUMN in table.column_names:
                    origins, table = (
                        table[ORIGIN_COLUMN].to_numpy(),
                        table.drop_columns(ORIGIN_COLUMN),
                    )
                self._write(Rows(table, origins, drop_counts), entry.split, written)
            written.checkpoint.note(drop_counts)
            written.attachments.rejections = attachments.rejections
            written.attachments.trace = attachments.trace
            _share_dropped_rows(earlier, written.checkpoint)
            return written.checkpoint
        return None

    def _key(self, schema: bytes | None) -> str:
        return _key(self.job, self.content, self.context.limit, schema)

    @property
    def _results_key(self) -> str:
        """A job that spills has its results as Arrow anyway."""
        return self._key(None if self.job.spills else b"results")

    @contextmanager
    def _new(self, key: str, tallies: list[Tally]) -> Iterator[BlockWriter]:
        """A spill file. Its checkpoint is saved once the file is whole."""
        workspace, checkpoint, attachments = self.workspace, Checkpoint(key, tallies), Attachments()
        with workspace.create(workspace.path(SPILL, key), durable=False) as spill:
            yield BlockWriter(checkpoint, attachments, spill, self.label)
        workspace.save_checkpoint(checkpoint, attachments)

    def _write(self, rows: Rows, split: str, blocks: BlockWriter) -> None:
        job, final = self.job, self.context.schema
        if final is not None:
            schema = deserialize(final)
            absent = count_fields(schema) - count_fields(rows.table.schema)
            if len(rows) > (most := max(1, MOST_EMPTY_CELLS // max(1, absent))):
                for start in range(0, len(rows), most):
                    self._write(rows.slice(start, most), split, blocks)
                return
            rows = conform(rows, schema, self.context.schema_provenance)
        number = schema_number(blocks.checkpoint, rows, final)
        if len(blocks.checkpoint.schemas) > 1 and not job.spills:  # all will be encoded again
            rows = rows.with_table(rows.table.select([]))
        largest = None if job.spills else job.block_size
        blocks.write(rows, job.writer, largest, split, number)
