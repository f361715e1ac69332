"""Arrow's strings as the kernels read them, and the tables that they build from them."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, DTypeLike, NDArray

from dataprep_kit.models.tokens.engines.compiled.constants import BUCKET, LIMIT, PADDING
from dataprep_kit.models.tokens.engines.compiled.machine_code import call

Array = NDArray[Any]
CODE_POINTS = 0x110000
_HUGE_PAGE = 1 << 21


def buffers(strings: pa.Array) -> dict[str, Any]:
    """The arguments for an array of large strings or bytes, which has no nulls."""
    _, offsets, data = strings.buffers()
    return {
        "data": np.frombuffer(data or b"", np.uint8),
        "offsets": np.frombuffer(offsets, np.int64, len(strings) + 1, 8 * strings.offset),
        "count": len(strings),
    }


def padded_buffers(strings: pa.Array) -> dict[str, Any]:
    """A copy, for the kernels that read past the end of a string."""
    given = buffers(strings)
    start, end = given["offsets"][[0, -1]]
    data = np.concatenate([given["data"][start:end], np.zeros(PADDING, np.uint8)])
    return given | {"data": data, "offsets": given["offsets"] - start}


def from_buffers(data: Array, offsets: Array) -> pa.Array:
    held = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, held)


def zeros(count: int, dtype: DTypeLike) -> Array:
    """For a table that is read at random, which is faster from huge pages.

    NumPy asks for them from 4 MB on, and gets them only between their boundaries.
    """
    size = count * np.dtype(dtype).itemsize
    if size < _HUGE_PAGE // 16:
        return np.zeros(count, dtype)
    memory = np.zeros(size + 2 * _HUGE_PAGE, np.uint8)
    start = -memory.ctypes.data % _HUGE_PAGE
    return memory[start : start + size].view(dtype)


def empty_table(entries: int) -> Array:
    table = zeros(BUCKET + (size := 1 << max(entries, BUCKET).bit_length()), np.int64)
    table[0] = size - BUCKET
    return table


def trie_of(strings: pa.Array, ids: ArrayLike) -> dict[str, Array]:
    """How many nodes it takes is found by trying, from twice the number of strings on."""
    given, entries = buffers(strings) | {"ids": np.asarray(ids, np.int32)}, 2 * len(strings) + 2
    while True:
        table = empty_table(entries)
        room = min((len(table) - BUCKET) * 3 // 4, LIMIT)
        trie = {"trie": table, "node_ids": np.full(room, -1, np.int32)}
        if call("fill_trie", **trie, room=room, **given):
            return trie
        if room == LIMIT:
            raise ValueError("the vocabulary is too large")
        entries = len(table)
