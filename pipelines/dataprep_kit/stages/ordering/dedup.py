"""The `dedup` stage: hashes are sorted to find repeats, and their row numbers are sorted back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

from xxhash import xxh3_128_digest

from dataprep_kit.core.lazy import np, pa
from dataprep_kit.core.read_settings import ReadSettings
from dataprep_kit.core.tables.rows import HASH_COLUMN, Rows
from dataprep_kit.core.tables.schema import single_array
from dataprep_kit.stages.content_keys import ByContent
from dataprep_kit.stages.global_stage import GlobalStage
from dataprep_kit.stages.phases.runner import Phases, Runs, Work, rows_in
from dataprep_kit.stages.phases.setup import GlobalSetup
from dataprep_kit.stages.phases.sort import bits_for, buckets, first_pass, scatter
from dataprep_kit.stages.phases.steps import (
    KEY_COLUMN,
    ORIGIN_COLUMN,
    PARTITION_COLUMN,
    Spilled,
    Step,
    StepOutput,
    whole,
)
from dataprep_kit.stages.setup import Context, Prepared, Run, Setup

_BYTES_PER_HASH = 24
# Each step that drops rows reads whole buckets of row numbers, so those are kept small.
_BYTES_PER_ROW_NUMBER = 8 * 8
_ROWS_AT_ONCE = 1 << 19
_SOURCE_COLUMNS = (PARTITION_COLUMN, ORIGIN_COLUMN)


@dataclass(frozen=True)
class HashContent(ByContent):
    """Hash each row now, for a later `dedup(hashed=True)` that will no longer see its text.

    Args:
        columns: Hash these columns instead of the text.
        text_column: The column with the text. A row without one is hashed by all its values.

    Example:
        HashContent(columns=["url"])
    """

    columns: str | Sequence[str] = ()
    text_column: str = "text"

    writes = (HASH_COLUMN,)

    def run_rows(self, rows: Rows) -> Rows:
        return _with_hashes(self, rows)


@dataclass(frozen=True)
class Dedup(ByContent, GlobalStage):
    """Keep only the first of rows that have the same text.

    Args:
        columns: Compare these columns instead of the text.
        text_column: The column with the text. A row without one is compared by all its values.
        hashed: Compare the hashes that an earlier `hash_content` made.

    Example:
        Dedup(columns=["url"])
    """

    columns: str | Sequence[str] = ()
    text_column: str = "text"
    hashed: bool = False

    @property
    def follows(self) -> str | None:
        return "hash_content" if self.hashed else None

    def input_needs(self, later: ReadSettings) -> ReadSettings:
        return later if self.hashed else super().input_needs(later)

    @property
    def uses_up(self) -> Sequence[str]:
        return (HASH_COLUMN,)

    def stage_setup(self, run: Run) -> Setup:
        return _HashedSetup(self) if self.hashed else GlobalSetup(self)

    def run_rows(self, rows: Rows) -> Rows:
        return _with_hashes(self, rows)

    def run_phases(self, blocks: Sequence[Spilled], phases: Phases) -> Runs:
        rows, runs = rows_in(blocks), list(phases.runs(blocks))
        bits = bits_for(rows * _BYTES_PER_HASH, phases)
        hashing = [(ScatterHashes(first, first_pass(bits)), run) for first, run in runs]
        hashes = buckets("dedup", phases.run("dedup", hashing, release=False), bits, phases)

        row_bits = max(1, (rows - 1).bit_length())
        bits = bits_for(_BYTES_PER_ROW_NUMBER << row_bits, phases)
        find = FindDuplicates(64 - row_bits, first_pass(bits))
        found = phases.run("dedup", [(find, bucket) for bucket in hashes.values()])
        repeated = buckets("dedup", found, bits, phases)

        work: list[Work] = []
        for first, run in runs:
            low, high = (row >> (row_bits - bits) for row in (first, first + rows_in(run) - 1))
            numbers = (repeated.get(at, ()) for at in range(low, high + 1))
            work.append((DropDuplicates(first, len(run), find.row_shift), chain(run, *numbers)))
        return phases.in_order(phases.blocks(phases.run("dedup", work)))


class _HashedSetup(GlobalSetup):
    def prepare(self, context: Context) -> Prepared:
        return Prepared(None, self.stage)


def _with_hashes(stage: ByContent, rows: Rows) -> Rows:
    """128 bits make a chance match among a trillion rows less likely than one in 10^14."""
    hashes = list(map(xxh3_128_digest, stage.content_keys(rows)))
    return rows.with_column(HASH_COLUMN, pa.array(hashes, pa.binary(16)))


@dataclass(frozen=True)
class ScatterHashes(Step):
    first: int
    bits: int

    def run(self, tables: Iterator[pa.Table], out: StepOutput) -> None:
        # --keep-dropped names the row that each duplicate repeats.
        sources = _SOURCE_COLUMNS if out.drop_counts.reporting.keeps_dropped else ()
        table = whole(
            each.select([HASH_COLUMN, *filter(each.column_names.__contains__, sources)])
            for each in tables
        )
        hashes = single_array(table[HASH_COLUMN])
        high, low = np.frombuffer(hashes.buffers()[1], "<u8", 2 * len(hashes)).reshape(-1, 2).T
        rows = np.arange(self.first, self.first + len(hashes), dtype=np.uint64)
        others = {name: table[name] for name in table.column_names[1:]}
        scatter(pa.table({KEY_COLUMN: high, "low": low, "row": rows, **others}), self.bits, out)


@dataclass(frozen=True)
class FindDuplicates(Step):
    """Takes a bucket of hashes, in row order, and scatters the numbers of repeated rows.

    It keeps only distinct hashes, so one text repeated a billion times costs no memory.
    """

    row_shift: int  # makes a row's number its key
    bits: int

    def run(self, tables: Iterator[pa.Table], out: StepOutput) -> None:
        held: list[pa.Table] = []
        waiting = 0
        for table in tables:
            held.append(table)
            waiting += len(table)
            if waiting >= _ROWS_AT_ONCE:
                held, waiting = [self._distinct(held, out)], 0
        self._distinct(held, out)

    def _distinct(self, held: list[pa.Table], out: StepOutput) -> pa.Table:
        table = whole(iter(held))
        high, low, rows = (column.to_numpy() for column in table.columns[:3])
        order = np.lexsort((rows, low, high))
        repeats = np.zeros(len(order), bool)
        repeats[1:] = (np.diff(high[order]) == 0) & (np.diff(low[order]) == 0)
        keys = rows[order[repeats]] << np.uint64(self.row_shift)
        repeated = {KEY_COLUMN: keys}
        if table.num_columns > 3:
            firsts = order[~repeats][np.cumsum(~repeats) - 1][repeats]
            repeated |= {name: table[name].take(firsts) for name in _SOURCE_COLUMNS}
        scatter(pa.table(repeated), self.bits, out)
        return table.take(order[~repeats])


@dataclass(frozen=True)
class DropDuplicates(Step):
    """Its input is `blocks` blocks of rows, then the repeated rows' numbers that may be theirs."""

    first: int
    blocks: int
    row_shift: int

    def run(self, tables: Iterator[pa.Table], out: StepOutput) -> None:
        table = whole(islice(tables, self.blocks)).drop_columns(HASH_COLUMN)
        keep = np.ones(len(table), bool)
        firsts: dict[int, tuple[int, int]] = {}
        for repeated in tables:
            rows = (repeated[KEY_COLUMN].to_numpy() >> np.uint64(self.row_shift)).astype(np.int64)
            rows -= self.first
            is_here = (rows >= 0) & (rows < len(table))
            keep[rows[is_here]] = False
            if repeated.num_columns > 1:
                sources = (repeated[name].filter(is_here).to_pylist() for name in _SOURCE_COLUMNS)
                firsts.update(zip(rows[is_here].tolist(), zip(*sources)))
        kept = [firsts[row] for row in sorted(firsts)] or None
        out.spill_kept(table, pa.array(keep), "duplicate", kept=kept)
