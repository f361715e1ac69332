"""The index for the usual sample, which asks the output's trace where to look.

The trace gives lengths, which spares tokenizing every document. It is never believed about which
records are documents: all the input is parsed.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import takewhile
from typing import TYPE_CHECKING

from dataprep_kit.core.lazy import np
from dataprep_kit.executors.base import Executor
from dataprep_kit.formats.reading.sources import Source
from dataprep_kit.pipeline.job import Job
from dataprep_kit.validation.deep.disk import chunks, zeros
from dataprep_kit.validation.deep.documents import UNCOUNTED
from dataprep_kit.validation.deep.index import (
    DocumentIndex,
    index_selected,
)
from dataprep_kit.validation.deep.lengths import first_misplaced, take_lengths
from dataprep_kit.validation.deep.row_order import RowOrder
from dataprep_kit.validation.deep.selection import DocumentsDiffer
from dataprep_kit.validation.tracing.stored import StoredTrace

if TYPE_CHECKING:
    from dataprep_kit.validation.deep.rebuild import Rebuilt

_MOST_LEFT_OVER = 10_000  # documents; past this, a fast engine should count them all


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
        self._trace = trace

    def count_tokens(self) -> None:
        """Lengths that the trace lacks are derived."""
        if len(self._results) > 1 or not len(self._results[0].documents):
            raise DocumentsDiffer("its documents are not records of the input")
        result = self._results[0]
        take_lengths(self._trace, result.documents, result.starts)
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
