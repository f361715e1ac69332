"""Running a phase's steps, skipping those that have a receipt."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import msgspec

from dataprep_kit.arranging.scatter import BITS_PER_PASS, Rescatter
from dataprep_kit.arranging.steps import Spilled, Step, run_step
from dataprep_kit.digests import digest_of_value
from dataprep_kit.executors.base import Executor
from dataprep_kit.jobs.blocks import BlockLocation
from dataprep_kit.jobs.job import Job
from dataprep_kit.jobs.progress import Progress
from dataprep_kit.output.output import Output
from dataprep_kit.output.receipts import BlockEntry, Receipt
from dataprep_kit.output.workspace import RECEIPTS, SPILL, Workspace

Order = tuple[Step, Sequence[Spilled]]


class SpillLost(Exception):
    """Carries the keys of receipts whose spill files are needed, and are gone or damaged."""


def spilled(receipt: Receipt, workspace: Workspace, unit: int | None = None) -> Iterator[Spilled]:
    path = workspace.path(SPILL, receipt.key)
    for number, entry in enumerate(receipt.blocks):
        yield Spilled(BlockLocation(receipt.key, number, entry, path, entry.offset), unit)


def total(blocks: Iterable[Spilled], measure: Callable[[BlockEntry], int]) -> int:
    return sum(measure(block.location.entry) for block in blocks)


def rows_in(blocks: Iterable[Spilled]) -> int:
    return total(blocks, lambda entry: entry.rows)


def size_of(blocks: Iterable[Spilled]) -> int:
    return total(blocks, lambda entry: entry.size)


class Phases:
    def __init__(self, job: Job, output: Output, executor: Executor, progress: Progress) -> None:
        self._job = job
        self._output = output
        self._executor = executor
        self._progress = progress
        self._recorded = output.workspace.names_in(RECEIPTS)  # by earlier runs
        self.step_size = 2 * job.reading.piece_size
        self.split = ""
        self.receipts: list[Receipt] = []  # of every step, without their blocks
        # Spill files that another split has yet to read.
        self.still_needed: set[str] = set()

    def run(self, label: str, orders: Sequence[Order], release: bool = True) -> list[Receipt]:
        """With `release`, the input's spill files are removed once every step is done."""
        workspace = self._output.workspace
        keys = [self._key(number, *order) for number, order in enumerate(orders)]
        earlier = filter(self._recorded.__contains__, keys)
        loaded = workspace.store.each(workspace.receipt, earlier)
        done = {receipt.key: receipt for receipt in loaded if receipt}
        due = [(key, order) for key, order in zip(keys, orders) if key not in done]
        needed = {block.location.receipt for _, (_, inputs) in due for block in inputs}
        lost = needed and needed - workspace.names_in(SPILL)
        if due and not lost:
            self._progress.start(label, sum(size_of(inputs) for _, (_, inputs) in due))
            lost = self._run_all(due, done)
        if lost:
            raise SpillLost(lost)
        if release:
            used = {block.location.receipt for _, inputs in orders for block in inputs}
            self._output.discard_all(SPILL, used - self.still_needed)
        receipts = [done[key] for key in keys]
        self.receipts += [msgspec.structs.replace(receipt, blocks=[]) for receipt in receipts]
        return receipts

    def _key(self, number: int, step: Step, inputs: Sequence[Spilled]) -> str:
        # With its number, no two steps share a spill file that one of them might remove.
        blocks = [(block.location.entry.digest, block.unit) for block in inputs]
        return digest_of_value(self._job.key, self.split, number, repr(step), blocks)

    def _run_all(self, due: list[tuple[str, Order]], done: dict[str, Receipt]) -> set[str]:
        lost, executor = set(), self._executor
        waiting = due[::-1]
        while waiting or executor.busy:
            if waiting and executor.has_room:
                key, (step, inputs) = waiting.pop()
                call = partial(
                    run_step, self._output.workspace, key, step, inputs, self._job.tokens
                )
                executor.submit(size_of(inputs), call, needs_model=False)
                continue
            size, result = executor.collect()
            self._progress.advance(size)
            if isinstance(result, BlockLocation):
                lost.add(result.receipt)
            else:
                done[result.key] = result
        return lost

    def blocks(self, receipts: Iterable[Receipt]) -> list[Spilled]:
        return [block for r in receipts for block in spilled(r, self._output.workspace)]

    def runs(self, blocks: Sequence[Spilled]) -> Iterator[tuple[int, list[Spilled]]]:
        """Runs of blocks that make about one step's work, each after its first row's number."""
        run: list[Spilled] = []
        first = size = 0
        for block in blocks:
            if run and size + block.location.entry.size > self.step_size:
                yield first, run
                first, run, size = first + rows_in(run), [], 0
            run.append(block)
            size += block.location.entry.size
        if run:
            yield first, run

    def bits_for(self, size: int) -> int:
        """How many bits of the key make buckets that one step can hold."""
        return (max(size - 1, 0) // self.step_size).bit_length()

    def buckets(self, label: str, scattered: list[Receipt], bits: int) -> dict[int, list[Spilled]]:
        """Finish a scatter whose first pass is done. Buckets come in the order of their keys."""
        reached = min(bits, BITS_PER_PASS)
        while True:
            buckets = defaultdict(list)
            for block in self.blocks(scattered):
                buckets[block.location.entry.part].append(block)
            scattered.clear()  # or the caller would hold the first pass through all the others
            if reached == bits:
                return dict(sorted(buckets.items()))
            reached = min(bits, reached + BITS_PER_PASS)
            runs = (run for bucket in buckets.values() for _, run in self.runs(bucket))
            scattered = self.run(label, [(Rescatter(reached), run) for run in runs])
