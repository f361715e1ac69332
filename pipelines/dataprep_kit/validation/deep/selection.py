"""Running the row stages on selected rows of the input. Workers do this.

Global stages cut the list into *passes*. No global stage runs here: a `Selection` says which of
one pass's rows go on to the next, so a stage sees only the rows that it saw in the run. In the
first pass a row's origin is its file and line. In each later one, it is the number of the
document that it was made from.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from dataprep_kit.core.errors import DataprepError, SourceLocation
from dataprep_kit.core.lazy import np, pa
from dataprep_kit.core.read_settings import ReadSettings
from dataprep_kit.core.tables.rows import DropCounts, Rows
from dataprep_kit.executors.worker import StartOver
from dataprep_kit.formats.reading.batches import Batch, PartitionReader
from dataprep_kit.formats.reading.tasks import Partition, Task, partitions
from dataprep_kit.formats.reading.to_arrow import in_parts, typed_rows
from dataprep_kit.pipeline.job import RowStage, run_stages
from dataprep_kit.validation.deep.documents import UNCOUNTED, described, widened
from dataprep_kit.validation.deep.lines import only_lines

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Numbers = NDArray[np.int64]


class DocumentsDiffer(StartOver):
    """The stages gave other documents, or other lengths, than when they were indexed."""


@dataclass(frozen=True)
class Selection:
    """Some documents of one pass and one partition, with all others that share their origins."""

    origins: Numbers  # sorted
    numbers: Numbers
    tokens: Numbers
    wanted: NDArray[np.bool_]

    def made_from(self, origins: Numbers) -> slice:
        first, end = np.searchsorted(self.origins, [origins[0], origins[-1] + 1])
        return slice(first, end)


@dataclass(frozen=True)
class Pass:
    stages: Sequence[RowStage]
    schema: pa.Schema | None = None  # of its documents, once they are indexed
    # From its first model on: how many stages come before that, and the previews of the rest.
    model_at: int | None = None
    previews: Sequence[RowStage] = ()


@dataclass(frozen=True)
class Part:
    """What is wanted of one partition."""

    selections: Sequence[Selection]  # for each pass that has been indexed
    lines_before: int
    ends_at_limit: bool  # past the limit the input may be bad


@dataclass(frozen=True)
class Selector:
    reading: ReadSettings
    passes: Sequence[Pass]
    # A user's stage may look at its whole batch, so this many first stages get every row.
    whole_batches: int
    # Parse only the wanted lines. A column's type may then differ from what its batch gave it.
    picks_lines: bool
    work: Task | Partition
    parts: Mapping[int, Part]  # by the partition's number in `work`

    def rows(self) -> Iterator[tuple[int, Rows]]:
        """The wanted documents after the last pass, each batch with its partition's number.

        If that pass has a selection too, their origins are their own numbers.
        """
        work = self.work
        every = [work] if isinstance(work, Partition) else cut(work, self.reading)
        for number, partition in zip(range(max(self.parts) + 1), every):
            if part := self.parts.get(number):
                if self.picks_lines:
                    partition = only_lines(partition, part.selections[0].origins)
                partition = replace(partition, lines_before=part.lines_before)
                yield from ((number, rows) for rows in self._partition(partition, part))

    def _partition(self, partition: Partition, part: Part) -> Iterator[Rows]:
        reader, origins = PartitionReader(partition, self.reading), part.selections[0].origins
        done = 0

        def typed(batch: Batch) -> tuple[int, Rows]:
            return batch.origins[-1], typed_rows(batch, DropCounts(reader.files), self.reading)

        def wanted_batches() -> Iterator[tuple[int, Rows]]:
            """Each with the last origin that was read for it."""
            for batch in filter(len, reader):
                if batch.origins[-1] < origins[done]:
                    continue
                if part.ends_at_limit and batch.origins[-1] > origins[-1]:
                    batch, _ = batch.split(int(batch.origins.searchsorted(origins[-1], "right")))
                yield from in_parts(typed, batch)

        for last, rows in wanted_batches():
            if (end := int(np.searchsorted(origins, last, "right"))) == done:
                continue
            rows = self._run(self.passes[0].stages[: self.whole_batches], rows)
            rows = rows.where(np.isin(rows.origins, origins[done:end]))
            if not np.array_equal(np.unique(rows.origins), np.unique(origins[done:end])):
                break
            if len(rows := self._through_passes(rows, part.selections)):
                yield rows
            if (done := end) == len(origins):
                return
        raise DocumentsDiffer(partition.sources[0].label)

    def _through_passes(self, rows: Rows, selections: Sequence[Selection]) -> Rows:
        for number, each in enumerate(self.passes):
            if not len(rows):
                break
            if number:
                schema = self.passes[number - 1].schema
                rows = widened(
                    Rows(rows.table, rows.origins, DropCounts([SourceLocation()])), schema
                )
            start = 0 if number else self.whole_batches
            try:
                if number < len(selections):
                    rows = self._selected(each, start, rows, selections[number])
                else:
                    rows = self._run(each.stages, rows)
            except DataprepError as error:
                error.place = None if number else error.place  # it would be a document's number
                raise
        return rows

    def _selected(self, each: Pass, start: int, rows: Rows, selection: Selection) -> Rows:
        own = selection.made_from(rows.origins)
        origins, wanted = selection.origins[own], selection.wanted[own]
        numbers, tokens = selection.numbers[own], selection.tokens[own]
        if each.model_at is not None and each.model_at >= start and not wanted.all():
            # One line may make many chunks, and the model runs only on those that are wanted.
            rows, start = self._run(each.stages[start : each.model_at], rows), each.model_at
            made_from = self._run(
                each.previews, replace(rows, origins=np.arange(len(rows)))
            ).origins
            self._require(np.array_equal(rows.origins[made_from], origins))
            rows = rows.where(np.isin(np.arange(len(rows)), made_from[wanted]))
            left = np.isin(made_from, made_from[wanted])
            origins, numbers, tokens = origins[left], numbers[left], tokens[left]
            wanted = wanted[left]
        rows = self._run(each.stages[start:], rows)
        self._require(np.array_equal(rows.origins, origins))
        counted = tokens != UNCOUNTED
        self._require(np.array_equal(described(rows)["tokens"][counted], tokens[counted]))
        return replace(rows, origins=numbers).where(wanted)

    def _run(self, stages: Sequence[RowStage], rows: Rows) -> Rows:
        return run_stages(stages, rows, self.reading.location_columns)

    def _require(self, condition: bool) -> None:
        if not condition:
            raise DocumentsDiffer(self.work.sources[0].label)


@dataclass(frozen=True)
class SegmentReader:
    """The `DocumentReader` that derives its documents from the input."""

    selector: Selector
    segments: NDArray[Any]  # sorted by document

    @property
    def size(self) -> int:
        return self.selector.work.size

    def read(self) -> Iterator[tuple[pa.Table, NDArray[Any]]]:
        documents = np.ascontiguousarray(self.segments["document"])
        for _, rows in self.selector.rows():
            first, end = np.searchsorted(documents, [rows.origins[0], rows.origins[-1] + 1])
            segments = self.segments[first:end].copy()
            segments["document"] = np.searchsorted(rows.origins, documents[first:end])
            yield rows.table, segments


def cut(task: Task, reading: ReadSettings) -> Iterator[Partition]:
    """A task's partitions. No lines are counted, since the index has their numbers."""
    return partitions(replace(task, lines_before=None), reading)
