"""BPE: merging the symbols of a word of any length."""

from dataprep_kit.models.tokens.engines.compiled.constants import LIMIT
from dataprep_kit.models.tokens.engines.compiled.kernels.compiling import (
    Bytes,
    Int32s,
    Int64s,
    compiled,
    inlined,
)
from dataprep_kit.models.tokens.engines.compiled.kernels.tables import look_up
from dataprep_kit.models.tokens.engines.compiled.kernels.utf8 import decode

_POSITION = (1 << 32) - 1


@compiled
def first_symbols(
    data: Bytes, start: int, end: int, by_character: bool, symbols: Int32s, out: Int32s, first: int
) -> int:
    """Write the ids that merging starts from. Returns how many, or -1 if a byte has none.

    `symbols` has an id for each byte, then for each byte that ends a word, then for each character.
    """
    count, at = 0, start
    while at < end:
        point, after = decode(data, at)
        if by_character and symbols[512 + point] >= 0:
            out[first + count] = symbols[512 + point]
            count, at = count + 1, after
        while at < after:
            out[first + count] = symbols[data[at] + (256 if at + 1 == end else 0)]
            if out[first + count] < 0:
                return -1
            count, at = count + 1, at + 1
    return count


@compiled
def merge(ids: Int32s, first: int, count: int, ranks: Int64s, merged: Int32s, work: Int64s) -> int:
    """Merge `count` ids in place: the lowest rank first, and among equals the leftmost.

    Returns how many remain. `work` needs five items for each id: it holds each one's next, then
    each one's previous, then a heap of pairs.
    """
    if count < 2:
        return count
    heap, size = 2 * count, 0
    for at in range(count):
        work[at], work[count + at] = at + 1, at - 1
        if at > 0:
            size = _push(
                work, heap, size, look_up(ranks, ids[first + at - 1], ids[first + at]), at - 1
            )
    while size > 0:
        rank, at = work[heap] >> 32, work[heap] & _POSITION
        size = _pop(work, heap, size)
        right = work[at]
        if ids[first + at] < 0 or right == count:
            continue
        if look_up(ranks, ids[first + at], ids[first + right]) != rank:  # one has grown since
            continue
        ids[first + at], ids[first + right] = merged[rank], -1
        left, right = work[count + at], work[right]
        work[at] = right
        if left >= 0:
            size = _push(work, heap, size, look_up(ranks, ids[first + left], merged[rank]), left)
        if right < count:
            work[count + right] = at
            size = _push(work, heap, size, look_up(ranks, merged[rank], ids[first + right]), at)
    kept, at = 0, 0
    while at < count:
        ids[first + kept] = ids[first + at]
        kept, at = kept + 1, work[at]
    return kept


@inlined
def _push(work: Int64s, heap: int, size: int, rank: int, position: int) -> int:
    if rank == LIMIT:
        return size
    entry, at = rank << 32 | position, size
    while at > 0 and work[heap + (at - 1 >> 1)] > entry:
        work[heap + at] = work[heap + (at - 1 >> 1)]
        at = at - 1 >> 1
    work[heap + at] = entry
    return size + 1


@inlined
def _pop(work: Int64s, heap: int, size: int) -> int:
    size -= 1
    entry, at = work[heap + size], 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += (child + 1 < size) & (work[heap + child + 1] < work[heap + child])
        if entry <= work[heap + child]:
            break
        work[heap + at] = work[heap + child]
        at = child
    work[heap + at] = entry
    return size
