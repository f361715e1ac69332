"""The pass of `-o -`: workers encode each partition, and the driver prints it.

Nothing is kept of a partition once it is printed, so an endless pipe needs no more memory or disk
as it goes on.
"""

from __future__ import annotations

import io
import logging
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

from dataprep_kit.core.errors import DataprepError
from dataprep_kit.core.escaping import escaped
from dataprep_kit.core.summary import Summary
from dataprep_kit.core.tables.rows import DropCounts, Rejection
from dataprep_kit.executors.base import Executor
from dataprep_kit.executors.worker import PROGRESS, StartOver
from dataprep_kit.formats.base import Encoded
from dataprep_kit.formats.reading.batches import PartitionReader
from dataprep_kit.formats.reading.sources import Inputs
from dataprep_kit.formats.reading.tasks import Partition, check_unchanged
from dataprep_kit.outputs.blocks import BlockWriter
from dataprep_kit.outputs.checkpoints import Attachments, Checkpoint
from dataprep_kit.outputs.workspace import Workspace
from dataprep_kit.pipeline.between_stages import refuse_bad_records
from dataprep_kit.pipeline.commit import add_totals, manifest_of
from dataprep_kit.pipeline.job import Job
from dataprep_kit.pipeline.job_maker import JobMaker
from dataprep_kit.pipeline.losses import (
    REJECTIONS_SHOWN,
    Rejected,
    check_losses,
    rejected_line,
    rejection_warning,
)
from dataprep_kit.pipeline.preflight import check_inputs
from dataprep_kit.pipeline.printer import Printer
from dataprep_kit.pipeline.read_loop import ReadLoop
from dataprep_kit.pipeline.read_task import Processed
from dataprep_kit.pipeline.request import Request
from dataprep_kit.pipeline.run_task import schema_number, surviving_rows
from dataprep_kit.pipeline.summing_up import summary_of
from dataprep_kit.pipeline.totals import Placed, Totals
from dataprep_kit.storage import Sink


@dataclass(frozen=True)
class _Rendered:
    """A worker's result for one partition."""

    checkpoint: Checkpoint  # for its counts and schemas; it is never saved
    blocks: list[Encoded]
    rejections: list[Rejection]  # the first few
    shows_all_columns: bool  # no later partition of its file has others


def _render(job: Job, partition: Partition, limit: int | None) -> Processed[_Rendered]:
    reader = PartitionReader(partition, job.reading)
    checkpoint, attachments, held = Checkpoint("", reader.tallies), Attachments(), io.BytesIO()
    writer = BlockWriter(checkpoint, attachments, Sink(held, None), label="")
    rejections: list[Rejection] = []
    for rows in surviving_rows(job, reader, limit):
        if not job.skip_bad_records:
            refuse_bad_records(rows.drop_counts)
        if len(rows):
            writer.write(rows, job.writer, None, schema=schema_number(checkpoint, rows), final=True)
        checkpoint.note(rows.drop_counts)
        rejections += rows.drop_counts.rejected[: REJECTIONS_SHOWN - len(rejections)]
        del rows  # before the next batch is built
    checkpoint.note(DropCounts([], dropped=reader.dropped))
    PROGRESS.get()(partition.size)
    held.seek(0)
    entries = zip(checkpoint.blocks, attachments.indexes)
    blocks = [Encoded(held.read(each.size), index) for each, index in entries]
    shows_all_columns = partition.has_fixed_columns and bool(reader.tallies[-1].records)
    rendered = _Rendered(checkpoint, blocks, rejections, shows_all_columns)
    return Processed(rendered, checkpoint.tallies, checkpoint.rows)


class Printing:
    def __init__(
        self, request: Request, inputs: Inputs, executor: Executor, stream: IO[bytes]
    ) -> None:
        self._request, self._inputs, self._executor = request, inputs, executor
        self._printer = Printer(stream, has_header=request.format == "csv")
        self._rejections: list[Rejected] = []  # the first few
        self._bytes_read = 0  # a pipe's size is not known beforehand

    def run(self, maker: JobMaker, options: Mapping[str, Any], workspace: Workspace) -> Summary:
        request, sources, executor = self._request, self._inputs.sources, self._executor
        every = check_inputs(self._inputs, maker, executor, workspace)
        is_live = any(source.is_live for source in sources)
        if not is_live:
            request.plan.check_columns(sources, executor)
        try:
            job = maker.grown_job(options, executor, workspace)
            totals = self._print(job, warns_of_columns=is_live)
        except StartOver as reason:
            executor.cancel()
            maker.start_over(reason)
            cause = "a fast tokenizer engine was wrong, and rows may have been printed"
            raise DataprepError(cause, "Run the command again.") from None
        check_losses(
            totals,
            self._rejections,
            sources,
            request.max_skipped,
            has_rows=bool(totals.rows),
            records=totals.records,
        )
        check_unchanged([source for source in every if not source.once])
        return self._summary(job, totals, maker, options)

    def _print(self, job: Job, warns_of_columns: bool) -> Totals:
        sources, totals = self._inputs.sources, Totals(job)
        self._request.progress.start(self._request.command, sum(each.size for each in sources))
        loop = ReadLoop(
            sources=sources, settings=job.reading, executor=self._executor, large_results=True
        )
        with closing(loop.read(partial(_render, job), job.limit)) as reads:
            for read in reads:
                # A later row may yet have the column, so only the end of the input can refuse it.
                if warns_of_columns and (doubt := totals.columns.missing_so_far()):
                    logging.getLogger("dataprep_kit").warning("warning: %s", escaped(doubt))
                    warns_of_columns = False
                rendered, label = read.value, read.sources[0].label
                placed = Placed(rendered.checkpoint, read.sources, read.lines_before or 0)
                totals.count(placed)
                is_last_file = read.sources[-1] == sources[-1]
                if totals.columns.missing and rendered.shows_all_columns and is_last_file:
                    totals.columns.finish()
                for fault in rendered.rejections[: REJECTIONS_SHOWN - len(self._rejections)]:
                    self._rejections.append((*placed.place(fault.line), fault))
                self._printer.add(job.writer, rendered.checkpoint, rendered.blocks, label)
                self._bytes_read += read.size
        totals.finish()
        return totals

    def _summary(
        self, job: Job, totals: Totals, maker: JobMaker, options: Mapping[str, Any]
    ) -> Summary:
        """A summary is drawn from a manifest, so one is made in memory."""
        request, printer = self._request, self._printer
        assert printer.schema is not None
        totals.warnings += printer.warnings
        manifest = manifest_of(request, options, maker.records, job, totals, printer.schema, [])
        add_totals(manifest, totals)
        manifest.counts.rows, manifest.counts.bytes = totals.rows, printer.size
        summary = summary_of(request, self._inputs, "written", manifest, job.notes)
        summary.input_bytes = max(summary.input_bytes, self._bytes_read)
        summary.tasks_run, summary.events = totals.partitions, dict(totals.events)
        summary.warnings += [rejection_warning(rejected_line(*each)) for each in self._rejections]
        return summary
