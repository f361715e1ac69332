"""Segments to ids.

Most of the time would go to waiting for memory, so words are taken a block at a time: the slots
of all are fetched at once, and the new ones among them are merged side by side.
"""

from dataprep_kit.models.tokens.engines.compiled.constants import (
    CHARACTER_BPE,
    FOR_THE_REFERENCE,
    LANE,
    LANES,
    TEXT,
    UNIGRAM,
    WHOLE_WORD_BITS,
    WORD,
    WORDS_AT_ONCE,
)
from dataprep_kit.models.tokens.engines.compiled.kernels.cache import (
    find,
    hash_of,
    key_of,
    pair_of,
    recall,
    remember,
)
from dataprep_kit.models.tokens.engines.compiled.kernels.compiling import (
    Bytes,
    Floats,
    Int32s,
    Int64s,
    inlined,
    load_eight,
    prefetch,
    store_eight,
)
from dataprep_kit.models.tokens.engines.compiled.kernels.merges import (
    first_symbols,
    merge,
    merge_side_by_side,
)
from dataprep_kit.models.tokens.engines.compiled.kernels.tables import id_of
from dataprep_kit.models.tokens.engines.compiled.kernels.viterbi import best_pieces
from dataprep_kit.models.tokens.engines.compiled.kernels.words import next_word

# The items of a word in `words`. The start of a segment is listed as one too, with no key.
_SLOT, _LOW, _HIGH, _START, _END = range(WORD)
_NO_KEY = -1
_MARKER = int.from_bytes("\u2581".encode(), "little")


def encode(
    data: Bytes,
    offsets: Int64s,
    kinds: Int32s,
    count: int,
    splitter: int,
    splitter_table: Bytes,
    model: int,
    trie: Int64s,
    node_ids: Int32s,
    whole_words: Bytes,
    symbols: Int32s,
    ranks: Int64s,
    merged: Int32s,
    scores: Floats,
    unknown: int,
    slots: Int64s,
    slot_count: int,
    overflow: Int32s,
    words: Int64s,
    lanes: Int32s,
    lane_words: Int64s,
    marked: Bytes,
    best: Floats,
    work: Int64s,
    out: Int32s,
    out_offsets: Int64s,
) -> int:
    """Write every segment's ids. One that cannot be encoded becomes FOR_THE_REFERENCE."""
    by_character = model == CHARACTER_BPE
    size, writing = 0, -1
    reading, at, end = -1, 0, 0
    while at < end or reading + 1 < count:
        found = 0
        while found < WORD * WORDS_AT_ONCE and (at < end or reading + 1 < count):
            if at >= end:
                reading += 1
                end = offsets[reading + 1]
                at = offsets[reading] if kinds[reading] == TEXT else end
                words[found + _SLOT], words[found + _HIGH] = 0, _NO_KEY
                found += WORD
                continue
            start, at = next_word(splitter, data, at, end, splitter_table)
            if at < 0:
                kinds[reading], at = FOR_THE_REFERENCE, end
            elif start >= 0:
                low, high = key_of(data, start, at)
                pair = pair_of(low, high, slot_count)
                prefetch(slots, pair)
                words[found + _SLOT], words[found + _LOW], words[found + _HIGH] = pair, low, high
                words[found + _START], words[found + _END] = start, at
                found += WORD

        # This only fills the cache. A word that it leaves out is encoded by itself below.
        taken = 0
        for word in range(0, found if model != UNIGRAM else 0, WORD):
            low, high = words[word + _LOW], words[word + _HIGH]
            if find(slots, words[word + _SLOT], low, high) >= 0 or high == _NO_KEY:
                continue
            start, stop = words[word + _START], words[word + _END]
            is_wanted = (
                taken < LANES and stop - start < LANE and not _is_marked(whole_words, low, high)
            )
            for lane in range(taken):
                is_wanted &= words[lane_words[lane] + _LOW] != low
            if is_wanted:
                first = taken * LANE
                lanes[first] = first_symbols(
                    data, start, stop, by_character, symbols, lanes, first + 1
                )
                lane_words[taken] = word
                taken += lanes[first] > 0
        merge_side_by_side(lanes, taken, ranks, merged, work)
        for lane in range(taken):
            word, first = lane_words[lane], lane * LANE
            start, stop = words[word + _START], words[word + _END]
            remember(slots, slot_count, overflow, data, start, stop, lanes, first + 1, lanes[first])

        for word in range(0, found, WORD):
            low, high = words[word + _LOW], words[word + _HIGH]
            start, stop = words[word + _START], words[word + _END]
            slot = find(slots, words[word + _SLOT], low, high)
            made = recall(slots, slot, overflow, data, start, stop, out, size) if slot >= 0 else 0
            if made:
                size += made
                continue
            if high == _NO_KEY:
                writing += 1
                out_offsets[writing], out[size] = size, kinds[writing]
                size += kinds[writing] >= 0
                continue
            if model == UNIGRAM:
                length = _with_marker(data, start, stop, marked)
                made = best_pieces(
                    marked, length, trie, node_ids, scores, unknown, best, work, out, size
                )
            else:
                out[size], made = -1, 1
                if _is_marked(whole_words, low, high):
                    out[size] = id_of(trie, node_ids, data, start, stop)
                if out[size] < 0:
                    made = first_symbols(data, start, stop, by_character, symbols, out, size)
                    made = merge(out, size, made, ranks, merged, work)
            if made < 0:
                kinds[writing] = FOR_THE_REFERENCE
                continue
            remember(slots, slot_count, overflow, data, start, stop, out, size, made)
            size += made
    out_offsets[count] = size
    return size


def mark_whole_words(whole_words: Bytes, data: Bytes, offsets: Int64s, count: int) -> int:
    """Set a bit for each token, so that most other words are spared a walk through the trie.

    The first byte says whether any is set.
    """
    whole_words[0] = 1
    for number in range(count):
        low, high = key_of(data, offsets[number], offsets[number + 1])
        bit = hash_of(low, high) & WHOLE_WORD_BITS - 1
        whole_words[1 + (bit >> 3)] |= 1 << (bit & 7)
    return count


@inlined
def _is_marked(whole_words: Bytes, low: int, high: int) -> bool:
    bit = hash_of(low, high) & WHOLE_WORD_BITS - 1
    return bool(whole_words[0]) and bool(whole_words[1 + (bit >> 3)] >> (bit & 7) & 1)


@inlined
def _with_marker(data: Bytes, start: int, end: int, marked: Bytes) -> int:
    store_eight(marked, 0, _MARKER)
    for at in range(start, end, 8):
        store_eight(marked, 3 + at - start, load_eight(data, at))
    return 3 + end - start
