"""The phases of `near_dedup`, as the driver plans them, with the first step.

1. Signatures are numbered: those of `against` first, and then the rows' own.
2. Their keys are sorted, which gives candidates. Those that are alike give links (`candidates`).
3. The links form trees, whose roots are found (`roots`).
4. Each tree's rows are brought together, and are kept or dropped in order (`clusters`).
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

from dataprep_kit.core.lazy import np, pa
from dataprep_kit.stages.duplicates import candidates
from dataprep_kit.stages.duplicates.clusters import ChooseKept, ScatterTrees
from dataprep_kit.stages.duplicates.dropping import FIRST_EARLIER_FILE, DropDuplicates, with_sources
from dataprep_kit.stages.duplicates.roots import find_roots
from dataprep_kit.stages.duplicates.signatures import SIGNATURE_COLUMN, record_type, signatures
from dataprep_kit.stages.phases.row_ranges import Buckets, RowRanges, joins
from dataprep_kit.stages.phases.runner import Phases, Runs, Work, rows_in
from dataprep_kit.stages.phases.sort import bits_for, buckets, first_pass
from dataprep_kit.stages.phases.steps import (
    ORIGIN_COLUMN,
    PARTITION_COLUMN,
    Spilled,
    Step,
    StepOutput,
    whole,
)

if TYPE_CHECKING:
    from dataprep_kit.stages.duplicates.earlier import Earlier
    from dataprep_kit.stages.duplicates.near_dedup import NearDedup

NEAR_DUPLICATE = "near duplicate"
_BYTES_PER_KEY = 16
_BYTES_PER_MEMBER = 52  # of a tree, without its hashes


def drop_near_duplicates(
    stage: NearDedup, earlier: Earlier, blocks: Sequence[Spilled], phases: Phases
) -> Runs:
    before = earlier.read("read against", partial(_earlier_signatures, stage), phases)
    names = earlier.file_names if phases.context.reporting.keeps_dropped else []
    return drop_alike(record_type(stage), _least_matches(stage), blocks, phases, before, names)


def drop_alike(
    record: np.dtype[Any],
    least_matches: int,
    blocks: Sequence[Spilled],
    phases: Phases,
    before: Sequence[Spilled] = (),
    names: Sequence[str] = (),
) -> Runs:
    """Drop each row whose signature has `least_matches` hashes of a row that is kept.

    `record` is a signature's layout. `before` has those of `against`, whose files have `names`.
    """
    start, runs = rows_in(before), list(phases.runs(blocks))
    # A step holds a range's signatures and candidates, of which a key has at most two.
    bytes_per_row = record.itemsize + 2 * _BYTES_PER_KEY * record["keys"].shape[0]
    ranges = RowRanges.of(start + rows_in(blocks), bytes_per_row, phases)

    label = "number signatures"
    numbered = phases.run(label, [(_Number(ranges, at), run) for at, run in phases.runs(before)])
    work: list[Work] = [(_Number(ranges, start + first), run) for first, run in runs]
    signed = phases.by_part(chain(numbered, phases.run(label, work, release=False)))
    links = _links(record, least_matches, signed, start, ranges, phases)
    duplicates = _duplicates(record, least_matches, signed, links, ranges, phases)

    work = [
        (
            DropDuplicates(
                ranges, start + first, len(run), SIGNATURE_COLUMN, NEAR_DUPLICATE, names
            ),
            chain(run, ranges.covering(duplicates, start + first, rows_in(run))),
        )
        for first, run in runs
    ]
    return phases.in_order(phases.blocks(phases.run("drop near duplicates", work)))


def _least_matches(stage: NearDedup) -> int:
    hashes = stage.bands * stage.band_size
    return next(count for count in range(hashes + 1) if count / hashes >= stage.threshold)


def _links(
    record: np.dtype[Any],
    least: int,
    signed: Buckets,
    start: int,
    ranges: RowRanges,
    phases: Phases,
) -> Buckets:
    keys, label = record["keys"].shape[0], "find candidates"
    bits = bits_for(rows_in(chain(*signed.values())) * keys * _BYTES_PER_KEY, phases)
    step: Step = candidates.ScatterBands(ranges, record, first_pass(bits))
    scattered = phases.run(label, [(step, each) for each in signed.values()], release=False)
    by_key = buckets(label, scattered, bits, phases).values()
    step = candidates.FindCandidates(ranges, start)
    records = ranges.sorted(label, phases.run(label, [(step, each) for each in by_key]), phases)

    label = "compare candidates"
    for join in (
        candidates.SendToCandidates(ranges=ranges, record=record),
        candidates.CompareCandidates(ranges=ranges, record=record, least_matches=least),
    ):
        sent = phases.run(label, joins(join, records, signed, records), release=False)
        phases.release(chain(*records.values()))
        records = ranges.sorted(label, sent, phases)
    step = candidates.ChooseParents(ranges)
    return phases.by_part(phases.run(label, [(step, each) for each in records.values()]))


def _duplicates(
    record: np.dtype[Any],
    least: int,
    signed: Buckets,
    links: Buckets,
    ranges: RowRanges,
    phases: Phases,
) -> Buckets:
    roots, parents = find_roots(links, ranges, phases)
    hashes, label = record["hashes"].itemsize, "choose rows"
    most_members = 2 * rows_in(chain(*links.values()))
    bits = bits_for(most_members * (hashes + _BYTES_PER_MEMBER), phases)
    step = ScatterTrees(ranges=ranges, record=record, bits=first_pass(bits))
    work: Iterable[Work] = joins(step, sorted({*links, *parents}), signed, links, roots, parents)
    scattered = phases.run(label, work)
    phases.release(chain(*signed.values()))
    trees = buckets(label, scattered, bits, phases).values()
    work = [(ChooseKept(ranges, rows_in(each), hashes, least), each) for each in trees]
    return ranges.sorted(label, phases.run(label, work), phases)


def _earlier_signatures(
    stage: NearDedup, texts: pa.ChunkedArray, files: Any, lines: Any
) -> Iterator[pa.Table]:
    partitions = (FIRST_EARLIER_FILE - files).astype(np.int32)
    columns = {PARTITION_COLUMN: partitions, ORIGIN_COLUMN: lines}
    yield pa.table({SIGNATURE_COLUMN: signatures(texts, stage), **columns})


@dataclass(frozen=True)
class _Number(Step):
    """Takes rows, and files their signatures and sources under their numbers."""

    ranges: RowRanges
    first: int

    def run(self, tables: Iterator[pa.Table], out: StepOutput) -> None:
        table = whole(with_sources(table, SIGNATURE_COLUMN) for table in tables)
        has_text = table[SIGNATURE_COLUMN].is_valid()
        rows, table = self.first + np.flatnonzero(has_text.to_numpy()), table.filter(has_text)
        self.ranges.put(rows, dict(zip(table.column_names, table.columns)), out)
