"""Running a phase's steps from the driver, and skipping those that have a checkpoint.

A sort makes dozens of blocks for each step, so the driver keeps its records of them on disk. Runs
and buckets are views of those lists. To join two for a step, use `chain`, which copies nothing.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import msgspec

from dataprep_kit.core.digests import digest_of_value
from dataprep_kit.core.manifest import BlendedSource
from dataprep_kit.core.on_disk import DiskList
from dataprep_kit.core.progress import Progress
from dataprep_kit.executors.base import Executor
from dataprep_kit.outputs.blocks import BlockLocation
from dataprep_kit.outputs.checkpoints import BlockEntry, Checkpoint
from dataprep_kit.outputs.output import Output
from dataprep_kit.outputs.workspace import SPILL, Workspace
from dataprep_kit.stages.phases.steps import ListedBlocks, Spilled, Step, StepContext, run_step

Work = tuple[Step, Iterable[Spilled]]  # a step and its input
_BLOCKS_AT_ONCE = 2048  # a step with more gets them in a file


class _Planned(NamedTuple):
    number: int  # in its phase
    key: str
    step: Step
    inputs: Sequence[Spilled]
    size: int


class Runs(NamedTuple):
    """What a global stage leaves: its rows in order, in runs of blocks that one step can hold."""

    runs: Sequence[Sequence[Spilled]]
    unsorted: bool = False  # the rows within each run have yet to be sorted by their key


class SpillLost(Exception):
    """Carries the keys of checkpoints whose spill files are needed, and are gone or damaged."""


def spilled(
    checkpoint: Checkpoint, workspace: Workspace, partition: int | None = None
) -> Iterator[Spilled]:
    path = workspace.path(SPILL, checkpoint.key)
    for number, entry in enumerate(checkpoint.blocks):
        yield Spilled(BlockLocation(checkpoint.key, number, entry, path, entry.offset), partition)


def total(blocks: Iterable[Spilled], measure: Callable[[BlockEntry], int]) -> int:
    return sum(measure(block.location.entry) for block in blocks)


def rows_in(blocks: Iterable[Spilled]) -> int:
    return total(blocks, lambda entry: entry.rows)


def size_of(blocks: Iterable[Spilled]) -> int:
    return total(blocks, lambda entry: entry.planned_size)


@dataclass
class Phases:
    job_key: str
    step_size: int  # about how many bytes a step reads
    output: Output
    executor: Executor
    progress: Progress
    recorded: Container[str]  # the keys of checkpoints from earlier runs that may be used
    # Gives blocks one schema, when the steps that wrote them ran a stage that may change it.
    unify: Callable[[Iterable[Checkpoint]], bytes | None]
    kept: Collection[str] = ()  # under --incremental, the scan's spill files, which must stay
    # For a stage that makes the data larger: refuses if that many bytes would not fit.
    check_disk: Callable[[int], None] | None = None

    # What is being worked on. The pipeline sets these before each stage and split.
    position: tuple[int, str] = (0, "")
    context: StepContext = field(default_factory=StepContext)
    still_needed: set[str] = field(default_factory=set)  # spill files that other splits will read

    # Those of every step, without their blocks.
    checkpoints: DiskList[Checkpoint] = field(default_factory=partial(DiskList, Checkpoint))
    events: Counter[str] = field(default_factory=Counter)  # of the steps that really ran
    sources: list[BlendedSource] = field(default_factory=list)  # for the manifest of a blend
    # While `kept` makes it possible to run a step again: each one so far, by its key.
    _steps: dict[str, tuple[_Planned, StepContext]] = field(default_factory=dict)

    def run(self, label: str, work: Iterable[Work], release: bool = True) -> Sequence[Checkpoint]:
        """Returns each step's checkpoint.

        With `release`, the input's spill files are removed once every step is done.
        """
        workspace, planned = self.output.workspace, list(self._planned(work))
        done = DiskList(Checkpoint)
        earlier: list[_Planned] = []
        due: list[_Planned] = []
        for each in planned:
            (earlier if each.key in self.recorded else due).append(each)
        loaded = workspace.store.each(workspace.checkpoint, (each.key for each in earlier))
        for each, checkpoint in zip(earlier, loaded):
            if checkpoint:
                done.put(each.number, checkpoint)
            else:
                due.append(each)
        if self.kept:
            self._steps |= {each.key: (each, self.context) for each in planned}
        lost = self._restore_inputs(due)
        if due and not lost:
            lost = self._run_all(label, due, done.put, self.context)
        if lost:
            raise SpillLost(lost)
        if release:
            self.release(block for each in planned for block in each.inputs)
        self.checkpoints.extend(msgspec.structs.replace(c, blocks=[], schemas=[]) for c in done)
        return done

    def _planned(self, work: Iterable[Work]) -> Iterator[_Planned]:
        copies = DiskList(Spilled)
        for number, (step, inputs) in enumerate(work):
            if not isinstance(inputs, DiskList):
                start = len(copies)
                copies.extend(inputs)
                inputs = copies[start:]
            yield _Planned(number, self._key(number, step, inputs), step, inputs, size_of(inputs))

    def _restore_inputs(self, work: Sequence[_Planned]) -> set[str]:
        """Run again the steps whose spill files this work needs. Returns those that stay lost.

        A step is skipped if an earlier run left its checkpoint, but its spill file is gone by then.
        """
        needed = {block.location.checkpoint for each in work for block in each.inputs}
        lost = needed and needed - self.output.workspace.names_in(SPILL)
        if not lost or not lost <= self._steps.keys():
            return lost
        due = [self._steps[key] for key in sorted(lost)]
        if lost := self._restore_inputs([each for each, _ in due]):
            return lost
        for context in {context for _, context in due}:
            own = [each for each, its in due if its == context]
            lost |= self._run_all("redo steps", own, lambda number, checkpoint: None, context)
        return lost

    def release(self, blocks: Iterable[Spilled]) -> None:
        """Remove the spill files of blocks that no later phase reads."""
        used = {block.location.checkpoint for block in blocks}
        unneeded = (key for key in used - self.still_needed if key not in self.kept)
        self.output.discard_all(SPILL, unneeded)

    def _key(self, number: int, step: Step, inputs: Sequence[Spilled]) -> str:
        # With its number, no two steps share a spill file that one of them might remove.
        key = None
        for start in range(0, max(1, len(inputs)), _BLOCKS_AT_ONCE):
            some = list(inputs[start : start + _BLOCKS_AT_ONCE])
            blocks = [(block.location.entry.digest, block.partition) for block in some]
            schemas = sorted({block.schema for block in some if block.schema})
            before = key or self.job_key
            key = digest_of_value(before, self.position, number, repr(step), blocks, schemas)
        return str(key)

    def _run_all(
        self,
        label: str,
        due: Sequence[_Planned],
        keep: Callable[[int, Checkpoint], None],
        context: StepContext,
    ) -> set[str]:
        self.progress.start(label, sum(each.size for each in due))
        lost, executor, waiting = set(), self.executor, list(reversed(due))
        while waiting or executor.busy:
            if waiting and executor.has_room:
                each, workspace = waiting.pop(), self.output.workspace
                many = len(each.inputs) > _BLOCKS_AT_ONCE
                inputs = ListedBlocks.of(each.inputs, workspace) if many else list(each.inputs)
                call = partial(run_step, workspace, each.key, each.step, inputs, context)
                executor.submit(each, call, needs_model=each.step.runs_stages)
                continue
            each, result = executor.collect()
            self.progress.advance(each.size)
            if isinstance(result, BlockLocation):
                lost.add(result.checkpoint)
                continue
            keep(each.number, result)
            self.events.update(result.events)
        return lost

    def blocks(
        self, checkpoints: Iterable[Checkpoint], schema: bytes | None = None
    ) -> DiskList[Spilled]:
        return DiskList(Spilled, self._each_block(checkpoints, schema))

    def by_part(
        self, checkpoints: Iterable[Checkpoint], schema: bytes | None = None
    ) -> Mapping[int, Sequence[Spilled]]:
        """Each bucket's blocks, in the order of the buckets."""
        blocks = self._each_block(checkpoints, schema)
        return DiskList.grouped(Spilled, blocks, lambda block: block.location.entry.part)

    def _each_block(
        self, checkpoints: Iterable[Checkpoint], schema: bytes | None
    ) -> Iterator[Spilled]:
        for checkpoint in checkpoints:
            for block in spilled(checkpoint, self.output.workspace):
                yield msgspec.structs.replace(block, schema=schema) if schema else block

    def runs(self, blocks: Sequence[Spilled]) -> Iterator[tuple[int, Sequence[Spilled]]]:
        """Runs of blocks that make about one step's work, each after its first row's number."""
        start = first = rows = size = 0
        for end, block in enumerate(blocks):
            entry = block.location.entry
            if end > start and size + entry.planned_size > self.step_size:
                yield first, blocks[start:end]
                start, first, size = end, rows, 0
            rows, size = rows + entry.rows, size + entry.planned_size
        if blocks:
            yield first, blocks[start:]

    def in_order(self, blocks: Sequence[Spilled]) -> Runs:
        return Runs([run for _, run in self.runs(blocks)])
