"""Comparing sampled rows of one split with what its source gives.

A row's *place* is its number in the split, and its *slot* is its number in the sample.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from dataprep_kit.core.errors import DATA_FAULT, DataprepError, SourceLocation, bad_data, first_line
from dataprep_kit.core.findings import FINDINGS_KEPT
from dataprep_kit.core.lazy import np, pa
from dataprep_kit.core.progress import Progress
from dataprep_kit.executors.base import Executor
from dataprep_kit.formats import FORMATS
from dataprep_kit.formats.base import LABEL_COLUMN, NOT_TRAINED, TOKEN_COLUMN
from dataprep_kit.pipeline.job import Job
from dataprep_kit.validation.deep.deriving import Derivation
from dataprep_kit.validation.deep.disk import chunks, zeros
from dataprep_kit.validation.deep.documents import Documents
from dataprep_kit.validation.deep.floats import ExpectedFloats
from dataprep_kit.validation.deep.row_order import RowOrder
from dataprep_kit.validation.deep.row_schema import RowSchema
from dataprep_kit.validation.deep.row_values import RowDigests, digest_terms
from dataprep_kit.validation.deep.shards import ShardRows
from dataprep_kit.validation.deep.vectors import ExpectedVectors

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Numbers = NDArray[np.int64]

_NOT_CHOSEN = -1


class StoredShard(NamedTuple):
    label: str
    path: str
    first: int  # its first row's place in the split
    rows: int  # as the manifest says
    size: int

    def place(self, place: int) -> SourceLocation:
        return SourceLocation(self.label, place - self.first + 1, "row")


@dataclass
class Comparison:
    job: Job
    schema: RowSchema
    documents: Documents
    order: RowOrder
    executor: Executor
    shards: list[StoredShard]
    compared: int = 0
    differing: int = 0
    # The first rows that differ, with the digests that they have.
    examples: list[tuple[StoredShard, int, int]] = field(default_factory=list)
    # Those in which only a vector or a float is off: what to say, and where that vector belongs.
    out_of_tolerance: list[tuple[StoredShard, int, str, int | None]] = field(default_factory=list)
    miscounted: list[tuple[StoredShard, int]] = field(default_factory=list)
    unreadable: list[tuple[StoredShard, DataprepError]] = field(default_factory=list)

    def run(self, count: int, seed: int, progress: Progress, suspect: int | None = None) -> None:
        """Compare `count` rows, and the one at the place `suspect`."""
        self._choose(count, seed, suspect)
        self._derive(progress)
        self._read(progress)

    def _choose(self, count: int, seed: int, suspect: int | None) -> None:
        """One row at random from each of `count` equal parts, in the order of the input."""
        places, random = self.order.rows, np.random.default_rng(seed)
        self._slots = zeros(len(places), np.int64)  # by place
        self._slots += _NOT_CHOSEN
        self._chosen = zeros(count, np.int64)  # the place of each slot
        for part in chunks(count):
            boundaries = (np.arange(part.start, part.stop + 1) * (len(places) / count)).round()
            rows = random.integers(
                boundaries[:-1].astype(np.int64), boundaries[1:].astype(np.int64)
            )
            self._chosen[part] = places[rows]
            self._slots[places[rows]] = np.r_[part]
        if suspect is not None and suspect < len(places) and self._slots[suspect] == _NOT_CHOSEN:
            self._slots[suspect] = count
            self._chosen = np.append(self._chosen, suspect)

    def _derive(self, progress: Progress) -> None:
        count, length = len(self._chosen), self.schema.seq_len
        self._expected = zeros(count, np.uint64)
        self._vectors = ExpectedVectors(self.schema.vectors, count) if self.schema.vectors else None
        self._floats = ExpectedFloats(self.schema.inexact, count)
        derivations = self.derivations(lambda places: self._slots[places])
        progress.start("derive rows", self.documents.size)
        for size, found in self.executor.ordered(partial(_derived, d) for d in derivations):
            progress.advance(size)
            for digests in found:
                np.add.at(self._expected, digests.numbers, digests.digests)
                if self._vectors and digests.vectors is not None:
                    self._vectors.put(digests.numbers, digests.vectors)
                if digests.floats is not None:
                    self._floats.put(digests.numbers, digests.floats)
        if length:
            filled = self._sizes
            tails = np.zeros(length + 1, np.uint64)  # what padding adds, from each position on
            for name, padding in self.padding_values().items():
                tails[:-1] += digest_terms(name, np.full(length, padding), np.arange(length))
            tails = np.cumsum(tails[::-1])[::-1]
            for part in chunks(count):
                self._expected[part] += tails[filled[self._chosen[part]].clip(0, length)]

    def padding_values(self) -> dict[str, int]:
        """What each column of ids or labels is padded with, if there is padding."""
        tokens = self.job.tokens
        if not (self.schema.seq_len and tokens and tokens.padded):
            return {}
        every = {TOKEN_COLUMN: tokens.pad or 0, LABEL_COLUMN: NOT_TRAINED}
        return {name: padding for name, padding in every.items() if name in self.schema.lists}

    @cached_property
    def _sizes(self) -> Numbers:
        """The tokens in each row, by its place and without padding."""
        sizes = zeros(len(self.order.rows), np.int64)
        for part in chunks(len(self.order.segments)):
            segments = self.order.segments[part]
            np.add.at(sizes, segments["row"], segments["length"])
        return sizes

    def derivations(self, number: Callable[[Numbers], Numbers]) -> Iterator[Derivation]:
        """The work for some rows. `number` gives each a number, which is negative for the rest."""

        def wanted(first: int, end: int) -> NDArray[Any]:
            segments = self.order.between(first, end).copy()
            segments["row"] = number(segments["row"])
            return segments[segments["row"] >= 0]

        for reader in self.documents.readers(wanted):
            yield Derivation(reader, self.schema, self.job.writer)

    def rows_of(self, shard: StoredShard, wanted: Numbers) -> ShardRows:
        lengths = None
        if not FORMATS[self.schema.format].marks_rows and not self.schema.seq_len:
            lengths = np.array(self._sizes[shard.first : shard.first + shard.rows])
        return ShardRows(self.schema, shard.path, wanted, lengths)

    def _read(self, progress: Progress) -> None:
        def chosen(shard: StoredShard) -> Numbers:
            return np.flatnonzero(self._slots[shard.first : shard.first + shard.rows] >= 0)

        every = len(self._chosen) == len(self._slots)
        shards = [shard for shard in self.shards if every or len(chosen(shard))]
        calls = (partial(_stored, self.rows_of(shard, chosen(shard))) for shard in shards)
        progress.start("compare rows", sum(shard.size for shard in shards))
        for (found, rows), shard in zip(self.executor.ordered(calls), shards):
            progress.advance(shard.size)
            for digests in found:
                self._compare(shard, digests)
            if isinstance(rows, DataprepError):
                self.unreadable.append((shard, rows))
            elif rows != shard.rows:
                self.miscounted.append((shard, rows))

    def _compare(self, shard: StoredShard, digests: RowDigests) -> None:
        places = shard.first + digests.numbers
        slots = self._slots[places]
        wrong = self._expected[slots] != digests.digests
        for at in np.flatnonzero(wrong)[: FINDINGS_KEPT - len(self.examples)]:
            self.examples.append((shard, int(places[at]), int(digests.digests[at])))
        if self._vectors and digests.vectors is not None:
            odd = self._vectors.differ(slots, digests.vectors) & ~wrong
            wrong |= odd
            for at in np.flatnonzero(odd)[: FINDINGS_KEPT - len(self.out_of_tolerance)]:
                cause = self._vectors.describe(slots[at], digests.vectors[at])
                owner = self._vectors.owner(digests.vectors[at])
                other = None if owner is None or owner == slots[at] else int(self._chosen[owner])
                self.out_of_tolerance.append((shard, int(places[at]), cause, other))
        if digests.floats is not None:
            for at, cause in self._floats.differences(slots, digests.floats, ~wrong):
                wrong[at] = True
                if len(self.out_of_tolerance) < FINDINGS_KEPT:
                    self.out_of_tolerance.append((shard, int(places[at]), cause, None))
        self.compared += len(places)
        self.differing += int(wrong.sum())

    def where_it_belongs(self, digest: int, place: int) -> int | None:
        """The nearest other place, among those compared, where a row with this digest belongs."""
        nearest = []
        for part in chunks(len(self._expected)):
            others = self._chosen[part][self._expected[part] == np.uint64(digest)]
            if len(others := others[others != place]):
                nearest.append(int(others[np.abs(others - place).argmin()]))
        return min(nearest, key=lambda other: abs(other - place), default=None)


def _derived(derivation: Derivation) -> tuple[int, list[RowDigests]]:
    return derivation.reader.size, [values.digests() for values in derivation.read()]


def _stored(rows: ShardRows) -> tuple[list[RowDigests], int | DataprepError]:
    """The digests of the wanted rows, and how many rows there are or why that is not known."""
    found, reading = [], rows.read()
    try:
        while True:
            found.append(next(reading).digests())
    except StopIteration as end:
        return found, end.value
    except pa.ArrowException as error:
        return found, bad_data(f"a column has the wrong type ({first_line(error):.200})")
    except DataprepError as error:
        if error.exit_code != DATA_FAULT:
            raise
        return found, error.with_traceback(None)
