"""The phases of `semantic_dedup`, as the driver plans them, with the steps that form clusters.

1. A seeded sample of the directions is clustered (`centroids`). A small input is one cluster.
2. Each direction is copied to its nearest clusters, through the external sort.
3. Near pairs are found within each cluster, and decide which rows go (`neighbours`).
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from xxhash import xxh3_64_intdigest

from dataprep_kit.core.errors import bad_data
from dataprep_kit.core.lazy import np, pa, pc
from dataprep_kit.stages.duplicates import centroids
from dataprep_kit.stages.duplicates.directions import (
    DIRECTION_COLUMN,
    SAME_SIZE,
    as_column,
    other_size,
    stored_directions,
)
from dataprep_kit.stages.duplicates.dropping import DropDuplicates, with_sources
from dataprep_kit.stages.duplicates.neighbours import (
    MOST_NEIGHBOURS,
    ChooseDuplicates,
    FindNeighbours,
)
from dataprep_kit.stages.phases.row_ranges import RowRanges
from dataprep_kit.stages.phases.runner import Phases, Runs, Work, rows_in, size_of
from dataprep_kit.stages.phases.sort import bits_for, buckets, first_pass, scatter_copies
from dataprep_kit.stages.phases.steps import Spilled, Step, StepOutput, StepRows, whole

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from dataprep_kit.stages.duplicates.semantic_dedup import SemanticDedup

SEMANTIC_DUPLICATE = "semantic duplicate"
_BYTES_PER_PAIR = 36
_BYTES_PER_COPY = 36  # besides its direction

_NumberedRuns = Sequence[tuple[int, Sequence[Spilled]]]


def drop_semantic_duplicates(
    stage: SemanticDedup, blocks: Sequence[Spilled], phases: Phases
) -> Runs:
    runs, rows = list(phases.runs(blocks)), rows_in(blocks)
    dimensions = _dimensions(runs, phases)
    found, joined = _centroids(stage, runs, rows, dimensions, phases)
    clusters = max(1, rows_in(found))

    label = "join clusters"
    size = rows * joined * (2 * dimensions + _BYTES_PER_COPY)
    bits = min(bits_for(size, phases), (clusters - 1).bit_length())
    work: list[Work] = [
        (_JoinClusters(first, len(run), dimensions, joined, first_pass(bits)), chain(run, found))
        for first, run in runs
    ]
    by_cluster = buckets(label, phases.run(label, work, release=False), bits, phases).values()
    phases.release(found)

    label = "compare vectors"
    # At their most, which is rare, a range's pairs are four steps' worth.
    ranges = RowRanges.of(rows, joined * MOST_NEIGHBOURS * _BYTES_PER_PAIR // 4, phases)
    step: Step = FindNeighbours(ranges, dimensions, stage.threshold)
    # The largest first, so that no worker is left with one at the end.
    work = [(step, each) for each in sorted(by_cluster, key=size_of, reverse=True)]
    pairs = ranges.sorted(label, phases.run(label, work), phases).values()
    step = ChooseDuplicates(ranges, rows, tuple(map(len, pairs)))
    duplicates = phases.by_part(phases.run("choose rows", [(step, chain(*pairs))]))

    work = [
        (
            DropDuplicates(ranges, first, len(run), DIRECTION_COLUMN, SEMANTIC_DUPLICATE),
            chain(run, ranges.covering(duplicates, first, rows_in(run))),
        )
        for first, run in runs
    ]
    return phases.in_order(phases.blocks(phases.run("drop semantic duplicates", work)))


def _dimensions(runs: _NumberedRuns, phases: Phases) -> int:
    """Those of the first vector, or 1 if there is none."""
    for _, run in runs:
        (done,) = phases.run("measure vectors", [(_Measure(), run)], release=False)
        if done.result:
            return done.result[0]
    return 1


def _centroids(
    stage: SemanticDedup, runs: _NumberedRuns, rows: int, dimensions: int, phases: Phases
) -> tuple[Sequence[Spilled], int]:
    """Their blocks, and how many clusters a row joins. With no centroids, all rows are one."""
    if stage.recall == 1 or not (size := centroids.sample_size(rows, dimensions)):
        return [], 1
    work: list[Work] = [
        (_Sample(first, dimensions, size / rows, stage.seed), run) for first, run in runs
    ]
    sample = phases.blocks(phases.run("sample vectors", work, release=False))
    step = _Cluster(rows_in(sample), dimensions, stage.threshold, stage.recall)
    (done,) = phases.run("cluster vectors", [(step, sample)])
    return phases.blocks([done]), done.result[0] if done.result else 1


def _sizes(table: pa.Table) -> NDArray[Any]:
    return np.asarray(pc.binary_length(table[DIRECTION_COLUMN]).fill_null(0).to_numpy() // 2)


def _numbered(tables: Iterator[pa.Table], first: int, dimensions: int, out: StepOutput) -> pa.Table:
    """The directions that there are, with their rows' numbers and sources."""
    table = pa.concat_tables(tables)
    sizes = _sizes(table)
    if len(odd := np.flatnonzero((sizes > 0) & (sizes != dimensions))):
        given = StepRows(table, out.drop_counts)
        with given.placing_errors():
            cause = other_size(sizes[odd[0]], dimensions)
            raise bad_data(cause, SAME_SIZE, given.rows.place(int(odd[0])))
    numbers = pa.array(first + np.arange(len(table)))
    table = with_sources(table, DIRECTION_COLUMN).append_column("row", numbers)
    return (table if sizes.all() else table.filter(sizes > 0)).combine_chunks()


@dataclass(frozen=True)
class _Measure(Step):
    def run(self, tables: Iterator[pa.Table], out: StepOutput) -> None:
        sizes = _sizes(pa.concat_tables(tables))
        out.set_result(sizes[sizes > 0][:1].tolist())


@dataclass(frozen=True)
class _Sample(Step):
    first: int
    dimensions: int
    share: float
    seed: int

    def run(self, tables: Iterator[pa.Table], out: StepOutput) -> None:
        table = _numbered(tables, self.first, self.dimensions, out)
        # By the row's number alone, so the sample does not depend on the size of a step.
        seed, rows = self.seed % 2**64, table["row"].to_pylist()
        draws = (
            np.array([xxh3_64_intdigest(n.to_bytes(8), seed) for n in rows], np.uint64) / 2.0**64
        )
        table = pa.table({DIRECTION_COLUMN: table[DIRECTION_COLUMN], "draw": draws})
        out.spill(table.filter(pa.array(draws < self.share)))


@dataclass(frozen=True)
class _Cluster(Step):
    rows: int
    dimensions: int
    threshold: float
    recall: float

    def run(self, tables: Iterator[pa.Table], out: StepOutput) -> None:
        sample, draws = np.empty((self.rows, self.dimensions), np.int16), np.empty(self.rows)
        end = 0
        for table in tables:
            start, end = end, end + len(table)
            sample[start:end], draws[start:end] = stored_directions(table), table["draw"].to_numpy()
        sample = sample[np.argsort(draws, kind="stable")]
        if found := centroids.clustered(sample, self.threshold, self.recall):
            out.spill(pa.table({DIRECTION_COLUMN: as_column(found[0])}))
            out.set_result([found[1]])


@dataclass(frozen=True)
class _JoinClusters(Step):
    """Its input is `blocks` blocks of rows, and then the centroids, if there are any."""

    first: int
    blocks: int
    dimensions: int
    joined: int
    bits: int

    def run(self, tables: Iterator[pa.Table], out: StepOutput) -> None:
        table = _numbered(islice(tables, self.blocks), self.first, self.dimensions, out)
        if not len(table):
            return
        keys = np.zeros(len(table), np.uint64)
        if rest := list(tables):
            centres = stored_directions(whole(iter(rest))).astype(np.float32)
            nearest = centroids.nearest_centroids(stored_directions(table), centres, self.joined)
            keys = nearest.ravel().astype(np.uint64) * np.uint64((2**64 - 1) // len(centres))
        scatter_copies(table, np.repeat(np.arange(len(table)), self.joined), keys, self.bits, out)
