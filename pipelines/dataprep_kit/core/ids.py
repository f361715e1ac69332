"""Many documents' ids in one flat array. No step makes a Python list of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

from dataprep_kit.core.lazy import np, pa, pc

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray


def runs_of_about(size: int, lengths: ArrayLike) -> Iterator[slice]:
    """Consecutive runs of items whose lengths add up to about `size`."""
    totals = np.cumsum(lengths) // size
    boundaries = [0, *(np.flatnonzero(np.diff(totals)) + 1), len(totals)]
    return (slice(start, end) for start, end in pairwise(boundaries))


class Ids(NamedTuple):
    """Document i is `values[offsets[i]:offsets[i + 1]]`."""

    values: NDArray[Any]
    offsets: NDArray[np.int64]

    @classmethod
    def of_lengths(cls, values: NDArray[Any], lengths: ArrayLike) -> Ids:
        return cls(values, np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]))

    @classmethod
    def concatenate(cls, parts: Sequence[Ids]) -> Ids:
        if len(parts) == 1:
            return parts[0]
        values = np.concatenate([part.values for part in parts])
        return cls.of_lengths(values, np.concatenate([np.diff(part.offsets) for part in parts]))

    def document(self, index: int) -> NDArray[Any]:
        return self.values[self.offsets[index] : self.offsets[index + 1]]

    def take(self, indices: ArrayLike) -> Ids:
        taken = pa.LargeListArray.from_arrays(self.offsets, self.values).take(pa.array(indices))
        return Ids(taken.values.to_numpy(), taken.offsets.to_numpy())

    def cut(self, starts: ArrayLike, ends: ArrayLike) -> Ids:
        """Each document from one position up to another. Both must lie within it."""
        lengths, kept = np.diff(self.offsets), np.subtract(ends, starts)
        if np.array_equal(kept, lengths):
            return self
        runs = np.column_stack([np.broadcast_to(starts, len(kept)), kept, lengths - ends]).ravel()
        within = np.repeat(np.tile([False, True, False], len(kept)), runs)
        return Ids.of_lengths(self.values[within], kept)

    def joined(self, counts: ArrayLike) -> Ids:
        """Merge runs of neighbours: the first `counts[0]` become one document, and so on."""
        ends = np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
        return Ids(self.values, self.offsets[ends])

    def framed(self, prefix: Sequence[int], suffix: Sequence[int], dtype: str) -> Ids:
        """With `prefix` before and `suffix` after every document."""
        values = self.values.astype(dtype, copy=False)
        # As strings of bytes, Arrow joins them with one copy for each document.
        held = [None, pa.py_buffer(self.offsets * values.itemsize), pa.py_buffer(values)]
        texts = pa.Array.from_buffers(pa.large_binary(), len(self.offsets) - 1, held)
        before, after, between = (
            pa.scalar(np.array(ids, dtype).tobytes(), texts.type) for ids in (prefix, suffix, ())
        )
        data = pc.binary_join_element_wise(before, texts, after, between).buffers()[2]
        offsets = self.offsets + (len(prefix) + len(suffix)) * np.arange(len(self.offsets))
        return Ids(np.frombuffer(data or b"", dtype, offsets[-1]), offsets)
