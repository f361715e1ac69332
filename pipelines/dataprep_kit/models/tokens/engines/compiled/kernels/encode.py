"""Segments to ids.

Most of the time would go to waiting for memory, so words are taken a block at a time: the slots
of all are fetched at once, the ids that are in them are copied, the new words are merged side by
side, and then both are written in their order.
"""

from dataprep_kit.models.tokens.engines.compiled.constants import (
    CHARACTER_BPE,
    FOR_THE_REFERENCE,
    LONGEST_WORD,
    MISS,
    TEXT,
    UNIGRAM,
    WHOLE_WORD_BITS,
    WINDOW,
    WORD,
    WORDS_AT_ONCE,
)
from dataprep_kit.models.tokens.engines.compiled.kernels.cache import (
    copy_many,
    expect_overflow,
    find,
    hash_of,
    key_of,
    length_of,
    pair_of,
    recall,
    recall_short,
    remember,
)
from dataprep_kit.models.tokens.engines.compiled.kernels.compiling import (
    Bytes,
    Floats,
    Int32s,
    Int64s,
    compiled,
    inlined,
)
from dataprep_kit.models.tokens.engines.compiled.kernels.instructions import (
    load_eight,
    lowest_bit,
    prefetch,
    store_eight,
)
from dataprep_kit.models.tokens.engines.compiled.kernels.lanes import (
    IDS,
    ids_of_lane,
    merge_side_by_side,
    open_lane,
)
from dataprep_kit.models.tokens.engines.compiled.kernels.merges import (
    first_symbols,
    merge,
)
from dataprep_kit.models.tokens.engines.compiled.kernels.tables import id_of
from dataprep_kit.models.tokens.engines.compiled.kernels.viterbi import best_pieces
from dataprep_kit.models.tokens.engines.compiled.kernels.windows import word_ends
from dataprep_kit.models.tokens.engines.compiled.kernels.words import next_word

# The items of a word in `words`. The start of a segment is listed as one too, with no key.
_PAIR, _LOW, _HIGH, _START = range(WORD)
_NO_KEY = -1
# Those of a word in `misses`: its place in `words`, the hits before it, and its lane or -1.
_WORD, _HITS, _LANE = range(MISS)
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
    misses: Int64s,
    hits: Int32s,
    lanes: Int32s,
    unfinished: Int64s,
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
        while found < WORD * (WORDS_AT_ONCE - WINDOW) and (at < end or reading + 1 < count):
            if at >= end:
                reading += 1
                end = offsets[reading + 1]
                at = offsets[reading] if kinds[reading] == TEXT else end
                words[found + _PAIR], words[found + _HIGH] = 0, _NO_KEY
                found += WORD
                continue
            ends, window = word_ends(splitter, data, at, end, splitter_table), at
            if not ends:
                start, at = next_word(splitter, data, at, end, splitter_table)
                if at < 0:
                    kinds[reading], at = FOR_THE_REFERENCE, end
                elif start >= 0:
                    found = _list_word(data, start, at, slots, slot_count, words, found)
            while ends:
                start, at, ends = at, window + lowest_bit(ends), ends & ends - 1
                found = _list_word(data, start, at, slots, slot_count, words, found)

        missed = _recall_all(words, found, slots, hits, misses)

        taken, free = 0, 0
        for miss in range(0, missed, MISS):
            word, misses[miss + _LANE] = misses[miss + _WORD], -1
            low, high, start = words[word + _LOW], words[word + _HIGH], words[word + _START]
            slot, stop = find(slots, words[word + _PAIR], low, high), start + length_of(high)
            if slot >= 0:
                expect_overflow(slots, slot, overflow)
            elif model != UNIGRAM and high != _NO_KEY and stop - start <= LONGEST_WORD:
                lanes[free + IDS + 1], made = -1, 1
                if _is_marked(whole_words, low, high):
                    lanes[free + IDS + 1] = id_of(trie, node_ids, data, start, stop)
                if lanes[free + IDS + 1] < 0:
                    made = first_symbols(
                        data, start, stop, by_character, symbols, lanes, free + IDS + 1
                    )
                if made > 0:
                    misses[miss + _LANE], unfinished[taken], taken = free, free, taken + 1
                    free = open_lane(lanes, free, made, ranks)
        merge_side_by_side(lanes, unfinished, taken, ranks, merged)

        copied = 0
        for miss in range(0, missed + 1, MISS):
            copy_many(hits, copied, misses[miss + _HITS] - copied, out, size)
            size, copied = size + misses[miss + _HITS] - copied, misses[miss + _HITS]
            if miss == missed:
                break
            word = misses[miss + _WORD]
            low, high, start = words[word + _LOW], words[word + _HIGH], words[word + _START]
            if high == _NO_KEY:
                writing += 1
                out_offsets[writing], out[size] = size, kinds[writing]
                size += kinds[writing] >= 0
                continue
            slot, stop = find(slots, words[word + _PAIR], low, high), start + length_of(high)
            made = recall(slots, slot, overflow, data, start, stop, out, size) if slot >= 0 else 0
            if made:
                size += made
                continue
            if misses[miss + _LANE] >= 0:
                made = ids_of_lane(lanes, misses[miss + _LANE], out, size)
            elif model == UNIGRAM:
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


@inlined
def _list_word(
    data: Bytes, start: int, end: int, slots: Int64s, slot_count: int, words: Int64s, found: int
) -> int:
    low, high = key_of(data, start, end)
    pair = pair_of(low, high, slot_count)
    prefetch(slots, pair)
    words[found + _PAIR], words[found + _START] = pair, start
    words[found + _LOW], words[found + _HIGH] = low, high
    return found + WORD


@compiled
def _recall_all(words: Int64s, found: int, slots: Int64s, hits: Int32s, misses: Int64s) -> int:
    """Put the ids that are in slots into `hits`, and list the other words in `misses`.

    Returns the end of that list, where one more item has the number of all hits.
    """
    size, missed = 0, 0
    for word in range(0, found, WORD):
        low, high = words[word + _LOW], words[word + _HIGH]
        made = recall_short(slots, words[word + _PAIR], low, high, hits, size)
        misses[missed + _WORD], misses[missed + _HITS] = word, size
        size, missed = size + made, missed + MISS * (made == 0)
    misses[missed + _HITS] = size
    return missed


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
