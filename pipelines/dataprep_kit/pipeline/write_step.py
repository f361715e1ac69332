"""The last step after a global stage: rows in their final order, encoded in the output's format."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from dataprep_kit.core.errors import bad_data
from dataprep_kit.core.lazy import pa
from dataprep_kit.core.units import counted
from dataprep_kit.formats.base import Writer
from dataprep_kit.outputs.checkpoints import SchemaEntry
from dataprep_kit.outputs.trace.records import token_counts
from dataprep_kit.pipeline.job import Job
from dataprep_kit.stages.phases.runner import Work, rows_in
from dataprep_kit.stages.phases.steps import Spilled, Step, StepOutput, StepRows, whole


@dataclass(frozen=True)
class _Write(Step):
    writer: Writer
    split: str
    first: int  # its first row's number in the split
    shares: tuple[tuple[int, int], ...]  # how many of the rows go to which shard, in order
    largest_block: int

    def run(self, tables: Iterator[pa.Table], out: StepOutput) -> None:
        given = StepRows(whole(tables), out.drop_counts)
        if not given.rows.table.num_columns:
            raise bad_data("the stages leave no columns", "Have them return at least one.")
        out.blocks.label = f"{self.first:012x}"
        out.blocks.checkpoint.schemas = [SchemaEntry.of(given.rows.table.schema)]
        tokens = token_counts(given.rows.table, self.writer.tokens)
        out.trace.wrote(self.split, given.spans(given.rows.origins, tokens))
        start = 0
        with given.placing_errors():
            for count, shard in self.shares:
                share = given.rows.slice(start, count)
                out.blocks.write(share, self.writer, self.largest_block, self.split, part=shard)
                start += count


def write_steps(
    job: Job, split: str, runs: Sequence[Sequence[Spilled]], size: int
) -> Iterator[Work]:
    """`size` is about how many bytes one run has."""
    counts = list(map(rows_in, runs))
    ends = _shard_ends(job, sum(counts))
    # Equal shards are cut by rows, so their blocks need not be small.
    largest = size if job.equal_shards else job.block_size
    first = 0
    for run, count in zip(runs, counts):
        shares, row = [], first
        while row < first + count:
            shard = bisect_right(ends, row)
            shares.append((min(ends[shard], first + count) - row, shard))
            row += shares[-1][0]
        yield _Write(job.writer, split, first, tuple(shares), largest), run
        first += count


def _shard_ends(job: Job, rows: int) -> list[int]:
    if job.rows_per_shard:
        return [*range(job.rows_per_shard, rows, job.rows_per_shard), rows]
    count, tokens = job.shards or 1, job.tokens
    if job.shards and 0 < rows < count and not job.splits:
        raise bad_data(f"{counted(rows, 'row')} cannot fill {count:,} shards", "Lower --shards.")
    if job.packs and tokens and tokens.seq_len and not job.shards:
        token_size = (2 if tokens.dtype == "uint16" else 4) + 4 * tokens.chat
        count = -(-rows * tokens.seq_len * token_size // job.shard_size)
    count = max(1, min(count, rows))
    size, larger = divmod(rows, count)
    return list(accumulate(size + (number < larger) for number in range(count)))
