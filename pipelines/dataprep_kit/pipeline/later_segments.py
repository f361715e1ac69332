"""After the scan: running the global stages and the stages that follow them, then writing."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import TypeVar

from dataprep_kit.core.errors import DataprepError
from dataprep_kit.core.funnel import StageCounts
from dataprep_kit.core.lazy import pa
from dataprep_kit.core.on_disk import DiskList
from dataprep_kit.formats.base import BATCH_ROWS
from dataprep_kit.outputs.checkpoints import Checkpoint
from dataprep_kit.pipeline.aggregate import Aggregate
from dataprep_kit.pipeline.between_stages import by_split, refuse_bad_records
from dataprep_kit.pipeline.job import Job, Segment, run_stages
from dataprep_kit.pipeline.write_step import write_steps
from dataprep_kit.stages.global_stage import GlobalStage
from dataprep_kit.stages.phases.runner import Phases, Runs, size_of, spilled
from dataprep_kit.stages.phases.steps import (
    Spilled,
    Step,
    StepContext,
    StepOutput,
    StepRows,
    UnplacedError,
    whole,
)

_Result = TypeVar("_Result")


class LaterSegments:
    """It holds each split's rows as spilled blocks, and takes them through one stage at a time."""

    def __init__(self, job: Job, aggregate: Aggregate, phases: Phases) -> None:
        self._job, self._aggregate, self._phases = job, aggregate, phases
        self._rounds = 0
        numbered = enumerate(aggregate.checkpoints)
        workspace = phases.output.workspace
        scanned = (b for number, each in numbered for b in spilled(each, workspace, number))
        self._splits = self._grouped(scanned)

    def run(self) -> Sequence[Checkpoint]:
        """Returns the checkpoints whose blocks make up the shards, in order."""
        self.run_stages()
        with self._placing_errors():
            self._phases.context = StepContext(self._job.tokens, self._job.reporting)
            return DiskList(Checkpoint, chain(*self._each_split(self._write).values()))

    def run_stages(self) -> dict[str, Runs]:
        """Returns each split's rows as the last stage leaves them."""
        with self._placing_errors():
            for number, segment in enumerate(self._job.segments):
                self._phases.context = StepContext(
                    segment.tokens, self._job.reporting, counts_origins=self._job.counts_origins
                )
                if number and (segment.stages or any(r.unsorted for r in self._splits.values())):
                    self._run_row_stages(segment)
                if segment.then:
                    self._run_global_stage(segment.then, segment.then_stages)
        return self._splits

    @contextmanager
    def _placing_errors(self) -> Iterator[None]:
        try:
            yield
        except UnplacedError as error:
            assert error.place is not None
            place = self._aggregate.place(int(error.place.file), error.place.line or 0)
            raise DataprepError(error.cause, error.fix, place, None, error.exit_code) from None

    def _run_row_stages(self, segment: Segment) -> None:
        job, phases = self._job, self._phases
        step = _RunStages(segment, job.reading.location_columns, job.skip_bad_records)
        label = next((stage.name for stage in segment.stages if stage.name), "sort")
        done = self._each_split(lambda _, rows: phases.run(label, [(step, r) for r in rows.runs]))
        schema = phases.unify(chain(*done.values()))
        blocks = {split: phases.blocks(checkpoints, schema) for split, checkpoints in done.items()}
        if segment.splits:
            self._splits = self._grouped(iter(blocks.get("", ())))
        else:
            self._splits = {split: phases.in_order(each) for split, each in blocks.items()}

    def _run_global_stage(self, stage: GlobalStage, named: Sequence[tuple[int, str]]) -> None:
        phases = self._phases
        phases.context = replace(phases.context, stage=named[0])
        self._splits = self._each_split(
            lambda _, rows: stage.run_phases(DiskList.joined(Spilled, rows.runs), phases)
        )
        left = StageCounts()
        for block in chain(*(run for rows in self._splits.values() for run in rows.runs)):
            left.rows += block.location.entry.rows
            left.bytes += block.location.entry.text_bytes
        self._aggregate.left_global_stage.update((number, left) for number, _ in named)

    def _write(self, split: str, rows: Runs) -> Sequence[Checkpoint]:
        work = list(write_steps(self._job, split, rows.runs, self._phases.step_size))
        return self._phases.run("write", work)

    def _grouped(self, blocks: Iterator[Spilled]) -> dict[str, Runs]:
        splits = DiskList.grouped(Spilled, blocks, lambda block: block.location.entry.split)
        return {split: self._phases.in_order(each) for split, each in splits.items()}

    def _each_split(self, function: Callable[[str, Runs], _Result]) -> dict[str, _Result]:
        """Splits share spill files, so the largest goes last: only it can then remove them."""
        splits, self._splits = self._splits, {}
        order = sorted(splits)
        if len(order) > 1:  # to size a split, all its blocks' records are read
            order.sort(key=lambda split: size_of(chain(*splits[split].runs)))
        self._rounds += 1
        results: dict[str, _Result] = {}
        for split in order:
            if not (rows := splits.pop(split)).runs:
                continue
            # A stage may pass blocks on as they are, so finished splits count too.
            waiting: list[Runs] = [
                *splits.values(),
                *(r for r in results.values() if isinstance(r, Runs)),
            ]
            others = (block for each in waiting for run in each.runs for block in run)
            self._phases.still_needed = {block.location.checkpoint for block in others}
            self._phases.position = (self._rounds, split)
            results[split] = function(split, rows)
        return results


@dataclass(frozen=True)
class _RunStages(Step):
    segment: Segment = field(repr=False)
    location_columns: tuple[str, ...]
    skip_bad_records: bool

    runs_stages = True

    def run(self, tables: Iterator[pa.Table], out: StepOutput) -> None:
        given = StepRows(whole(tables), out.drop_counts)
        with given.placing_errors():
            for start in range(0, len(given.rows), BATCH_ROWS):
                batch = given.rows.slice(start, BATCH_ROWS)
                rows = run_stages(self.segment.stages, batch, self.location_columns)
                if not self.skip_bad_records:
                    refuse_bad_records(out.drop_counts)
                for split, part in by_split(rows, self.segment.splits):
                    table = given.with_sources(part)
                    out.spill(table, split=split, schema=out.schema_number(table, part, given))
        out.place_losses(given)
