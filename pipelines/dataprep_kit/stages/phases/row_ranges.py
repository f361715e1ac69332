"""Sorting records by row number, so that a step can join them with those rows or each other."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, TypeAlias

from dataprep_kit.core.lazy import np, pa
from dataprep_kit.outputs.checkpoints import Checkpoint
from dataprep_kit.stages.phases.runner import Phases, Work
from dataprep_kit.stages.phases.sort import bits_for, buckets, first_pass, scatter
from dataprep_kit.stages.phases.steps import KEY_COLUMN, Spilled, Step, StepOutput

if TYPE_CHECKING:
    from numpy.typing import NDArray

Buckets: TypeAlias = Mapping[int, Sequence[Spilled]]


@dataclass(frozen=True)
class RowRanges:
    """Row numbers, cut into ranges of equal length. Each range is a bucket of the sort."""

    row_bits: int
    bits: int

    @classmethod
    def of(cls, rows: int, bytes_per_row: int, phases: Phases) -> RowRanges:
        row_bits = max(1, (rows - 1).bit_length())
        return cls(row_bits, min(row_bits, bits_for(bytes_per_row << row_bits, phases)))

    @property
    def length(self) -> int:
        return 1 << (self.row_bits - self.bits)

    def rows(self, table: pa.Table) -> NDArray[np.int64]:
        """The row that each record was sent to."""
        keys: NDArray[np.uint64] = table[KEY_COLUMN].to_numpy()
        return (keys >> np.uint64(64 - self.row_bits)).astype(np.int64)

    def _keyed(self, rows: NDArray[np.int64], columns: Mapping[str, Any]) -> pa.Table:
        keys = rows.astype(np.uint64) << np.uint64(64 - self.row_bits)
        return pa.table({KEY_COLUMN: keys, **columns})

    def send(self, rows: NDArray[np.int64], columns: Mapping[str, Any], out: StepOutput) -> None:
        """Start records on their way to any rows. The driver finishes that with `sorted`."""
        scatter(self._keyed(rows, columns), first_pass(self.bits), out)

    def sorted(self, label: str, sent: Sequence[Checkpoint], phases: Phases) -> Buckets:
        return buckets(label, sent, self.bits, phases)

    def put(self, rows: NDArray[np.int64], columns: Mapping[str, Any], out: StepOutput) -> None:
        """Spill records of rows that lie close together. `Phases.by_part` is all their sorting."""
        scatter(self._keyed(rows, columns), self.bits, out)

    def covering(self, records: Buckets, first: int, count: int) -> Iterator[Spilled]:
        """The blocks that may hold records of these rows."""
        numbers = range(first // self.length, (first + count - 1) // self.length + 1)
        return (block for number in numbers for block in records.get(number, ()))


@dataclass(frozen=True, kw_only=True)
class Join(Step):
    """A step that gets several kinds of records of one range of rows."""

    ranges: RowRanges
    first: int = 0  # the range's first row
    blocks: tuple[int, ...] = ()  # how many of each kind

    def run(self, tables: Iterator[pa.Table], out: StepOutput) -> None:
        self.join([islice(tables, count) for count in self.blocks], out)

    @abstractmethod
    def join(self, kinds: list[Iterator[pa.Table]], out: StepOutput) -> None:
        """Each kind must be read to its end before the next."""

    def places(self, table: pa.Table) -> NDArray[np.int64]:
        """Where each record's row is in the range."""
        return self.ranges.rows(table) - self.first


def joins(step: Join, numbers: Iterable[int], *kinds: Buckets) -> Iterator[Work]:
    """The step, for each of these ranges."""
    for number in numbers:
        inputs = [kind.get(number, ()) for kind in kinds]
        own = replace(step, first=number * step.ranges.length, blocks=tuple(map(len, inputs)))
        yield own, chain(*inputs)
