"""The `limit` stage."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain

from dataprep_kit.core.errors import DataprepError
from dataprep_kit.core.funnel import StageCounts
from dataprep_kit.core.lazy import np, pa
from dataprep_kit.core.on_disk import DiskList
from dataprep_kit.outputs.checkpoints import Checkpoint
from dataprep_kit.stages.global_stage import GlobalStage
from dataprep_kit.stages.phases.runner import Phases, Runs, rows_in, total
from dataprep_kit.stages.phases.steps import Spilled, Step, StepOutput, whole

PAST_LIMIT = "past --limit"


@dataclass(frozen=True)
class Limit(GlobalStage):
    """Keep the first rows. If no global stage comes before it, the rest are never read.

    Args:
        count: How many rows to keep.

    Example:
        Limit(count=1000)
    """

    count: int

    writes = ()
    works_on_batches = False
    drops_most_on_purpose = True

    def __post_init__(self) -> None:
        if self.count < 1:
            raise DataprepError(f"limit cannot keep {self.count} rows", "Give a count from 1 up.")

    @property
    def first_rows(self) -> int:
        return self.count

    def run_phases(self, blocks: Sequence[Spilled], phases: Phases) -> Runs:
        ends = [0, *accumulate(block.location.entry.rows for block in blocks)]
        last = bisect_right(ends, self.count) - 1  # the first block that is not wanted whole
        if last == len(blocks):
            return phases.in_order(blocks)
        kept, rest = blocks[:last], blocks[last + 1 :]
        # The block that is cut may share its spill file with those before it.
        work = [(_KeepFirst(self.count - ends[last]), [blocks[last]])]
        cut = phases.run("limit", work, release=False)
        tokens = {PAST_LIMIT: total(rest, lambda entry: entry.tokens)}
        unread = Checkpoint("", [], dropped={PAST_LIMIT: rows_in(rest)}, dropped_tokens=tokens)
        assert phases.context.stage
        sizes = {PAST_LIMIT: total(rest, lambda entry: entry.text_bytes)}
        unread.funnel[phases.context.stage[0]] = StageCounts(0, 0, unread.dropped, sizes)
        phases.checkpoints.append(unread)
        return phases.in_order(DiskList(Spilled, chain(kept, phases.blocks(cut))))


@dataclass(frozen=True)
class _KeepFirst(Step):
    count: int

    def run(self, tables: Iterator[pa.Table], out: StepOutput) -> None:
        table = whole(tables)
        # Most rows past a limit are never read, so --keep-dropped keeps none of them.
        out.drop_counts.reporting = replace(out.drop_counts.reporting, keeps_dropped=False)
        out.spill_kept(table, pa.array(np.arange(len(table)) < self.count), PAST_LIMIT)
