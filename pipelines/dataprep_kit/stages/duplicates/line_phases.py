"""The phases of `dedup_lines`: hashes are sorted to find repeats, whose positions are sorted back.

A position stands for a byte of text. Each run of rows has as many positions as its blocks have
bytes, so the driver can number them without seeing a row. Here a paragraph is called a line too.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, chain, islice
from typing import TYPE_CHECKING, Any

from xxhash import xxh3_128_digest

from dataprep_kit.core.lazy import np, pa, pc
from dataprep_kit.stages.duplicates.lines import Texts, is_blank
from dataprep_kit.stages.duplicates.signatures import as_binary
from dataprep_kit.stages.phases.row_ranges import RowRanges
from dataprep_kit.stages.phases.runner import Phases, Runs, Work, size_of
from dataprep_kit.stages.phases.sort import Rescatter, bits_for, buckets, first_pass
from dataprep_kit.stages.phases.steps import (
    KEY_COLUMN,
    Spilled,
    Step,
    StepOutput,
    in_batches,
    whole,
)

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from dataprep_kit.stages.duplicates.dedup_lines import DedupLines
    from dataprep_kit.stages.duplicates.earlier import Earlier

_LINES_AT_ONCE = 1 << 19
_EARLIER = -1  # the position of every line of `against`


def remove_repeated_lines(
    stage: DedupLines, earlier: Earlier, blocks: Sequence[Spilled], phases: Phases
) -> Runs:
    runs = [run for _, run in phases.runs(blocks)]
    starts = [0, *accumulate(map(size_of, runs))]
    hashes = earlier.read("read against", partial(_earlier_hashes, stage), phases)
    label = f"hash {stage.unit}s"
    work: list[Work] = [(_Hash(start, stage), run) for start, run in zip(starts, runs)]
    hashes.extend(phases.blocks(phases.run(label, work, release=False)))
    # Only now is their number known, and with it that of the buckets.
    bits = bits_for(size_of(hashes), phases)
    work = [(Rescatter(first_pass(bits)), run) for _, run in phases.runs(hashes)]
    by_hash = buckets(label, phases.run(label, work), bits, phases).values()

    label, ranges = f"remove repeated {stage.unit}s", RowRanges.of(starts[-1], 1, phases)
    work = [
        (
            _FindRepeats(ranges, len(bucket), stage.min_count, stage.keep_first),
            chain(bucket, bucket),
        )
        for bucket in by_hash
    ]
    repeats = ranges.sorted(label, phases.run(label, work), phases)
    work = [
        (
            _Remove(ranges, start, len(run), stage.column, stage.unit),
            chain(run, ranges.covering(repeats, start, size_of(run))),
        )
        for start, run in zip(starts, runs)
    ]
    return phases.in_order(phases.blocks(phases.run(label, work)))


def _hashes(stage: DedupLines, column: pa.ChunkedArray, first: int) -> Iterator[pa.Table]:
    """For each line that may be removed: 128 bits, its position and its size."""
    texts = Texts(column)
    for offsets in texts.lines() if stage.unit == "line" else texts.paragraphs():
        lines = pc.utf8_trim_whitespace(texts.between(offsets))
        counts = pc.utf8_length(lines).to_numpy() >= stage.min_chars
        digests = map(xxh3_128_digest, lines.filter(counts).cast(pa.large_binary()).to_pylist())
        high, low = np.fromiter(digests, "S16").view("<u8").reshape(-1, 2).T
        positions = np.full(len(high), first) if first == _EARLIER else first + offsets[:-1][counts]
        sizes = np.diff(offsets)[counts].astype(np.uint32)
        yield pa.table({KEY_COLUMN: high, "low": low, "position": positions, "size": sizes})


def _earlier_hashes(
    stage: DedupLines, texts: pa.ChunkedArray, files: Any, lines: Any
) -> Iterator[pa.Table]:
    return _hashes(stage, texts, _EARLIER)


@dataclass(frozen=True)
class _Hash(Step):
    first: int
    stage: DedupLines = field(repr=False)

    def run(self, tables: Iterator[pa.Table], out: StepOutput) -> None:
        texts = whole(table.select([self.stage.column]) for table in tables).column(0)
        for table in _hashes(self.stage, texts, self.first):
            out.spill(table)


@dataclass(frozen=True)
class _FindRepeats(Step):
    """Takes a bucket of hashes twice: to count them, and then to send repeats to their positions.

    It holds only distinct hashes, so a line that is repeated a billion times costs no memory.
    """

    ranges: RowRanges
    blocks: int
    min_count: int
    keep_first: bool

    def run(self, tables: Iterator[pa.Table], out: StepOutput) -> None:
        repeated = self._repeated(islice(tables, self.blocks))
        known, firsts = _digests(repeated), repeated["position"].to_numpy()
        for table in in_batches(tables, _LINES_AT_ONCE) if len(known) else ():
            found = pc.index_in(_digests(table), known).fill_null(-1).to_numpy()
            positions = table["position"].to_numpy()
            goes = (found >= 0) & (positions != _EARLIER)
            if self.keep_first:
                goes &= positions != firsts[found]
            self.ranges.send(positions[goes], {"size": table["size"].filter(goes)}, out)

    def _repeated(self, tables: Iterator[pa.Table]) -> pa.Table:
        """Each hash that occurs often enough, with its first position."""
        held: list[pa.Table] = []
        for table in in_batches(tables, _LINES_AT_ONCE):
            ones = pa.array(np.ones(len(table), np.int64))
            held.append(table.drop_columns("size").append_column("count", ones))
            groups = whole(iter(held)).group_by([KEY_COLUMN, "low"], use_threads=False)
            counted = groups.aggregate([("position", "min"), ("count", "sum")])
            held = [counted.rename_columns(held[0].column_names)]
        return held[0].filter(pc.greater_equal(held[0]["count"], self.min_count))


def _digests(table: pa.Table) -> pa.Array:
    return as_binary(np.stack([table[KEY_COLUMN].to_numpy(), table["low"].to_numpy()], axis=1))


@dataclass(frozen=True)
class _Remove(Step):
    """Its input is `blocks` blocks of rows, and then the repeats that may be theirs."""

    ranges: RowRanges
    first: int
    blocks: int
    column: str
    unit: str

    def run(self, tables: Iterator[pa.Table], out: StepOutput) -> None:
        table = whole(islice(tables, self.blocks))
        old = table[self.column]
        texts = Texts(old)
        removed, count = self._removed(tables, len(texts.data))
        if not count:
            out.spill(table)
            return
        out.drop_counts.of_stage.removed[f"repeated {self.unit}s"] = count
        new = texts.without(removed)
        changed = pc.binary_length(new).to_numpy() < np.diff(texts.offsets)
        keep = ~(changed & is_blank(new))
        # A row that is dropped keeps its text, for --keep-dropped.
        column = pc.if_else(changed & keep, new.cast(old.type), old)
        del new, old, texts, removed
        table = table.set_column(table.column_names.index(self.column), self.column, column)
        out.spill_kept(table, pa.array(keep), f"only repeated {self.unit}s")

    def _removed(self, repeats: Iterator[pa.Table], size: int) -> tuple[NDArray[np.bool_], int]:
        """Which bytes of the texts go, and how many lines those are."""
        flips, count = np.zeros(size + 1, bool), 0
        for table in repeats:
            starts = self.ranges.rows(table) - self.first
            is_here = (starts >= 0) & (starts < size)
            flips[starts[is_here]] ^= True
            flips[(starts + table["size"].to_numpy())[is_here]] ^= True
            count += int(is_here.sum())
        return np.logical_xor.accumulate(flips, out=flips)[:size], count
