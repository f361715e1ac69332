"""The lengths of documents as the output's trace has them, which spares tokenizing them all.

They only say where to look. A sampled document is still derived whole, and its length compared.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from dataprep_kit.core.lazy import np
from dataprep_kit.validation.deep.disk import chunks, zeros
from dataprep_kit.validation.deep.documents import UNCOUNTED
from dataprep_kit.validation.deep.row_order import RowOrder, mixed
from dataprep_kit.validation.deep.selection import DocumentsDiffer
from dataprep_kit.validation.tracing.stored import StoredTrace

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from dataprep_kit.outputs.trace.records import Spans


def take_lengths(trace: StoredTrace, documents: NDArray[Any], starts: Sequence[int]) -> None:
    """Set the `tokens` of those that were written whole. The others are left `UNCOUNTED`.

    `starts` are the numbers of each partition's first document, and last their count.
    """
    tokens, boundaries = documents["tokens"], np.array(starts)
    tokens[:] = 0
    for partition, task in trace.every_task():
        for written in task.written:
            spans = written.spans.spans(partition)
            numbers = _numbers(spans, documents, boundaries)
            if (numbers < 0).any():
                raise DocumentsDiffer("the trace has a document that the source does not give")
            np.add.at(tokens, numbers, spans["tokens"])
    for partition, task in trace.every_task():
        for dropped in task.dropped:
            numbers = _numbers(dropped.spans.spans(partition), documents, boundaries)
            tokens[numbers[numbers >= 0]] = 0
    for part in chunks(len(tokens)):
        tokens[part][tokens[part] == 0] = UNCOUNTED


def first_misplaced(
    trace: StoredTrace, split: str, order: RowOrder, documents: NDArray[Any], starts: Sequence[int]
) -> int | None:
    """The first row to which the trace gives other documents, or parts of them, than `order`."""
    sums, done = zeros(len(order.rows), np.uint64), 0
    for part in chunks(len(order.segments)):
        segments = order.segments[part]
        partitions = np.searchsorted(starts, segments["document"], "right") - 1
        origins = documents["origin"][segments["document"]]
        digests = _digests(partitions, origins, segments["position"], segments["length"])
        np.add.at(sums, segments["row"], digests)
    for partition, task in trace.every_task():
        for written in (each for each in task.written if each.split == split):
            spans, per_row = written.row_spans(partition)
            counts = np.ones(len(spans), np.int64) if per_row is None else per_row
            firsts, before = np.cumsum(counts) - counts, np.cumsum(spans["tokens"], dtype=np.int64)
            before -= spans["tokens"]
            positions = before - before[np.repeat(firsts, counts)]
            digests = _digests(spans["partition"], spans["origin"], positions, spans["tokens"])
            expected, found = sums[done : done + len(counts)], np.zeros(len(counts), np.uint64)
            np.add.at(found, np.repeat(np.arange(len(counts)), counts), digests)
            if (wrong := expected != found[: len(expected)]).any():
                return done + int(wrong.argmax())
            if len(expected) < len(found):
                return len(sums)
            done += len(counts)
    return done if done < len(sums) else None


def _digests(*columns: NDArray[Any]) -> NDArray[np.uint64]:
    digests = np.ones(len(columns[0]), np.uint64)
    for column in columns:
        digests = mixed(digests + column.astype(np.uint64))
    return digests


def _numbers(spans: Spans, documents: NDArray[Any], starts: NDArray[Any]) -> NDArray[np.int64]:
    """Each span's document, or -1. All are searched for at once, each within its partition."""
    known = (spans["partition"] >= 0) & (spans["partition"] < len(starts) - 1)
    partitions = np.where(known, spans["partition"], 0)
    low, end = starts[partitions], np.where(known, starts[partitions + 1], 0)
    high, origins, last = end, documents["origin"], len(documents) - 1
    while (searching := low < high).any():
        middle = (low + high) // 2
        is_before = origins[middle.clip(max=last)] < spans["origin"]
        low = np.where(searching & is_before, middle + 1, low)
        high = np.where(searching & ~is_before, middle, high)
    return np.where((low < end) & (origins[low.clip(max=last)] == spans["origin"]), low, -1)
