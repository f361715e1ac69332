"""The `pack` stage: the token stream becomes sequences of one length, a window at a time."""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from dataprep_kit.core.errors import DataprepError, no_column
from dataprep_kit.core.ids import Ids
from dataprep_kit.core.lazy import np, pa, pc
from dataprep_kit.core.read_settings import ReadSettings
from dataprep_kit.core.tables.schema import single_array
from dataprep_kit.formats.base import (
    LABEL_COLUMN,
    LEFT_OVER,
    LENGTHS_COLUMN,
    NOT_TRAINED,
    TOKEN_COLUMN,
)
from dataprep_kit.formats.token_rows import as_lists
from dataprep_kit.outputs.trace.records import Spans
from dataprep_kit.stages.global_stage import GlobalStage
from dataprep_kit.stages.ordering.shuffle import RandomKeys, Shuffle
from dataprep_kit.stages.phases.runner import Phases, Runs, Work, size_of
from dataprep_kit.stages.phases.sort import bits_for, buckets, first_pass, scatter
from dataprep_kit.stages.phases.steps import (
    SPANS_COLUMN,
    Spilled,
    Step,
    StepOutput,
    StepRows,
    spans_column,
    whole,
)
from dataprep_kit.stages.setup import Context, Prepared, Run, Setup

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Numbers = NDArray[np.int64]

# Best-fit chooses among the documents that start in a window. Changing this changes outputs.
WINDOW_TOKENS = 1 << 23
_WINDOWS_IN_AN_EPOCH = 4
_FEWEST_WINDOW_ROWS = 64  # each window may leave a row nearly empty
LONGEST_SEQUENCE = 1 << 22
WINDOW_BITS = 32  # a shuffled row is numbered by its window, above these bits, and its place there
_NO_TOKENS = "no tokens"


def packed_schema(schema: pa.Schema) -> pa.Schema:
    kept = [field for field in schema if field.name in (TOKEN_COLUMN, LABEL_COLUMN)]
    return pa.schema([*kept, (LENGTHS_COLUMN, pa.list_(pa.int32()))])


@dataclass(frozen=True)
class Pack(GlobalStage):
    """Pack tokens into sequences of exactly one length. Other columns are not kept.

    Args:
        seq_len: The tokens in each sequence.
        packing: "concat" joins documents and cuts anywhere. "best-fit" cuts only those that are
            too long, and pads. Default: "concat", or "best-fit" for chats.
        leftover: What "concat" does with the tokens after the last whole sequence.
        pad: Fill sequences up to `seq_len`. If false, those that are not full are shorter.

    Example:
        Pack(seq_len=2048, packing="best-fit")
    """

    seq_len: int
    packing: Literal["concat", "best-fit"] | None = None
    leftover: Literal["drop", "pad"] = "drop"
    pad: bool = True

    writes = (LENGTHS_COLUMN,)
    works_on_batches = False
    mixes_rows = True
    needs_tokens = True
    looks_at_values = False

    def __post_init__(self) -> None:
        if not 1 <= self.seq_len <= LONGEST_SEQUENCE:
            fix = f"Give a whole number from 1 to {LONGEST_SEQUENCE:,}."
            raise DataprepError(f"pack cannot have seq_len={self.seq_len}", fix)

    def input_needs(self, later: ReadSettings) -> ReadSettings:
        left = (TOKEN_COLUMN, LABEL_COLUMN, LENGTHS_COLUMN)
        for name in later.columns:
            if name not in left and name not in later.optional_columns:
                raise no_column(name, left, "Put the stage that reads it before pack.")
        return later.of_any_columns()

    def stage_setup(self, run: Run) -> Setup:
        if not self.pad and not run.writer.holds_unpadded:
            cause = "the output's format cannot hold packed rows without padding"
            raise DataprepError(cause, "Use --format parquet, hf or mds, or leave --no-pad out.")
        return _PackSetup(self)

    def fused_with(self, following: GlobalStage) -> GlobalStage | None:
        if not isinstance(following, Shuffle):
            return None
        return PackAndShuffle(self.seq_len, self.packing, self.leftover, self.pad, following.seed)

    def run_phases(self, blocks: Sequence[Spilled], phases: Phases) -> Runs:
        work = list(self._windows(blocks, phases, None))
        return phases.in_order(phases.blocks(phases.run("pack", work)))

    def _windows(
        self, blocks: Sequence[Spilled], phases: Phases, keys: RandomKeys | None
    ) -> Iterator[Work]:
        ends = [0, *accumulate(block.location.entry.tokens for block in blocks)]
        width = self._window_rows(ends[-1], phases) * self.seq_len
        starts = range(0, ends[-1], width)
        at_once = max(1, phases.step_size * ends[-1] // (width * size_of(blocks)))
        best_fit, pad = self.packing == "best-fit", self.leftover == "pad"
        for number in range(0, len(starts), at_once):
            some = [(at, min(at + width, ends[-1])) for at in starts[number : number + at_once]]
            first, last = bisect_right(ends, some[0][0]) - 1, bisect_left(ends, some[-1][1])
            inside = tuple((start - ends[first], end - ends[first]) for start, end in some)
            then = keys and replace(keys, first=number << WINDOW_BITS)
            yield (
                PackWindows(self.seq_len, best_fit, pad, self.pad, inside, then),
                blocks[first:last],
            )

    def _window_rows(self, tokens: int, phases: Phases) -> int:
        """Best-fit puts equal lengths together, so a blend's copies need separate windows."""
        rows = max(1, WINDOW_TOKENS // self.seq_len)
        own = (each for each in phases.sources if (each.split or "") == phases.position[1])
        epochs = max((source.epochs for source in own), default=0)
        if self.packing != "best-fit" or epochs <= 1:
            return rows
        in_an_epoch = int(tokens / epochs) // self.seq_len
        return min(rows, max(_FEWEST_WINDOW_ROWS, in_an_epoch // _WINDOWS_IN_AN_EPOCH))


@dataclass(frozen=True)
class PackAndShuffle(Pack):
    """`pack` and then `shuffle`, with one pass less: each packing step begins the shuffle."""

    seed: int = 0

    def fused_with(self, following: GlobalStage) -> None:
        return None

    def run_phases(self, blocks: Sequence[Spilled], phases: Phases) -> Runs:
        bits = bits_for(size_of(blocks), phases)
        work = list(self._windows(blocks, phases, RandomKeys(self.seed, 0, first_pass(bits))))
        found = buckets("shuffle", phases.run("pack", work), bits, phases)
        return Runs(list(found.values()), unsorted=True)


class _PackSetup(Setup):
    stage: Pack

    def prepare(self, context: Context) -> Prepared:
        stage, tokens = self.stage, context.tokens
        assert tokens is not None  # the list was checked
        if tokens.preference:
            raise DataprepError("preferences cannot be packed", "Leave pack out.")
        if tokens.seq_len:
            cause = f"the rows are already packed, in sequences of {tokens.seq_len:,} tokens"
            raise DataprepError(cause, "Pack them only once.")
        if stage.packing is None and tokens.chat:
            stage = replace(stage, packing="best-fit")
        packed = msgspec.structs.replace(tokens, seq_len=stage.seq_len, padded=stage.pad)
        return Prepared(None, stage, packed)


@dataclass(frozen=True)
class PackWindows(Step):
    length: int
    best_fit: bool
    pad_leftover: bool
    pads: bool
    windows: tuple[tuple[int, int], ...]  # in tokens from the start of the step's input
    then: RandomKeys | None

    def run(self, tables: Iterator[pa.Table], out: StepOutput) -> None:
        table = whole(tables)
        lengths = pc.list_value_length(table[TOKEN_COLUMN]).to_numpy()
        offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
        if LABEL_COLUMN in table.column_names and not (
            self.best_fit and lengths.max() <= self.length
        ):
            fix = f"Use --packing best-fit and a --seq-len of at least {lengths.max():,}."
            raise DataprepError("packing would cut a chat in two", fix)
        documents = StepRows(table, out.drop_counts).spans(np.arange(len(table))).spans
        out.trace.dropped(out.drop_counts.stage_number, _NO_TOKENS, 0, documents[lengths == 0])
        packed = []
        for number, (start, end) in enumerate(self.windows):
            if self.best_fit:
                boundaries, sequences = self._best_fit(offsets, start, end)
            else:
                boundaries, sequences = self._concat(offsets, start, end, out)
            if not self.best_fit:
                left_over = documents[(offsets[:-1] >= boundaries[-1]) & (offsets[:-1] < end)]
                out.trace.dropped(out.drop_counts.stage_number, LEFT_OVER, 0, left_over)
            if not len(sequences):
                continue
            segments = documents[np.searchsorted(offsets, boundaries[:-1], "right") - 1]
            rows = self._rows(table, boundaries, sequences, segments, out)
            if self.then:
                packed.append(self.then.keyed(rows, self.then.first + (number << WINDOW_BITS)))
            else:
                out.spill(rows)
        del table
        if self.then and packed:
            scatter(whole(iter(packed)), self.then.bits, out)

    def _rows(
        self,
        table: pa.Table,
        boundaries: Numbers,
        sequences: Numbers,
        spans: Spans,
        out: StepOutput,
    ) -> pa.Table:
        """Segments lie between boundaries. Each goes to one sequence, in stream order.

        `spans` has the document that each is from.
        """
        assert out.tokens is not None
        order = np.argsort(sequences, kind="stable")
        sizes = np.diff(boundaries)[order]
        per_row = Ids.of_lengths(sizes.astype(np.int32), np.bincount(sequences))
        filled = np.add.reduceat(sizes, per_row.offsets[:-1])
        columns = []
        for name in packed_schema(table.schema).names[:-1]:
            segments = Ids(single_array(table[name]).flatten().to_numpy(), boundaries).take(order)
            values, filler = segments.values, out.tokens.pad
            if name == LABEL_COLUMN:
                # A chat's first token would be predicted from the end of its neighbour.
                values, filler = values.copy(), NOT_TRAINED
                values[segments.offsets[:-1]] = NOT_TRAINED
            if self.pads:
                columns.append(self._padded(values, filled, filler))
            else:
                columns.append(as_lists(values, filled))
        columns.append(pa.ListArray.from_arrays(per_row.offsets.astype(np.int32), per_row.values))
        spans = spans[order]
        spans["tokens"] = sizes
        rows = pa.Table.from_arrays(columns, schema=packed_schema(table.schema))
        return rows.append_column(SPANS_COLUMN, spans_column(spans, per_row.offsets))

    def _padded(self, values: NDArray[Any], filled: Numbers, filler: int | None) -> pa.Array:
        if len(values) < len(filled) * self.length:
            if filler is None:
                raise DataprepError("the tokenizer has no token to pad with", "Give --pad-token.")
            matrix = np.full((len(filled), self.length), filler, values.dtype)
            matrix[np.arange(self.length) < filled[:, None]] = values
            values = matrix.ravel()
        offsets = np.arange(len(filled) + 1, dtype=np.int32) * self.length
        return pa.ListArray.from_arrays(offsets, values)

    def _concat(
        self, offsets: Numbers, start: int, end: int, out: StepOutput
    ) -> tuple[Numbers, Numbers]:
        # Windows are whole sequences, so only the dataset's last has anything left over.
        leftover = 0 if self.pad_leftover else (end - start) % self.length
        out.drop_counts.dropped_tokens[LEFT_OVER] += leftover
        end -= leftover
        inside = offsets[(offsets > start) & (offsets < end)]
        boundaries = np.union1d(inside, np.append(np.arange(start, end, self.length), end))
        return boundaries, (boundaries[:-1] - start) // self.length

    def _best_fit(self, offsets: Numbers, start: int, end: int) -> tuple[Numbers, Numbers]:
        first, last = np.searchsorted(offsets[:-1], [start, end])
        starts, ends = offsets[first:last], offsets[first + 1 : last + 1]
        long = ends - starts > self.length
        cuts = [np.arange(a, b, self.length) for a, b in zip(starts[long], ends[long])]
        boundaries = np.unique(np.concatenate([offsets[first : last + 1], *cuts]))
        bins = best_fit_decreasing(np.diff(boundaries), self.length)
        # Number the sequences by their first segment, to stay near the input's order.
        _, earliest, numbers = np.unique(bins, return_index=True, return_inverse=True)
        return boundaries, np.argsort(np.argsort(earliest))[numbers]


def best_fit_decreasing(sizes: Numbers, capacity: int) -> Numbers:
    """A bin for each item: largest first, each into the fullest bin that has room."""
    order = np.argsort(-sizes, kind="stable")
    chosen: list[int] = []
    rooms: list[int] = []  # the distinct amounts of room in open bins, sorted
    bins_with: dict[int, list[int]] = {}
    for size in sizes[order].tolist():
        at = bisect_left(rooms, size)
        if at == len(rooms):
            room, number = capacity, len(chosen)
        else:
            room = rooms[at]
            number = bins_with[room].pop()
            if not bins_with[room]:
                del bins_with[room], rooms[at]
        chosen.append(number)
        if room := room - size:
            if room not in bins_with:
                insort(rooms, room)
            bins_with.setdefault(room, []).append(number)
    bins = np.empty(len(sizes), np.int64)
    bins[order] = chosen
    return bins
