"""The external sort: rows go into buckets by the leading bits of a 64-bit key.

A step writes one file with a block for each bucket, and splits its rows at most 32 ways. More
buckets take more passes, so the numbers of files and of reads grow in proportion to the data.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dataprep_kit.core.lazy import np, pa
from dataprep_kit.outputs.checkpoints import Checkpoint
from dataprep_kit.stages.phases.runner import Phases
from dataprep_kit.stages.phases.steps import KEY_COLUMN, Spilled, Step, StepOutput, whole

if TYPE_CHECKING:
    from numpy.typing import NDArray

# Wider passes would mean fewer of them, but smaller blocks. Changing this changes outputs.
BITS_PER_PASS = 5


def bits_for(size: int, phases: Phases) -> int:
    """How many bits of the key cut this many bytes into buckets that one step can hold."""
    return (max(size - 1, 0) // phases.step_size).bit_length()


def first_pass(bits: int) -> int:
    return min(bits, BITS_PER_PASS)


def scatter(table: pa.Table, bits: int, out: StepOutput, schema: int = 0) -> None:
    """Spill a block for each bucket. Rows keep their order within a bucket."""
    if not bits:
        out.spill(table, schema=schema)
        return
    for bucket, rows in _by_bucket(table[KEY_COLUMN].to_numpy(), bits):
        out.spill(table.take(rows), bucket, schema=schema)


def scatter_copies(
    table: pa.Table, rows: NDArray[np.int64], keys: NDArray[np.uint64], bits: int, out: StepOutput
) -> None:
    """`scatter` these rows of the table under these keys. Only a bucket is held at a time."""
    for bucket, own in _by_bucket(keys, bits):
        out.spill(table.take(rows[own]).append_column(KEY_COLUMN, pa.array(keys[own])), bucket)


def _by_bucket(keys: NDArray[np.uint64], bits: int) -> Iterator[tuple[int, NDArray[np.int64]]]:
    numbers = keys >> np.uint64(64 - bits) if bits else np.zeros_like(keys)
    order = np.argsort(numbers, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
        if len(rows):
            yield int(numbers[rows[0]]), rows


@dataclass(frozen=True)
class Rescatter(Step):
    bits: int

    def run(self, tables: Iterator[pa.Table], out: StepOutput) -> None:
        scatter(whole(tables), self.bits, out)


def buckets(
    label: str,
    scattered: Sequence[Checkpoint],
    bits: int,
    phases: Phases,
    schema: bytes | None = None,
) -> Mapping[int, Sequence[Spilled]]:
    """Finish a sort whose first pass is done. Buckets come in the order of their keys."""
    reached, found = first_pass(bits), phases.by_part(scattered, schema)
    while reached < bits:
        reached = min(bits, reached + BITS_PER_PASS)
        step = Rescatter(reached)
        runs = (run for each in found.values() for _, run in phases.runs(each))
        found = phases.by_part(phases.run(label, ((step, run) for run in runs)))
    return found
