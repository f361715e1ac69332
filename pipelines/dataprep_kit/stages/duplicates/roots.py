"""Finding the root of each row's tree of links, by pointer jumping through the disk.

In each round, a row takes over its ancestor's ancestor. So a chain of n rows takes log2(n) rounds.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from dataprep_kit.core.lazy import np, pa
from dataprep_kit.stages.phases.row_ranges import Buckets, Join, RowRanges, joins
from dataprep_kit.stages.phases.runner import Phases
from dataprep_kit.stages.phases.steps import Step, StepOutput, in_batches, whole

if TYPE_CHECKING:
    from numpy.typing import NDArray

_ROWS_AT_ONCE = 1 << 19
_LABEL = "find clusters"


def find_roots(links: Buckets, ranges: RowRanges, phases: Phases) -> tuple[Buckets, Buckets]:
    """Returns each linked row's root as `ancestor`, and records that mark the rows with children.

    The links' files are kept.
    """

    def questions(ancestors: Buckets) -> Buckets:
        work = [(_Ask(ranges), bucket) for bucket in ancestors.values()]
        return ranges.sorted(_LABEL, phases.run(_LABEL, work, release=False), phases)

    ancestors, rounds = links, 0
    asked = parents = questions(links)
    while asked:
        step = _Answer(ranges=ranges, round=rounds)
        answering = joins(step, sorted({*ancestors, *asked}), ancestors, asked)
        ancestors = ranges.sorted(_LABEL, phases.run(_LABEL, answering, release=rounds > 0), phases)
        asked, rounds = questions(ancestors), rounds + 1
    return ancestors, parents


def _ancestors(table: pa.Table) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each row's furthest known ancestor, and whether that is known to be a root."""
    if "parent" in table.column_names:
        return table["parent"].to_numpy(), np.zeros(len(table), bool)
    return table["ancestor"].to_numpy(), table["is_root"].to_numpy()


@dataclass(frozen=True)
class _Ask(Step):
    ranges: RowRanges

    def run(self, tables: Iterator[pa.Table], out: StepOutput) -> None:
        table = whole(tables)
        ancestors, is_root = _ancestors(table)
        self.ranges.send(ancestors[~is_root], {"row": self.ranges.rows(table)[~is_root]}, out)


@dataclass(frozen=True, kw_only=True)
class _Answer(Join):
    round: int

    def join(self, kinds: list[Iterator[pa.Table]], out: StepOutput) -> None:
        # A row without a link is its own root.
        ancestors = np.arange(self.first, self.first + self.ranges.length)
        is_root = np.ones(self.ranges.length, bool)

        def answer(rows: NDArray[np.int64], places: NDArray[np.int64]) -> None:
            columns = {"ancestor": ancestors[places], "is_root": is_root[places]}
            # With the round in them, two rounds never have equal blocks, or share a spill file.
            columns["round"] = np.full(len(rows), self.round, np.uint8)
            self.ranges.send(rows, columns, out)

        for table in in_batches(kinds[0], self.ranges.length):
            places = self.places(table)
            ancestors[places], is_root[places] = _ancestors(table)
            settled = places[is_root[places]]
            answer(settled + self.first, settled)
        for table in in_batches(kinds[1], _ROWS_AT_ONCE):
            answer(table["row"].to_numpy(), self.places(table))
