"""Unigram on one word."""

from dataprep_kit.models.tokens.engines.compiled.constants import LIMIT
from dataprep_kit.models.tokens.engines.compiled.kernels.compiling import (
    Bytes,
    Floats,
    Int32s,
    Int64s,
    compiled,
    inlined,
)
from dataprep_kit.models.tokens.engines.compiled.kernels.tables import id_of, look_up
from dataprep_kit.models.tokens.engines.compiled.kernels.utf8 import decode


@compiled
def best_pieces(
    word: Bytes,
    length: int,
    trie: Int64s,
    node_ids: Int32s,
    scores: Floats,
    unknown: int,
    best: Floats,
    work: Int64s,
    out: Int32s,
    first: int,
) -> int:
    """Write the pieces whose scores add up highest. Returns how many, or -1 to give up.

    Scores are added in the reference's order and a tie keeps the earlier path, so even rounding
    agrees. `scores` has that of an unknown character first. With `unknown` at -1, one ends the try.
    """
    for at in range(length + 1):
        work[2 * at] = -1
    best[0], start = 0.0, 0
    while start < length:
        after, node, has_piece = decode(word, start)[1], 0, False
        for at in range(start, length):
            node = look_up(trie, node, word[at])
            if node == LIMIT:
                break
            piece = node_ids[node]
            if piece >= 0:
                _offer(best, work, start, at + 1, piece, scores[piece + 1])
                has_piece |= at + 1 == after
        if not has_piece:
            _offer(best, work, start, after, unknown, scores[0])
        start = after

    count, end = 0, length
    while end > 0:
        start, piece = work[2 * end], work[2 * end + 1]
        if piece < 0:
            return -1
        if piece == unknown:  # a run of them is looked up as one
            while start > 0 and work[2 * start + 1] == unknown:
                start = work[2 * start]
            whole = id_of(trie, node_ids, word, start, end)
            piece = whole if whole >= 0 else unknown
        out[first + count] = piece
        count, end = count + 1, start
    for at in range(count >> 1):
        left, right = first + at, first + count - 1 - at
        out[left], out[right] = out[right], out[left]
    return count


@inlined
def _offer(best: Floats, work: Int64s, start: int, end: int, piece: int, score: float) -> None:
    """`work` has, for each end, where the best path's last piece starts and which it is."""
    total = score + best[start]
    if work[2 * end] < 0 or total > best[end]:
        best[end], work[2 * end], work[2 * end + 1] = total, start, piece
