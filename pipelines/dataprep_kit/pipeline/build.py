"""Passes over the input until every block has the final schema and lies in a shard."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from dataprep_kit.core.errors import DataprepError, SourceLocation, bad_data
from dataprep_kit.core.manifest import File, Manifest, StageRecord
from dataprep_kit.core.on_disk import DiskSet
from dataprep_kit.executors.base import Executor
from dataprep_kit.executors.worker import StartOver
from dataprep_kit.formats.base import LEFT_OVER
from dataprep_kit.formats.reading.sources import Inputs, Source
from dataprep_kit.formats.reading.tasks import check_unchanged
from dataprep_kit.outputs.checkpoints import Checkpoint
from dataprep_kit.outputs.output import Output
from dataprep_kit.outputs.row_cache import index_row_cache, prepare_row_cache
from dataprep_kit.outputs.rule_report import save_rules_report
from dataprep_kit.outputs.trace.files import TraceIndex
from dataprep_kit.outputs.workspace import (
    CHECKPOINTS,
    DROPPED,
    SHARDS,
    SPILL,
    STAGED,
    TRACE,
)
from dataprep_kit.pipeline.aggregate import Aggregate
from dataprep_kit.pipeline.block_store import BlockStore
from dataprep_kit.pipeline.commit import Commit
from dataprep_kit.pipeline.disk_space import check_disk, expected_size
from dataprep_kit.pipeline.funnel import rules_report
from dataprep_kit.pipeline.job import Job
from dataprep_kit.pipeline.job_maker import JobMaker
from dataprep_kit.pipeline.later_segments import LaterSegments
from dataprep_kit.pipeline.losses import check_losses
from dataprep_kit.pipeline.preflight import check_inputs
from dataprep_kit.pipeline.request import Request
from dataprep_kit.pipeline.run_task import TaskContext, scanning_job
from dataprep_kit.pipeline.scan import Scan
from dataprep_kit.pipeline.sharding import Sharder
from dataprep_kit.pipeline.stat_cache import StatCache
from dataprep_kit.pipeline.trace_files import write_trace_parts
from dataprep_kit.stages.phases.runner import Phases, SpillLost

_REPAIRS = 4


@dataclass(frozen=True)
class Built:
    manifest: Manifest
    changed: bool
    notes: Mapping[str, str]
    partitions_run: int
    partitions_reused: int
    events: dict[str, int]


@dataclass
class Build:
    request: Request
    options: Mapping[str, Any]
    inputs: Inputs
    output: Output
    executor: Executor
    _sources: list[Source] = field(default_factory=list)  # with those that stages read
    _checkpoints: DiskSet = field(default_factory=DiskSet)  # those that a later run may use
    # Under --incremental: the scans' checkpoints, and their samples for the row cache's index.
    _kept: dict[str, bytes] = field(default_factory=dict)
    _events: Counter[str] = field(default_factory=Counter)

    def run(self, maker: JobMaker) -> Built:
        prepare_row_cache(self.output, self.request.plan.incremental)
        blocks, workspace = BlockStore(self.output), self.output.workspace
        self._sources = check_inputs(self.inputs, maker, self.executor, workspace)
        # Checkpoints that were made with these options show that the columns were found.
        if self.request.overwrite or not self.output.has_checkpoints:
            self.request.plan.check_columns(self.inputs.sources, self.executor)
        while True:
            try:
                job = maker.grown_job(self.options, self.executor, workspace)
                return self._run(job, blocks, maker.records)
            except StartOver as reason:
                self.executor.cancel()
                maker.start_over(reason)
                self._events.clear()
                self._kept.clear()

    def _run(self, job: Job, blocks: BlockStore, records: list[StageRecord]) -> Built:
        stat_cache = StatCache(self.output.workspace, job)
        processed = DiskSet()

        def scan(label: str, context: TaskContext) -> Scan:
            self.request.progress.start(label, sum(source.size for source in self.inputs.sources))
            sources = self.inputs.sources
            done = Scan(scanning_job(job), sources, context, self.executor, blocks, stat_cache)
            done.run()
            processed.update(done.aggregate.processed)
            self._checkpoints.update(checkpoint.key for checkpoint in done.aggregate.checkpoints)
            if job.incremental:
                self._kept |= {c.key: c.cache_samples for c in done.aggregate.checkpoints}
            return done

        if job.spills and self.request.keeps_most and self.request.check_disk:
            check_disk(self.output, expected_size(job, self.inputs.sources))
        context = TaskContext(limit=job.limit)
        last = scan(self.request.command, context)
        self._check_losses(last.aggregate, bool(last.aggregate.rows), last.aggregate.records)
        self._events.update(last.aggregate.events)
        if len(last.aggregate.schemas_seen) > 1:
            context = TaskContext(
                last.aggregate.schema, last.aggregate.schema_provenance, job.limit
            )
            last = scan("settle schema", context)
        repairs = 0
        while (
            (sharder := self._shards(job, last, blocks)) is None
            or (dropped := self._dropped_files(job, last.aggregate)) is None
            or (trace := self._trace(last.aggregate)) is None
        ):
            if (repairs := repairs + 1) > _REPAIRS:
                cause = "its working files keep changing after they are written"
                raise DataprepError(cause, "Check the disk.", SourceLocation(self.output.folder))
            last = scan("redo lost work", context)
        check_unchanged(self._sources)

        commit = Commit(
            self.request, self.options, records, job, last.aggregate, blocks, sharder.schema
        )
        manifest, changed = commit.publish(sharder.shards, dropped, trace)
        shards = {shard.key for split in sharder.shards.values() for shard in split}
        keep: dict[str, Container[str]] = {
            SPILL: set(self._kept if job.spills else ()),
            STAGED: set(),
            SHARDS: shards,
            CHECKPOINTS: self._checkpoints,
        }
        keep[DROPPED] = {each.dropped_key for _, each in last.aggregate.with_dropped_rows()}
        keep[TRACE] = set(self.output.state.trace)
        for folder, names in keep.items():
            self.output.sweep(folder, names)
        if job.incremental:
            index_row_cache(self.output, {key: each for key, each in self._kept.items() if each})
        stat_cache.compact()
        save_rules_report(self.output.workspace, rules_report(last.aggregate))
        ran = sum(content in processed for content in last.aggregate.contents)
        return Built(
            manifest,
            changed,
            job.notes,
            ran,
            len(last.aggregate.contents) - ran,
            dict(self._events),
        )

    def _dropped_files(self, job: Job, aggregate: Aggregate) -> list[File] | None:
        if not job.reporting.keeps_dropped:
            return []
        from dataprep_kit.pipeline.dropped_files import stage_dropped_files

        return stage_dropped_files(aggregate, self.output, self.executor, job.shard_size)

    def _trace(self, aggregate: Aggregate) -> TraceIndex | None:
        return write_trace_parts(aggregate, self.inputs, self.output, self.executor)

    def _shards(self, job: Job, scan: Scan, blocks: BlockStore) -> Sharder | None:
        """The finished shards. None if work was lost, which the next scan then redoes."""
        sharder, aggregate = scan.sharder, scan.aggregate
        if job.spills:
            try:
                final = self._later_segments(job, aggregate)
            except SpillLost as lost:
                self.output.discard_all(SPILL, lost.args[0])
                self.output.forget_unspilled()  # what it was made from is gone too
                return None
            sharder = Sharder(job, blocks, self.executor)
            for checkpoint in final:
                sharder.add(checkpoint)
            sharder.finish()
            if sharder.lost:
                self.output.forget_unspilled()
        for checkpoint in sharder.lost:
            blocks.forget(checkpoint)
        return None if sharder.lost else sharder

    def _later_segments(self, job: Job, aggregate: Aggregate) -> Sequence[Checkpoint]:
        request, output = self.request, self.output
        if request.check_disk:
            check_disk(output, sum(b.size for each in aggregate.checkpoints for b in each.blocks))
        runs_stages = any(segment.stages for segment in job.segments[1:])
        if job.tokens and not runs_stages:  # new workers start without a tokenizer in their memory
            self.executor.restart()
        starts_afresh = job.always_runs and runs_stages
        phases = Phases(
            job_key=job.key,
            step_size=2 * job.reading.partition_size,
            output=output,
            executor=self.executor,
            progress=request.progress,
            recorded=() if starts_afresh else DiskSet(output.workspace.each_name_in(CHECKPOINTS)),
            unify=aggregate.later_schema,
            kept=self._kept,
            check_disk=partial(check_disk, output) if request.check_disk else None,
        )
        records = aggregate.records
        final = LaterSegments(job, aggregate, phases).run()
        for checkpoint in phases.checkpoints:
            aggregate.add_later(checkpoint)
        self._checkpoints.update(checkpoint.key for checkpoint in phases.checkpoints)
        self._events.update(phases.events)
        aggregate.blended = phases.sources
        if not final and job.tokens and aggregate.dropped_tokens[LEFT_OVER] and job.tokens.seq_len:
            cause = f"there are fewer tokens than one sequence of {job.tokens.seq_len:,}"
            raise bad_data(cause, "Lower --seq-len, or pass --leftover pad.")
        self._check_losses(aggregate, bool(final), records)
        return final

    def _check_losses(self, aggregate: Aggregate, has_rows: bool, records: int) -> None:
        rejections = aggregate.rejections(self.output.workspace)
        sources, allowed = self.inputs.sources, self.request.max_skipped
        check_losses(aggregate, rejections, sources, allowed, has_rows=has_rows, records=records)
