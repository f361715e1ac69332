"""One pass of a build over its input: run the stages, and start on shards as blocks arrive."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from dataprep_kit.executors.base import Executor
from dataprep_kit.formats.reading.sources import Source
from dataprep_kit.formats.reading.tasks import Task
from dataprep_kit.outputs.workspace import Workspace
from dataprep_kit.pipeline.aggregate import Aggregate
from dataprep_kit.pipeline.block_store import BlockStore
from dataprep_kit.pipeline.job import Job
from dataprep_kit.pipeline.read_loop import ReadLoop
from dataprep_kit.pipeline.read_task import Processed
from dataprep_kit.pipeline.run_task import Done, TaskContext, find_checkpoint, run_partition
from dataprep_kit.pipeline.sharding import Sharder
from dataprep_kit.pipeline.stat_cache import StatCache


class Scan:
    """After `run`, `aggregate` has the totals and `sharder` the shards."""

    def __init__(
        self,
        job: Job,
        sources: Sequence[Source],
        context: TaskContext,
        executor: Executor,
        blocks: BlockStore,
        stat_cache: StatCache,
    ) -> None:
        self._job = job
        self._context = context
        self._blocks = blocks
        self._stat_cache = stat_cache
        self.sharder = Sharder(job, blocks, executor)
        self.aggregate = Aggregate(job)
        self._loop = ReadLoop(
            sources=sources,
            settings=job.reading,
            executor=executor,
            runs_ahead=True,
            other_work=self.sharder,
        )

    def run(self) -> None:
        job, workspace = self._job, self._blocks.output.workspace
        process = partial(run_partition, job, workspace, self._context)
        cache = _Checkpoints(job, workspace, self._context, self._stat_cache)
        reads = self._loop.read(process, job.limit, None if job.limit else cache)
        with closing(reads):
            for read in reads:
                done = read.value
                self.aggregate.add(read.sources, done, read.lines_before or 0)
                if not done.reused:
                    self._blocks.spilled.add(done.checkpoint.key)
                if not job.spills:
                    self.sharder.add(done.checkpoint)
        self.aggregate.finish()
        self.sharder.finish()


@dataclass(frozen=True)
class _Checkpoints:
    """The checkpoints of tasks whose files have not been touched since they were read."""

    job: Job
    workspace: Workspace
    context: TaskContext
    stat_cache: StatCache

    def look_up(self, tasks: Iterable[Task]) -> Iterator[tuple[Task, list[Processed[Done]] | None]]:
        return self.workspace.store.each(lambda task: (task, self._known(task)), tasks)

    def _known(self, task: Task) -> list[Processed[Done]] | None:
        contents = None if task.fault else self.stat_cache.get(task)
        if contents is None:
            return None
        known = []
        for content in contents:
            checkpoint = find_checkpoint(self.job, self.workspace, content, self.context)
            if checkpoint is None:
                return None
            known.append(Processed(Done(content, checkpoint, reused=True), checkpoint.tallies))
        return known

    def record(self, task: Task, results: list[Processed[Done]]) -> None:
        self.stat_cache.record(task, [result.value.content for result in results])
