"""Running one step in a worker, and the Arrow blocks that pass between steps."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import msgspec

from dataprep_kit.core.errors import DataprepError, SourceLocation
from dataprep_kit.core.funnel import Reporting
from dataprep_kit.core.lazy import np, pa, pc
from dataprep_kit.core.manifest import Tokens
from dataprep_kit.core.tables.conform import conform
from dataprep_kit.core.tables.rows import DropCounts, Origins, Rows, counting_drops
from dataprep_kit.core.tables.schema import deserialize, first_rows, serialize, single_array
from dataprep_kit.formats.base import Block, Encoded, Writer
from dataprep_kit.formats.token_rows import count_tokens
from dataprep_kit.outputs.blocks import BlockLocation, BlockWriter, DamagedBlock, StoredBlock
from dataprep_kit.outputs.checkpoints import Attachments, Checkpoint, SchemaEntry
from dataprep_kit.outputs.dropped import DroppedRow, dropped_rows
from dataprep_kit.outputs.trace.records import (
    NO_PARTITION,
    SPAN,
    RowSpans,
    Spans,
    TraceRecorder,
    spans_of,
)
from dataprep_kit.outputs.workspace import SCRATCH, SPILL, Workspace
from dataprep_kit.storage import Sink, store_for

if TYPE_CHECKING:
    from numpy.typing import NDArray

# Spilled rows carry these columns. Their names count in a block's size, which decides where
# steps and shards end, so renaming one changes outputs.
ORIGIN_COLUMN = "\0origin"  # the row's file and line within its partition
PARTITION_COLUMN = "\0unit"  # that partition's number in the input
KEY_COLUMN = "\0key"  # what the rows are being sorted by
SPANS_COLUMN = "\0spans"  # in a packed row, in place of the first two: its spans, as bytes
_SOURCE_COLUMNS = (ORIGIN_COLUMN, PARTITION_COLUMN, SPANS_COLUMN)


@dataclass(frozen=True)
class SpillWriter(Writer):
    adds_origins: bool = False  # the rows are from the scan, and have no such column yet
    counts_origins: bool = True  # see `Job.counts_origins`

    @property
    def suffixes(self) -> tuple[str, ...]:
        return ()

    def encode(self, rows: Rows, label: str) -> Encoded:
        table = rows.table
        if self.adds_origins:
            table = table.append_column(ORIGIN_COLUMN, pa.array(rows.origins))
        out = pa.BufferOutputStream()
        size, trace_bytes = _write_table(table, out), 0
        for_trace = (SPANS_COLUMN,) if self.counts_origins else _SOURCE_COLUMNS
        if names := [name for name in table.column_names if name in for_trace]:
            trace_bytes = size - _write_table(table.drop_columns(names), pa.MockOutputStream())
        return Encoded(memoryview(out.getvalue()).cast("B"), trace_bytes=trace_bytes)

    def join(self, blocks: Sequence[Block], schema: pa.Schema, sinks: Sequence[Sink]) -> None:
        raise TypeError("spilled blocks never become a shard")


def _write_table(table: pa.Table, out: pa.NativeFile) -> int:
    with pa.ipc.new_stream(out, table.schema) as stream:
        stream.write_table(table)
    return int(out.tell())


class Spilled(msgspec.Struct, frozen=True, gc=False):
    location: BlockLocation
    partition: int | None = None  # for a block from the scan, whose rows do not have it yet
    schema: bytes | None = None  # that its rows must be widened to when they are read


@dataclass(frozen=True)
class ListedBlocks:
    """The input of a step that reads very many blocks: a scratch file with a line for each."""

    path: str

    @classmethod
    def of(cls, blocks: Iterable[Spilled], workspace: Workspace) -> ListedBlocks:
        with workspace.create(None, durable=False) as sink:
            for block in blocks:
                sink.write(msgspec.json.encode(block) + b"\n")
            sink.path = workspace.path(SCRATCH, sink.digest)
        return cls(sink.path)

    def __iter__(self) -> Iterator[Spilled]:
        with store_for(self.path).open(self.path) as file:
            yield from map(msgspec.json.Decoder(Spilled).decode, file)


class UnplacedError(DataprepError):
    """Its place holds a partition's number and an origin. Only the driver can name the file."""


class StepRows:
    """A step's table as `Rows`, sorted by its key if it has one, and without its own columns.

    Their origins are just row numbers. `source_of` turns one into the real origin.
    """

    def __init__(self, table: pa.Table, drop_counts: DropCounts) -> None:
        if KEY_COLUMN in table.column_names:
            table = table.take(np.argsort(table[KEY_COLUMN].to_numpy(), kind="stable"))
        own = _SOURCE_COLUMNS
        self._sources = {name: table[name] for name in own if name in table.column_names}
        others = [name for name in table.column_names if name not in (KEY_COLUMN, *own)]
        self.rows = Rows(table.select(others), np.arange(len(table)), drop_counts)

    def source_of(self, row: int) -> tuple[int, int]:
        """A partition's number and an origin. The number is -1 once rows have been packed."""
        if ORIGIN_COLUMN not in self._sources:
            return NO_PARTITION, 0
        partition, origin = (self._sources[name][row] for name in (PARTITION_COLUMN, ORIGIN_COLUMN))
        return partition.as_py(), origin.as_py()

    def spans(self, rows: Origins, tokens: Any = 0) -> RowSpans:
        """The records that these rows hold. `tokens` is each one's length, if it is not packed."""
        taken = {name: column.take(rows) for name, column in self._sources.items()}
        if SPANS_COLUMN in taken:
            packed = single_array(taken[SPANS_COLUMN])
            per_row = pc.binary_length(packed).to_numpy() // np.dtype(SPAN).itemsize
            return RowSpans(np.frombuffer(packed.buffers()[2], SPAN, per_row.sum()), per_row)
        if not taken:
            return RowSpans(spans_of(np.zeros(len(rows)), NO_PARTITION, tokens))
        origins, partitions = (taken[name].to_numpy() for name in (ORIGIN_COLUMN, PARTITION_COLUMN))
        return RowSpans(spans_of(origins, partitions, tokens))

    def with_sources(self, rows: Rows) -> pa.Table:
        """The table of rows that were made from these, ready to be spilled again."""
        for name, column in self._sources.items():
            rows = rows.with_column(name, column.take(rows.origins))
        return rows.table

    @contextmanager
    def placing_errors(self) -> Iterator[None]:
        try:
            yield
        except DataprepError as error:
            if error.place is None or error.place.file or error.place.line is None:
                raise
            partition, origin = self.source_of(error.place.line)
            place = SourceLocation(str(partition), origin)
            raise UnplacedError(error.cause, error.fix, place, None, error.exit_code) from None


def spans_column(spans: Spans, offsets: NDArray[np.int64]) -> pa.Array:
    """The values of SPANS_COLUMN. Row i holds `spans[offsets[i]:offsets[i + 1]]`."""
    buffers = [None, pa.py_buffer(offsets * spans.itemsize), pa.py_buffer(spans.view(np.uint8))]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


@dataclass
class StepOutput:
    blocks: BlockWriter
    tokens: Tokens | None
    drop_counts: DropCounts
    counts_origins: bool = True
    dropped: list[DroppedRow] = field(default_factory=list)
    trace: TraceRecorder = field(default_factory=TraceRecorder)

    def spill(self, table: pa.Table, part: int = 0, split: str = "", schema: int = 0) -> None:
        if len(table):
            rows = Rows(table, np.arange(len(table)), self.drop_counts)
            writer = SpillWriter(tokens=self.tokens, counts_origins=self.counts_origins)
            self.blocks.write(rows, writer, None, split, schema, part)

    def spill_kept(
        self,
        table: pa.Table,
        mask: pa.Array,
        reason: str,
        values: NDArray[np.float64] | None = None,
        kept: Sequence[tuple[int | str, int]] | None = None,
    ) -> None:
        """Spill the marked rows, and count the others as `note_dropped` does."""
        self.note_dropped(table, mask, reason, values, kept)
        self.spill(table.filter(mask))

    def note_dropped(
        self,
        table: pa.Table,
        mask: pa.Array,
        reason: str,
        values: NDArray[np.float64] | None = None,
        kept: Sequence[tuple[int | str, int]] | None = None,
    ) -> None:
        """Count the rows that are not marked under the reason.

        For `--keep-dropped`, `values` has what was measured of every row. `kept` has, for each
        row that is dropped, the partition and the origin of the row that it repeats. One from
        outside the input has its file's name and its line.
        """
        given = StepRows(table.drop_columns([KEY_COLUMN] * _has_key(table)), self.drop_counts)
        given.rows.note_dropped(~mask.to_numpy(zero_copy_only=False), reason, values, kept)
        self._place_dropped_rows(given)
        if self.tokens:
            lost = table.select(self.tokens.id_columns).filter(pc.invert(mask))
            self.drop_counts.dropped_tokens[reason] += count_tokens(lost, self.tokens)

    def set_result(self, numbers: list[int]) -> None:
        """Give the driver a few numbers. They are kept in the checkpoint, so a run can resume."""
        self.blocks.checkpoint.result = numbers

    def schema_number(self, table: pa.Table, rows: Rows, given: StepRows) -> int:
        """Record the schema of a table that a stage has changed. `rows` has its origins."""
        schemas, data = self.blocks.checkpoint.schemas, serialize(table.schema)
        if data not in (known := [entry.data for entry in schemas]):
            firsts = first_rows(rows.table).items()
            sources = {name: given.source_of(int(rows.origins[at])) for name, at in firsts}
            entry = SchemaEntry.of(table.schema, {n: origin for n, (_, origin) in sources.items()})
            entry.partitions = {name: partition for name, (partition, _) in sources.items()}
            schemas.append(entry)
            known.append(data)
        return known.index(data)

    def place_losses(self, given: StepRows) -> None:
        """Say where the rows came from that stages have rejected, dropped or quoted."""
        attachments = self.blocks.attachments
        for fault in sorted(self.drop_counts.rejected):
            partition, origin = given.source_of(fault.line)
            attachments.rejections.append(fault._replace(line=origin))
            attachments.partitions.append(partition)
        for example in (
            e for counts in self.drop_counts.funnel.values() for e in counts.examples()
        ):
            example.partition, example.origin = given.source_of(example.origin)
        self._place_dropped_rows(given)

    def _place_dropped_rows(self, given: StepRows) -> None:
        self.dropped += dropped_rows(self.drop_counts.dropped_rows, given.source_of)
        self.drop_counts.dropped_rows.clear()
        # A user's global stage drops rows group by group, and each look-up has a cost.
        by_reason = defaultdict(list)
        for stage, reason, rows in self.drop_counts.losses:
            by_reason[stage, reason].append(rows)
        self.drop_counts.losses.clear()
        for (stage, reason), parts in by_reason.items():
            rows = np.concatenate(parts)
            self.trace.dropped(stage, reason, len(rows), given.spans(rows).spans)


@dataclass(frozen=True)
class Step(ABC):
    """Its `repr` and its input's digests are the key of its checkpoint."""

    runs_stages: ClassVar[bool] = False  # and so may need a model's device

    @abstractmethod
    def run(self, tables: Iterator[pa.Table], out: StepOutput) -> None: ...


@dataclass(frozen=True)
class StepContext:
    """What a step is told about the rows, and about the stage that it works for."""

    tokens: Tokens | None = None  # set if the rows are tokens
    reporting: Reporting = field(default_factory=Reporting)
    stage: tuple[int, str] | None = None  # a global stage's number in the list, and its name
    counts_origins: bool = True  # see `Job.counts_origins`


def _has_key(table: pa.Table) -> bool:
    return KEY_COLUMN in table.column_names


def whole(tables: Iterator[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables).combine_chunks()


def in_batches(tables: Iterator[pa.Table], rows: int) -> Iterator[pa.Table]:
    """The tables, joined until each has that many rows. For input that may be of any size."""
    held: list[pa.Table] = []
    waiting = 0
    for table in tables:
        held.append(table)
        waiting += len(table)
        if waiting >= rows:
            table, held, waiting = whole(iter(held)), [], 0
            yield table
    if held:
        yield whole(iter(held))


def run_step(
    workspace: Workspace, key: str, step: Step, inputs: Iterable[Spilled], context: StepContext
) -> Checkpoint | BlockLocation:
    """Returns the step's checkpoint, or the location of an input that is damaged."""
    checkpoint, attachments = Checkpoint(key, []), Attachments()
    counts = DropCounts([SourceLocation()], reporting=context.reporting)
    if context.stage:
        counts.stage_number, counts.stage = context.stage
    try:
        with workspace.create(workspace.path(SPILL, key), durable=False) as spill:
            blocks = BlockWriter(checkpoint, attachments, spill, "")
            out = StepOutput(blocks, context.tokens, counts, context.counts_origins)
            # Outside a global stage, the row stages count their own drops.
            with counting_drops(counts) if context.stage else nullcontext():
                step.run(workspace.store.each(partial(read_block, workspace), inputs), out)
    except DamagedBlock as damage:
        location: BlockLocation = damage.args[0]
        return location
    checkpoint.note(counts)
    attachments.trace = out.trace.encoded()
    workspace.save_dropped_rows(checkpoint, key, out.dropped)
    workspace.save_checkpoint(checkpoint, attachments)
    return checkpoint


def read_block(workspace: Workspace, block: Spilled) -> pa.Table:
    body = StoredBlock(block.location, workspace, workspace.attachments).body()
    table = pa.ipc.open_stream(body).read_all() if body else pa.table({})
    if block.partition is not None and ORIGIN_COLUMN in table.column_names:
        number = pa.scalar(block.partition, pa.int32())
        table = table.append_column(PARTITION_COLUMN, pa.repeat(number, len(table)))
    return table if block.schema is None else _widened(table, deserialize(block.schema))


def _widened(table: pa.Table, schema: pa.Schema) -> pa.Table:
    unsorted = table.drop_columns([KEY_COLUMN] * _has_key(table))
    given = StepRows(unsorted, DropCounts([SourceLocation()]))
    with given.placing_errors():
        return conform(given.rows.with_table(table), schema).table
