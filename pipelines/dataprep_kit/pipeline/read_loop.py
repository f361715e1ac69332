"""The read loop, through which every command reads its input.

It plans tasks, has workers call a function on each partition, and yields the results in input
order. That order is what makes line numbers, the first error, `--limit` and the boundaries of
shards independent of which worker finishes first.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

from dataprep_kit.core.errors import DataprepError, changed_meanwhile
from dataprep_kit.core.read_settings import ReadSettings
from dataprep_kit.executors.base import Executor
from dataprep_kit.formats.reading.sources import Source
from dataprep_kit.formats.reading.tasks import Partition, Task, count_lines, plan
from dataprep_kit.pipeline.read_task import Process, Processed, Read, TaskReader, cut

_Value = TypeVar("_Value")
_Planned: TypeAlias = Iterator[tuple[Task, list[Processed[_Value]] | None]]

# One reader keeps about this many workers busy. With more streams, each worker reads its own.
_WORKERS_PER_READER = 10
_PENDING_PER_WORKER = 4
_MOST_HELD_FOR_A_LIMIT = 32


class TaskCache(Protocol[_Value]):
    """Results of earlier runs, so that a task need not be read at all."""

    def look_up(self, tasks: Iterable[Task]) -> _Planned[_Value]:
        """Each task, with its results if they are known."""

    def record(self, task: Task, results: list[Processed[_Value]]) -> None:
        """Remember the results of a task that was read to its end."""


class OtherWork(Protocol):
    """Calls that share the executor with the loop and go first, such as building shards."""

    def submit_one(self) -> bool:
        """Submit a call if one is due, and say whether one was."""

    def built(self, tag: Any, result: Any, /) -> None:
        """Take the result of one of those calls."""

    def note_cancelled(self) -> None:
        """All calls that were submitted have been abandoned."""


@dataclass
class _Step(Generic[_Value]):
    """A task, or one partition of it, on its way through a worker."""

    task: Task
    work: Task | Partition | None = None
    reads: list[Read[_Value]] | None = None  # None until the worker has answered
    ends_task: bool = True


@dataclass
class _LineCount:
    result: int | DataprepError | None = None  # None until the worker has answered


@dataclass(kw_only=True)
class ReadLoop:
    """Reads `sources` on the executor's workers.

        def count(partition, limit):
            reader = PartitionReader(partition, settings)
            return Processed(sum(map(len, reader)), reader.tallies)

        loop = ReadLoop(sources=sources, settings=settings, executor=executor)
        rows = sum(read.value for read in loop.read(count))

    An error is raised when its turn comes, with lines counted from the start of its file. If a
    file cannot be read, and the error is of a kind in `survives`, the loop notes it in
    `unreadable` and goes on with the next file.
    """

    sources: Sequence[Source]
    settings: ReadSettings
    executor: Executor
    survives: tuple[type[Exception], ...] = ()
    # The function returns something for each row, so no call may cover many partitions.
    large_results: bool = False
    # Results are so small that workers may run any distance ahead of a slow task.
    runs_ahead: bool = False
    other_work: OtherWork | None = None

    def __post_init__(self) -> None:
        self.unreadable: dict[str, DataprepError] = {}  # by each file's path
        self._size = sum(source.size for source in self.sources)
        # A file, the byte that it has been read up to, and how many lines come before that.
        self._reached = ("", 0, 0)

    def read(
        self,
        process: Process[_Value],
        limit: int | None = None,
        cache: TaskCache[_Value] | None = None,
    ) -> Generator[Read[_Value], None, None]:
        """Call `process` on each partition, and yield the results in input order.

        With a `limit`, the loop ends once that many rows have come. A caller that may stop
        early must close the generator, which cancels the calls that remain.
        """
        tasks = plan(self.sources, self.settings)
        planned = self._numbered(cache.look_up(tasks) if cache else zip(tasks, repeat(None)))
        reader = TaskReader(self.settings, process, self.survives, limit)
        steps = self._in_order(self._steps(planned, limit is not None), reader, limit is not None)
        return self._results(steps if limit is None else self._up_to_limit(steps, reader), cache)

    def read_tasks(
        self, tasks: Iterable[Task], process: Process[_Value], limit_per_task: int | None = None
    ) -> Generator[Read[_Value], None, None]:
        """Like `read`, for a sample of the tasks. Each goes whole to one worker."""
        reader = TaskReader(self.settings, process, self.survives, limit_per_task)
        numbered = (replace(task, lines_before=self._lines_before(task)) for task in tasks)
        steps = (_Step[_Value](task, task) for task in numbered)
        return self._results(self._in_order(steps, reader, limited=False), None)

    def plan(self, sources: Sequence[Source]) -> Iterator[Task]:
        """The tasks of some of the files, for a caller that picks some for `read_tasks`."""
        planned: _Planned[Any] = zip(plan(sources, self.settings), repeat(None))
        return (task for task, _ in self._numbered(planned))

    def deals_out(self, task: Task) -> bool:
        """Whether the driver should read this task, and send its partitions to all the workers."""
        executor = self.executor
        if any(source.once for source in task.sources) and not executor.shares_a_machine:
            return True  # only the driver may have the pipe's copy
        straggler = task.size * min(2 * executor.workers, _WORKERS_PER_READER) > self._size
        worthwhile = straggler and executor.workers > 1
        return (worthwhile or self.large_results) and task.is_long(self.settings)

    def _numbered(self, planned: _Planned[_Value]) -> _Planned[_Value]:
        """Tell each span how many lines come before it, if rows are to have their line numbers.

        Workers count the lines of a few spans ahead of those that are being processed.
        """
        if self.settings.line_column is None:
            yield from planned
            return
        ahead: deque[tuple[Task, list[Processed[_Value]] | None, _LineCount]] = deque()
        lines = 0
        while True:
            while len(ahead) <= self.executor.workers and (entry := next(planned, None)):
                ahead.append((*entry, self._start_count(*entry)))
            if not ahead:
                return
            task, known, count = ahead.popleft()
            while count.result is None:
                self._collect()
            if isinstance(count.result, DataprepError):
                yield replace(task, fault=count.result), None
                continue
            if task.lines_before is None:
                task = replace(task, lines_before=lines)
            lines = (task.lines_before or 0) + count.result
            yield task, known

    def _start_count(self, task: Task, known: list[Processed[_Value]] | None) -> _LineCount:
        span = task.span
        if span is None or span.lines is not None or span.end >= task.sources[0].size:
            return _LineCount(0)  # no later task needs it
        if known is not None:
            return _LineCount(sum(result.tallies[0].extent for result in known))
        count = _LineCount()
        self.executor.submit(count, partial(count_lines, task, self.settings), needs_model=False)
        return count

    def _lines_before(self, task: Task) -> int | None:
        """None if a part of the file before the task was not read."""
        path, end, lines = self._reached
        span, source = task.span, task.sources[0]
        if span is None or span.lines is not None or (path, end) != (source.path, span.start):
            return task.lines_before
        if task.lines_before not in (None, lines):  # counting and parsing saw different bytes
            raise changed_meanwhile(source.label)
        return lines

    def _steps(self, planned: _Planned[_Value], limited: bool) -> Iterator[_Step[_Value]]:
        for task, known in planned:
            if known is not None:
                self.executor.on_progress(task.size)
                reads = [Read(task, task.sources, 0, result) for result in known]
                yield _Step(task, reads=reads)
            # Under a limit no worker gets a whole stream, most of which may not be needed.
            elif task.fault or self.deals_out(task) or (limited and not task.grouped):
                fed = self.executor.workers if self.executor.workers > 1 and not limited else 0
                for part in cut(task, self.settings, self.survives, fed):
                    if isinstance(part, Partition):
                        yield _Step(task, part, ends_task=False)
                    else:
                        yield _Step(task, reads=[part], ends_task=False)
                yield _Step(task, reads=[])
            else:
                yield _Step(task, task)

    def _in_order(
        self, steps: Iterator[_Step[_Value]], reader: TaskReader[_Value], limited: bool
    ) -> Iterator[_Step[_Value]]:
        """Keep the workers busy, and yield each step once it and all before it are answered."""
        executor, more = self.executor, True
        queue: deque[_Step[_Value]] = deque()
        while more or queue:
            if self.other_work and self.other_work.submit_one():
                continue
            if limited:  # steps keep their data for a second try
                crowded = len(queue) > min(executor.workers, _MOST_HELD_FOR_A_LIMIT)
            else:
                crowded = len(queue) >= _PENDING_PER_WORKER * executor.workers
                crowded &= not self.runs_ahead
            # Such results may be awaited, and the next read may wait long for a pipe.
            crowded |= self.large_results and executor.has_news
            if queue and queue[0].reads is not None:
                yield queue.popleft()
            elif more and executor.has_room and not (crowded and queue):
                if step := next(steps, None):
                    queue.append(step)
                    if step.work:
                        executor.submit(step, partial(reader, step.work))
                        step.work = step.work if limited else None
                more = step is not None
            else:
                self._collect()

    def _up_to_limit(
        self, steps: Iterator[_Step[_Value]], reader: TaskReader[_Value]
    ) -> Iterator[_Step[_Value]]:
        """Redo the step that crosses the limit, now that the rows before it are counted."""
        remaining = reader.limit or 0
        for step in steps:
            reads = step.reads or []
            # A fault may lie past the limit.
            if step.work and (_rows(reads) >= remaining or any(read.fault for read in reads)):
                self._cancel()
                if remaining != reader.limit:
                    redo = partial(replace(reader, limit=remaining), step.work)
                    (step.reads,) = self.executor.gather([redo])
                yield step
                if _rows(step.reads or []) < remaining:
                    raise changed_meanwhile(step.task.sources[0].label)
                return
            remaining -= _rows(reads)
            yield step

    def _results(
        self, steps: Iterator[_Step[_Value]], cache: TaskCache[_Value] | None
    ) -> Generator[Read[_Value], None, None]:
        """Give each result and each error its place in its file."""
        starts_task, lines = True, None
        results: list[Processed[_Value]] = []
        try:
            for step in steps:
                task = step.task
                if starts_task:
                    lines, results = self._lines_before(task), []
                for unplaced in step.reads or ():
                    read = replace(unplaced, task=task, lines_before=0 if task.grouped else lines)
                    if read.sources[0].path in self.unreadable:  # its lines cannot be numbered
                        lines = None
                        continue
                    if read.processed:
                        yield read
                        if cache:
                            results.append(read.processed)
                    if read.fault:
                        self._fail(read, read.fault)
                    lines = read.lines_after
                if starts_task := step.ends_task:
                    if task.span and lines is not None:
                        self._reached = (task.sources[0].path, task.span.end, lines)
                    if cache:
                        cache.record(task, results)
        except BaseException:
            self._cancel()
            raise

    def _collect(self) -> None:
        tag, result = self.executor.collect()
        if isinstance(tag, _Step):
            tag.reads = result
        elif isinstance(tag, _LineCount):
            tag.result = result
        else:
            assert self.other_work is not None
            self.other_work.built(tag, result)

    def _cancel(self) -> None:
        self.executor.cancel()
        if self.other_work:
            self.other_work.note_cancelled()

    def _fail(self, read: Read[Any], fault: DataprepError) -> None:
        fault.place = fault.place and read.locate(fault.place)
        fault.other = fault.other and read.locate(fault.other)
        if not read.survivable:
            raise fault
        self.unreadable[read.sources[-1].path] = fault


def _rows(reads: list[Read[Any]]) -> int:
    return sum(read.processed.rows for read in reads if read.processed)
