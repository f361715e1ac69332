"""Finding the documents by running the whole list again, in a temporary folder.

This serves lists whose order has no second definition: those with a user's global stage, or with
a stage that changes packed rows. The rows stay there as Arrow, and no shard is written.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

from dataprep_kit.core.errors import SourceLocation
from dataprep_kit.core.lazy import np, pa
from dataprep_kit.core.progress import Progress
from dataprep_kit.core.tables.rows import DropCounts
from dataprep_kit.core.tables.schema import serialize
from dataprep_kit.executors.base import Executor
from dataprep_kit.formats.reading.sources import Source
from dataprep_kit.outputs.output import Output
from dataprep_kit.outputs.workspace import SCRATCH, Workspace
from dataprep_kit.pipeline.block_store import BlockStore
from dataprep_kit.pipeline.job import Job
from dataprep_kit.pipeline.later_segments import LaterSegments
from dataprep_kit.pipeline.run_task import TaskContext, scanning_job
from dataprep_kit.pipeline.scan import Scan
from dataprep_kit.pipeline.stat_cache import StatCache
from dataprep_kit.stages.phases.runner import Phases, rows_in, size_of
from dataprep_kit.stages.phases.steps import Spilled, StepRows, read_block, whole
from dataprep_kit.validation.deep.disk import on_disk
from dataprep_kit.validation.deep.documents import (
    DOCUMENT,
    WantedSegments,
    common_schema,
    described,
)
from dataprep_kit.validation.deep.row_order import RowOrder, SplitRows, numbered

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Rerun:
    """The `Documents` of any list. Here they are the finished rows, numbered split after split."""

    def __init__(
        self,
        job: Job,
        sources: Sequence[Source],
        output: Output,
        executor: Executor,
        progress: Progress,
    ) -> None:
        """`output` is an empty folder whose lock is held."""
        self._executor, workspace = executor, output.workspace
        executor.check_reach({}, workspace.path(SCRATCH))

        def scan(context: TaskContext) -> Scan:
            progress.start("run again", sum(source.size for source in sources))
            blocks, stat_cache = BlockStore(output), StatCache(workspace, job)
            done = Scan(scanning_job(job), sources, context, executor, blocks, stat_cache)
            done.run()
            return done

        found = scan(TaskContext(limit=job.limit)).aggregate
        if len(found.schemas_seen) > 1:
            found = scan(TaskContext(found.schema, found.schema_provenance, job.limit)).aggregate
        self._place = found.place
        phases = Phases(
            job_key=job.key,
            step_size=2 * job.reading.partition_size,
            output=output,
            executor=executor,
            progress=progress,
            recorded=set(),
            unify=found.later_schema,
        )
        rows = LaterSegments(job, found, phases).run_stages()
        by_split = [rows[name].runs if name in rows else [] for name in job.splits or [""]]
        self._runs = [_Run(workspace, list(blocks)) for runs in by_split for blocks in runs]
        self._starts = [0, *accumulate(rows_in(run.blocks) for run in self._runs)]
        self._split_starts = [0, *accumulate(sum(map(rows_in, runs)) for runs in by_split)]
        schemas: dict[bytes, None] = {}

        def documents() -> Iterator[NDArray[Any]]:
            for part, schema in executor.ordered(run.describe for run in self._runs):
                schemas[schema] = None
                yield part

        self._documents = on_disk(documents(), DOCUMENT)
        self.schema = common_schema(schemas)
        self.size = sum(size_of(run.blocks) for run in self._runs)

    def row_order(self, split: int) -> RowOrder:
        first, end = self._split_starts[split : split + 2]
        return SplitRows(self._documents, numbered(end)[first:], self._executor).row_order()

    def readers(self, wanted: WantedSegments) -> Iterator[_RunReader]:
        for run, (first, end) in zip(self._runs, pairwise(self._starts)):
            if len(segments := wanted(first, end)):
                segments["document"] -= first
                yield _RunReader(run, segments)

    def source_of(self, document: int) -> SourceLocation | None:
        at = bisect_right(self._starts, document) - 1
        find = partial(self._runs[at].source_of, document - self._starts[at])
        place = self._place(*self._executor.gather([find])[0])
        return place if place.file else None  # a packed row is from no one line


@dataclass(frozen=True)
class _Run:
    """Spilled rows that one worker can hold."""

    workspace: Workspace
    blocks: Sequence[Spilled]

    def load(self) -> StepRows:
        tables = (read_block(self.workspace, block) for block in self.blocks)
        return StepRows(whole(tables), DropCounts([SourceLocation()]))

    def describe(self) -> tuple[NDArray[Any], bytes]:
        rows = self.load().rows
        return described(rows), serialize(rows.table.schema)

    def source_of(self, row: int) -> tuple[int, int]:
        return self.load().source_of(row)


@dataclass(frozen=True)
class _RunReader:
    run: _Run
    segments: NDArray[Any]

    @property
    def size(self) -> int:
        return size_of(self.run.blocks)

    def read(self) -> Iterator[tuple[pa.Table, NDArray[Any]]]:
        segments = self.segments.copy()
        table = self.run.load().rows.table.take(segments["document"].copy())
        segments["document"] = np.arange(len(segments))
        yield table, segments
