"""The worker's half of the read loop: cut a task into partitions, and process each."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, Generic, TypeAlias, TypeVar

from dataprep_kit.core.errors import DataprepError, SourceLocation, TransientError
from dataprep_kit.core.read_settings import ReadSettings
from dataprep_kit.formats.reading.batches import Tally, merged_warnings
from dataprep_kit.formats.reading.sources import Source
from dataprep_kit.formats.reading.tasks import Partition, Task, partitions

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Processed(Generic[_Value]):
    """What a command's function returns for one partition."""

    value: _Value
    tallies: Sequence[Tally]  # its `PartitionReader`'s: one for each file
    rows: int = 0  # how many count towards the limit
    ends_task: bool = False  # the rest of the task is not wanted, and may not have been read
    # The error that ended reading in the last of the tallied files. For a loop that `survives`
    # it, any files of a group that have no tally are read again, one by one.
    unreadable: DataprepError | None = None


# A command's function. It gets a partition, and the most rows that may be wanted of it.
Process: TypeAlias = Callable[[Partition, int | None], Processed[_Value]]


@dataclass(frozen=True)
class Read(Generic[_Value]):
    """One partition's result, with its place in the input."""

    task: Task
    sources: Sequence[Source]
    size: int  # stored bytes, for progress
    processed: Processed[_Value] | None
    # In its file. None in a sample that skipped a part of that file.
    lines_before: int | None = None
    fault: DataprepError | None = None
    survivable: bool = False

    @property
    def value(self) -> _Value:
        assert self.processed is not None
        return self.processed.value

    @property
    def tallies(self) -> Sequence[Tally]:
        return self.processed.tallies if self.processed else ()

    @property
    def lines_after(self) -> int | None:
        """How many lines come before the next partition. None if this one was not read whole."""
        if self.lines_before is None or self.fault or not self.processed:
            return None
        return None if self.processed.ends_task else self.lines_before + self.tallies[0].extent

    def locate(self, place: SourceLocation) -> SourceLocation:
        """A place in this partition, counted from the start of its file."""
        start = self.task.span.start if self.task.span else 0
        return located(place, self.lines_before, start)


def located(place: SourceLocation, lines_before: int | None, start: int) -> SourceLocation:
    """`place` in a partition that follows `lines_before` lines, in a task from byte `start`."""
    if lines_before is not None or place.line is None:
        return place.shifted(lines_before or 0)
    return SourceLocation(f"{place.file}, after byte {start:,}")


@dataclass(frozen=True)
class TaskReader(Generic[_Value]):
    """The call that a worker runs. Errors come back as results, so that they keep their turn."""

    settings: ReadSettings
    process: Process[_Value]
    survives: tuple[type[Exception], ...]
    limit: int | None

    def __call__(self, work: Task | Partition) -> list[Read[_Value]]:
        limit = self.limit
        if isinstance(work, Partition):
            return list(self._processed(Task(work.sources, work.size), work, limit))
        reads: list[Read[_Value]] = []
        # Processing a partition counts its lines, so cutting need not.
        lines, uncounted = work.lines_before, replace(work, lines_before=None)
        for part in cut(uncounted, self.settings, self.survives):
            if isinstance(part, Partition):
                reads += self._processed(work, replace(part, lines_before=lines), limit)
            else:
                reads.append(part)
            if work.grouped:
                continue
            last = reads[-1]
            if last.fault or not last.processed or last.processed.ends_task:
                break
            lines = replace(last, lines_before=lines).lines_after
            limit = None if limit is None else limit - last.processed.rows
        return reads

    def _processed(
        self, task: Task, partition: Partition, limit: int | None
    ) -> Iterator[Read[_Value]]:
        sources = partition.sources
        try:
            result = self.process(partition, limit)
        except TransientError:
            raise
        except DataprepError as fault:
            fault.with_notes(_warnings(partition, fault.place, self.settings))
            yield Read(task, sources, partition.size, None, fault=fault.with_traceback(None))
            return
        if result.unreadable is None:
            yield Read(task, sources, partition.size, result)
            return
        if done := len(result.tallies):
            size = partition.size - sum(source.size for source in sources[done:])
            fault_here, survivable = result.unreadable.with_traceback(None), bool(self.survives)
            yield Read(task, sources[:done], size, result, None, fault_here, survivable)
        if done < len(sources):
            for one in partition.by_file()[done:]:
                yield from self._processed(task, one, limit)


def _warnings(
    partition: Partition, place: SourceLocation | None, settings: ReadSettings
) -> Sequence[str]:
    """What the reader says as it starts on the file that `place` is in."""
    for one in partition.by_file() if place else ():
        if place and f"{place.file}/".startswith(f"{one.sources[0].label}/"):
            with suppress(DataprepError):
                starts = (parsed.warnings for *_, parsed in islice(one.parse(settings), 2))
                return merged_warnings([], list(chain(*starts)))
    return ()


def cut(
    task: Task, settings: ReadSettings, survives: tuple[type[Exception], ...], workers: int = 0
) -> Iterator[Partition | Read[Any]]:
    """A task's partitions, and the error that ended a file's, if any."""
    try:
        yield from partitions(task, settings, workers)
    except TransientError:
        raise
    except Exception as error:
        survivable = isinstance(error, survives)
        if not survivable and not isinstance(error, DataprepError):
            raise
        if survivable and len(task.sources) > 1:
            for source in task.sources:
                yield from cut(
                    replace(task, sources=(source,), size=source.size), settings, survives
                )
        else:
            fault = _explained(error, task.sources[0])
            yield Read(task, task.sources, 0, None, None, fault, survivable)


def _explained(error: Exception, source: Source) -> DataprepError:
    if isinstance(error, DataprepError):
        return error.with_traceback(None)
    cause = getattr(error, "strerror", None) or str(error)
    return DataprepError(cause, "Check the path and its permissions.", SourceLocation(source.label))
