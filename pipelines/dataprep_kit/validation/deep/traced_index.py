"""The index for the usual sample, which asks the output's trace where to look.

The trace spares tokenizing every document, and for plain JSON Lines also parsing every line. It
is never believed about what is *not* a document: a line that it lacks is always parsed.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import takewhile
from typing import TYPE_CHECKING

from dataprep_kit.core.lazy import np
from dataprep_kit.core.manifest import StageRecord
from dataprep_kit.executors.base import Executor
from dataprep_kit.formats.base import TOKEN_COLUMN
from dataprep_kit.formats.reading.batches import Tally
from dataprep_kit.formats.reading.sources import Source
from dataprep_kit.formats.reading.tasks import Partition
from dataprep_kit.pipeline.job import Job
from dataprep_kit.pipeline.read_task import Process, Processed
from dataprep_kit.validation.deep.disk import chunks, on_disk, zeros
from dataprep_kit.validation.deep.documents import DOCUMENT, UNCOUNTED
from dataprep_kit.validation.deep.index import (
    DocumentIndex,
    Found,
    PassResult,
    index_partition,
    index_selected,
)
from dataprep_kit.validation.deep.lengths import first_misplaced, take_lengths
from dataprep_kit.validation.deep.lines import line_sizes, only_lines
from dataprep_kit.validation.deep.row_order import RowOrder, numbered
from dataprep_kit.validation.deep.selection import DocumentsDiffer, Selector
from dataprep_kit.validation.tracing.stored import StoredTrace

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from dataprep_kit.validation.deep.rebuild import Rebuilt

_MOST_LEFT_OVER = 10_000  # documents; past this, a fast engine should count them all
# Whether these keep a record depends only on whether it has a text.
_KEEP_EVERY_TEXT = {"not_empty", "tokenize", "select", "pack", "shuffle"}


class TraceDisagrees(DocumentsDiffer):
    """The trace puts other documents in a row than the stages' definitions do."""

    def __init__(self, split: int, row: int) -> None:
        super().__init__(split, row)
        self.split, self.row = split, row


class TracedIndex(DocumentIndex):
    """Build it without lengths, and then call `count_tokens`."""

    picks_lines = True

    def __init__(
        self,
        rebuilt: Rebuilt,
        preview: Job,
        sources: Sequence[Source],
        executor: Executor,
        trace: StoredTrace,
    ) -> None:
        super().__init__(rebuilt, preview, sources, executor)
        self._trace, self._previews = trace, list(self._passes)

    def count_tokens(self) -> None:
        """Lengths that the trace lacks are derived."""
        if len(self._results) > 1 or not len(self._results[0].documents):
            raise DocumentsDiffer("its documents are not records of the input")
        documents = self._results[0].documents
        sizes = on_disk((documents["tokens"][part] for part in chunks(len(documents))), np.int32)
        take_lengths(self._trace, documents, self._results[0].starts)
        if _keeps_every_text(self._rebuilt.records):
            self._parse_doubtful_lines(sizes)
        result = self._results[0]
        documents, unknown = result.documents, zeros(len(result.documents), bool)
        before_packing = list(takewhile(lambda s: s.name != "pack", self._global_stages_after(0)))
        for split in range(len(self._preview.splits) or 1):
            order = self._split_rows(split, before_packing).order
            last = order[:0]
            for part in chunks(len(order)):
                unknown[order[part]] = lacking = documents["tokens"][order[part]] == UNCOUNTED
                last = np.append(last, order[part][~lacking])[-1:]
            unknown[last], documents["tokens"][last] = True, UNCOUNTED  # its end may be left over
        if np.count_nonzero(unknown) > _MOST_LEFT_OVER:
            raise DocumentsDiffer("the trace lacks many documents")
        selectors = self._selectors(self._passes, partial(result.among, unknown))
        for _, found in self._executor.ordered(partial(index_selected, *s) for s in selectors):
            for counted in (batch for each in found.values() for batch in each.documents):
                documents["tokens"][counted["origin"]] = counted["tokens"]

    def row_order(self, split: int) -> RowOrder:
        """A doubled document looks like a long one to `take_lengths`, so every row is compared."""
        order, result = super().row_order(split), self._results[0]
        name = self._preview.splits[split] if self._preview.splits else ""
        row = first_misplaced(self._trace, name, order, result.documents, result.starts)
        if row is not None:
            raise TraceDisagrees(split, row)
        return order

    def _indexer(self) -> Process[Found]:
        if _keeps_every_text(self._rebuilt.records):
            return partial(_index_lines, self._preview)
        return super()._indexer()

    def _parse_doubtful_lines(self, sizes: NDArray[np.int32]) -> None:
        """Keep a line unparsed only if the trace gives it a text that could fit in it."""
        result, tokens = self._results[0], self._preview.tokens
        marks = len(tokens.prefix + tokens.suffix) if tokens else 0
        doubtful = zeros(len(sizes), bool)
        for part in chunks(len(sizes)):
            text = result.documents["tokens"][part] - marks
            doubtful[part] = (sizes[part] != UNCOUNTED) & ((text < 1) | (text > sizes[part]))
        selectors = self._selectors(self._previews, partial(result.among, doubtful))
        calls = (partial(_documents_among, self._preview, selector) for selector, _ in selectors)
        for numbers in self._executor.ordered(calls):
            doubtful[numbers] = False
        if not doubtful.any():
            return

        def remaining() -> Iterator[Found]:
            for first, end in zip(result.starts, result.starts[1:]):
                yield Found([result.documents[first:end][~doubtful[first:end]]])

        self._results[0] = rest = PassResult(remaining())
        rest.schema, self._order = result.schema, numbered(len(rest.documents))


def _keeps_every_text(records: Sequence[StageRecord]) -> bool:
    """Whether each record with a text becomes one document, of which only the ids are stored.

    The types of any other columns would depend on every record.
    """
    if any(record.code or record.name not in _KEEP_EVERY_TEXT for record in records):
        return False
    by_name = {record.name: record.parameters for record in records}
    texts = {record.parameters["column"] for record in records if "column" in record.parameters}
    selected = by_name.get("select", {})
    only_ids = selected.get("columns") == [TOKEN_COLUMN] and not selected.get("rename")
    return only_ids and "tokenize" in by_name and len(texts) == 1 and len(by_name) == len(records)


def _index_lines(job: Job, partition: Partition, limit: int | None) -> Processed[Found]:
    """Take every line for a document. Until they are counted, its `tokens` are its bytes."""
    if (sizes := line_sizes(partition)) is not None:
        longest = only_lines(partition, np.array([sizes.argmax() + 1]))
        one = index_partition(job, longest, limit)
        if one.rows:  # it gives the schema
            documents = np.zeros(len(sizes), DOCUMENT)
            documents["origin"], documents["tokens"] = np.arange(1, len(sizes) + 1), sizes
            tally = Tally(partition.digests[0], extent=len(sizes))
            return Processed(Found([documents], one.value.schemas), [tally], len(sizes))
    return index_partition(job, partition, limit)


def _documents_among(job: Job, selector: Selector) -> NDArray[np.int64]:
    """The numbers of the selected lines that the stages keep."""
    numbers = [np.zeros(0, np.int64)]
    for _, partition, part in selector.partitions():
        (lines,) = part.selections
        for kept in index_partition(job, partition, None).value.documents:
            numbers.append(lines.numbers[np.isin(lines.origins, kept["origin"])])
    return np.concatenate(numbers)
