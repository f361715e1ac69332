"""Finding which documents there are, where each comes from, and where each must lie.

The input is read once for each pass of row stages, with previews in place of costly stages.
Between passes, the definitions in `row_order` say which documents go on, and in what order.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from dataprep_kit.core.errors import SourceLocation
from dataprep_kit.core.lazy import np, pa
from dataprep_kit.core.manifest import StageRecord
from dataprep_kit.core.progress import Progress
from dataprep_kit.core.tables.rows import LINE_BITS, Rows
from dataprep_kit.core.tables.schema import serialize
from dataprep_kit.executors.base import Executor
from dataprep_kit.formats.reading.sources import Source
from dataprep_kit.formats.reading.tasks import Partition, Task
from dataprep_kit.pipeline.job import Job, RowStage
from dataprep_kit.pipeline.read_loop import ReadLoop
from dataprep_kit.pipeline.read_task import Processed
from dataprep_kit.pipeline.run_task import surviving_rows, table_reader
from dataprep_kit.validation.deep.disk import chunks, on_disk, zeros
from dataprep_kit.validation.deep.documents import (
    DOCUMENT,
    WantedSegments,
    common_schema,
    described,
)
from dataprep_kit.validation.deep.row_order import RowOrder, SplitRows, counting_up, numbered
from dataprep_kit.validation.deep.selection import (
    Part,
    Pass,
    SegmentReader,
    Selection,
    Selector,
    cut,
)

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from dataprep_kit.validation.deep.rebuild import Rebuilt

    Numbers = NDArray[np.int64]


class _IndexedPartition(NamedTuple):
    task: Task
    number: int  # within its task
    lines_before: int
    files: tuple[SourceLocation, ...]  # the task's


@dataclass
class _Found:
    """The documents of one partition, and their schemas."""

    documents: list[NDArray[Any]] = field(default_factory=list)
    schemas: dict[bytes, None] = field(default_factory=dict)

    def add(self, rows: Rows) -> None:
        self.documents.append(described(rows))
        self.schemas[serialize(rows.table.schema)] = None


class _PassResult:
    """The documents that one pass leaves, in the order of the input."""

    def __init__(self, by_partition: Iterator[_Found]) -> None:
        self.starts = [0]  # of each partition's documents, and last their number
        schemas: dict[bytes, None] = {}

        def parts() -> Iterator[NDArray[Any]]:
            for found in by_partition:
                self.starts.append(self.starts[-1] + sum(map(len, found.documents)))
                schemas.update(found.schemas)
                yield from found.documents

        self.documents = on_disk(parts(), DOCUMENT)
        self.schema = common_schema(schemas)

    def among(self, marked: NDArray[np.bool_], partition: int) -> Numbers:
        """The numbers of a partition's documents that are marked."""
        first, end = self.starts[partition : partition + 2]
        return first + np.flatnonzero(marked[first:end])


class DocumentIndex:
    """The `Documents` of a list whose global stages all have a definition in `row_order`."""

    picks_lines: ClassVar[bool] = False  # see `Selector.picks_lines`

    def __init__(
        self, rebuilt: Rebuilt, preview: Job, sources: Sequence[Source], executor: Executor
    ) -> None:
        self._rebuilt, self._preview, self._executor = rebuilt, preview, executor
        self._loop = ReadLoop(
            sources=sources,
            settings=preview.reading,
            executor=executor,
            large_results=executor.workers <= 1,  # with more, a long stream is dealt out
        )
        self._passes = [Pass(stages) for stages in _stages_by_pass(preview)]
        self._partitions: list[_IndexedPartition] = []
        self._results: list[_PassResult] = []
        self.size = sum(source.size for source in sources)
        self.schema = pa.schema([])

    def build(self, progress: Progress) -> None:
        progress.start("locate rows", self.size)
        self._add(_PassResult(self._first_pass(progress)))
        self._order = numbered(len(self._results[0].documents))
        while len(self._results) < len(self._passes):
            splits = range(len(self._preview.splits) or 1)
            orders = (self._split_rows(split).order for split in splits)
            order = on_disk((o[part] for o in orders for part in chunks(len(o))), np.int64)
            progress.start("locate rows", self.size)
            self._add(_PassResult(self._later_pass(order, progress)))
            self._order = on_disk(_made_from(order, self._results[-1].documents), np.int64)

    def use_exact_stages(self, job: Job, models: Sequence[int]) -> None:
        """From now on, derive documents with these. `models` are the previewed ones' numbers."""
        for number, stages in enumerate(_stages_by_pass(job)):
            previous = self._passes[number]
            at = next((at for at, stage in enumerate(stages) if stage.number in models), None)
            previews = () if at is None else previous.stages[at:]
            self._passes[number] = replace(previous, stages=stages, model_at=at, previews=previews)

    def row_order(self, split: int) -> RowOrder:
        return self._split_rows(split).row_order()

    def readers(self, wanted: WantedSegments) -> Iterator[SegmentReader]:
        starts, waiting = self._results[-1].starts, {}

        def documents_of(partition: int) -> Numbers:
            if len(segments := wanted(starts[partition], starts[partition + 1])):
                waiting[partition] = segments
            return segments["document"]

        for selector, partitions in self._selectors(self._passes, documents_of):
            segments = np.concatenate([waiting.pop(number) for number in partitions.values()])
            yield SegmentReader(selector, segments)

    def source_of(self, document: int) -> SourceLocation:
        partition = self._partitions[bisect_right(self._results[-1].starts, document) - 1]
        origin = document
        for result in reversed(self._results):
            origin = int(result.documents["origin"][origin])
        file, line = divmod(origin, 1 << LINE_BITS)
        return partition.files[file].at(line).shifted(partition.lines_before)

    def _add(self, result: _PassResult) -> None:
        number = len(self._results)
        self._passes[number] = replace(self._passes[number], schema=result.schema)
        self._results.append(result)
        self.schema = result.schema

    def _split_rows(self, split: int, stages: Sequence[StageRecord] | None = None) -> SplitRows:
        """One split of the latest pass's documents, after `stages` or all that follow that pass."""
        if stages is None:
            stages = self._global_stages_after(len(self._results) - 1)
        documents, order, tokens = self._results[-1].documents, self._order, self._preview.tokens
        if self._preview.splits:
            parts = (order[part] for part in chunks(len(order)))
            order = on_disk((part[documents["split"][part] == split] for part in parts), np.int64)
        rows = SplitRows(documents, order, self._executor, bool(tokens and tokens.chat))
        return rows.after(stages)

    def _global_stages_after(self, number: int) -> list[StageRecord]:
        """A pass ends with the number of the global stage that follows it, if one does."""
        records, stages = self._rebuilt.records, self._rebuilt.stages
        ends = [max(0, each.stages[-1].number) for each in self._passes] + [len(stages)]
        between = range(ends[number], ends[number + 1])
        return [records[at] for at in between if stages[at].is_global]

    def _first_pass(self, progress: Progress) -> Iterator[_Found]:
        job, known = self._preview, self._partitions
        with closing(self._loop.read(partial(_index_partition, job), job.limit)) as reads:
            for read in reads:
                progress.advance(read.size)
                number = known[-1].number + 1 if known and known[-1].task is read.task else 0
                files = tuple(t.location(s.label) for s, t in zip(read.sources, read.tallies))
                known.append(_IndexedPartition(read.task, number, read.lines_before or 0, files))
                yield read.value

    def _later_pass(self, remaining: Numbers, progress: Progress) -> Iterator[_Found]:
        before = self._results[-1]
        remains = zeros(len(before.documents), bool)
        for part in chunks(len(remaining)):
            remains[remaining[part]] = True

        documents_of = partial(before.among, remains)
        selectors = self._selectors(self._passes[: len(self._results) + 1], documents_of)
        done = 0
        for size, found in self._executor.ordered(partial(index_selected, *s) for s in selectors):
            progress.advance(size)
            for number, each in found.items():
                yield from (_Found() for _ in range(done, number))
                yield each
                done = number + 1
        yield from (_Found() for _ in range(done, len(self._partitions)))

    def _selectors(
        self, passes: Sequence[Pass], documents_of: Callable[[int], Numbers]
    ) -> Iterator[tuple[Selector, dict[int, int]]]:
        """The work that derives some of the latest pass's documents in each partition.

        With each piece comes the number that each of its partitions has in the whole input.
        """
        reading, first = self._preview.reading, passes[0].stages
        needing = self._rebuilt.may_see_batches
        whole = max((n + 1 for n, stage in enumerate(first) if stage.number in needing), default=0)
        selector = partial(Selector, reading, tuple(passes), whole, self.picks_lines and not whole)
        for task, own in groupby(enumerate(self._partitions), lambda pair: pair[1].task):
            wanted = ((n, each.number, documents_of(n)) for n, each in own)
            parts = ((n, at, self._part(n, found)) for n, at, found in wanted if len(found))
            if self._loop.deals_out(task):
                partitions = enumerate(cut(task, reading))
                for number, at, part in parts:
                    partition = next(each for count, each in partitions if count == at)
                    yield selector(partition, {0: part}), {0: number}
            elif listed := list(parts):
                numbers = {at: number for number, at, _ in listed}
                yield selector(task, {at: part for _, at, part in listed}), numbers

    def _part(self, partition: int, wanted: Numbers) -> Part:
        """Follows the wanted documents back through the passes, to the lines that they are from."""
        selections: list[Selection] = []
        for result in reversed(self._results):
            first, end = result.starts[partition : partition + 2]
            documents, is_wanted = result.documents[first:end], np.zeros(end - first, bool)
            is_wanted[wanted - first] = True
            wanted = documents["origin"][is_wanted]
            own = np.flatnonzero(np.isin(documents["origin"], wanted))
            origins, tokens = documents["origin"][own], documents["tokens"][own]
            selections.insert(0, Selection(origins, first + own, tokens, is_wanted[own]))
        is_last = self._preview.limit is not None and partition == len(self._partitions) - 1
        return Part(selections, self._partitions[partition].lines_before, is_last)


def _stages_by_pass(job: Job) -> list[tuple[RowStage, ...]]:
    return [segment.stages for segment in job.segments if segment.stages]


def _made_from(order: Numbers, documents: NDArray[Any]) -> Iterator[Numbers]:
    """For each document of the pass before, in this order, those that were made from it."""
    origins = on_disk((documents["origin"][part] for part in chunks(len(documents))), np.int64)
    for part in chunks(len(order)):
        first = np.searchsorted(origins, order[part])
        yield counting_up(first, np.searchsorted(origins, order[part], "right") - first)


def _index_partition(job: Job, partition: Partition, limit: int | None) -> Processed[_Found]:
    reader, found = table_reader(job, partition, limit), _Found()
    for rows in filter(len, surviving_rows(job, reader, limit)):
        found.add(rows)
    return Processed(found, reader.tallies, sum(map(len, found.documents)))


def index_selected(selector: Selector, numbers: dict[int, int]) -> tuple[int, dict[int, _Found]]:
    found: dict[int, _Found] = {}
    for at, rows in selector.rows():
        found.setdefault(numbers[at], _Found()).add(rows)
    return selector.work.size, found
