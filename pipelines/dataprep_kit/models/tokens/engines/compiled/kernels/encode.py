"""Segments to ids, through a cache of words.

A slot of the cache has four numbers. The first two are the key: a word of up to 15 bytes and its
length, or a longer word's hash and length. The top byte of the third counts the ids. Up to four
ids of a short word are in the slot itself. Otherwise the fourth number says where they are in
`overflow`, with the word after them.

A word may be in either of two neighbouring slots. A new one pushes the older of the two out.
"""

from dataprep_kit.models.tokens.engines.compiled.constants import (
    CHARACTER_BPE,
    FOR_THE_REFERENCE,
    TEXT,
    UNIGRAM,
    WHOLE_WORD_BITS,
    WORDS_AT_ONCE,
)
from dataprep_kit.models.tokens.engines.compiled.kernels.compiling import (
    Bytes,
    Floats,
    Int32s,
    Int64s,
    compiled,
    inlined,
    load_eight,
    mix,
    prefetch,
    store_eight,
)
from dataprep_kit.models.tokens.engines.compiled.kernels.merges import first_symbols, merge
from dataprep_kit.models.tokens.engines.compiled.kernels.tables import id_of
from dataprep_kit.models.tokens.engines.compiled.kernels.viterbi import best_pieces
from dataprep_kit.models.tokens.engines.compiled.kernels.words import next_word

_SHORT, _LONGEST_CACHED = 15, 120
_IN_A_SLOT = 4
_BELOW_TOP_BYTE = (1 << 56) - 1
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
    overflow_size: int,
    words: Int64s,
    marked: Bytes,
    best: Floats,
    work: Int64s,
    out: Int32s,
    out_offsets: Int64s,
) -> int:
    """Write every segment's ids. One that cannot be encoded becomes FOR_THE_REFERENCE."""
    size = 0
    for segment in range(count):
        out_offsets[segment] = size
        at, end = offsets[segment], offsets[segment + 1]
        if kinds[segment] >= 0:
            out[size] = kinds[segment]
            size += 1
        while at < end and kinds[segment] == TEXT:
            # Words are found ahead of their use, so that their slots arrive from memory meanwhile.
            found = 0
            while at < end and found < 5 * WORDS_AT_ONCE:
                start, at = next_word(splitter, data, at, end, splitter_table)
                if at < 0:
                    kinds[segment] = FOR_THE_REFERENCE
                if at < 0 or start < 0:
                    break
                low, high = _key(data, start, at)
                slot = (_hash(low, high) & slot_count - 2) << 2
                prefetch(slots, slot)
                words[found], words[found + 1], words[found + 2] = slot, low, high
                words[found + 3], words[found + 4] = start, at
                found += 5

            for word in range(0, found, 5):
                pair, low, high = words[word], words[word + 1], words[word + 2]
                slot = pair + 4 * ((slots[pair] != low) | (slots[pair + 1] != high))
                has_key = (slots[slot] == low) & (slots[slot + 1] == high)
                if has_key & (slots[slot + 3] >= 0):
                    store_eight(out, size, slots[slot + 2] & _BELOW_TOP_BYTE)
                    store_eight(out, size + 2, slots[slot + 3])
                    size += slots[slot + 2] >> 56
                    continue
                start, stop = words[word + 3], words[word + 4]
                made = (
                    _recall(slots, slot, overflow, data, start, stop, out, size) if has_key else 0
                )
                if made:
                    size += made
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
                        by_character = model == CHARACTER_BPE
                        made = first_symbols(data, start, stop, by_character, symbols, out, size)
                        made = merge(out, size, made, ranks, merged, work)
                if made < 0:
                    kinds[segment] = FOR_THE_REFERENCE
                    break
                if stop - start <= _LONGEST_CACHED:
                    if overflow[0] + 2 * _LONGEST_CACHED > overflow_size:
                        _forget_overflow(slots, slot_count, overflow)
                    for part in range(pair, pair + 4):
                        slots[part + 4] = slots[part]
                    slots[pair], slots[pair + 1] = low, high
                    _remember(slots, pair, overflow, data, start, stop, out, size, made)
                size += made
    out_offsets[count] = size
    return size


def mark_whole_words(whole_words: Bytes, data: Bytes, offsets: Int64s, count: int) -> int:
    """Set a bit for each token, so that most other words are spared a walk through the trie."""
    for number in range(count):
        low, high = _key(data, offsets[number], offsets[number + 1])
        bit = _hash(low, high) & WHOLE_WORD_BITS - 1
        whole_words[bit >> 3] |= 1 << (bit & 7)
    return count


@inlined
def _is_marked(whole_words: Bytes, low: int, high: int) -> bool:
    bit = _hash(low, high) & WHOLE_WORD_BITS - 1
    return bool(whole_words[bit >> 3] >> (bit & 7) & 1)


@inlined
def _hash(low: int, high: int) -> int:
    return mix(low ^ mix(high))


@inlined
def _first_bytes(value: int, count: int) -> int:
    """`count` is from 0 to 8. It takes two shifts, since one by 64 is undefined."""
    return value & ~(-1 << 4 * count << 4 * count)


@inlined
def _key(data: Bytes, start: int, end: int) -> tuple[int, int]:
    """The second number is never 0, which is that of an empty slot."""
    length = end - start
    if length <= _SHORT:
        low = _first_bytes(load_eight(data, start), min(length, 8))
        high = _first_bytes(load_eight(data, start + 8), max(length - 8, 0))
        return low, high | length + 1 << 56
    digest = load_eight(data, end - 8)
    for at in range(start, end - 8, 8):
        digest = mix(digest) ^ load_eight(data, at)
    return digest, -length


@inlined
def _with_marker(data: Bytes, start: int, end: int, marked: Bytes) -> int:
    store_eight(marked, 0, _MARKER)
    for at in range(start, end, 8):
        store_eight(marked, 3 + at - start, load_eight(data, at))
    return 3 + end - start


@compiled
def _recall(
    slots: Int64s,
    slot: int,
    overflow: Int32s,
    data: Bytes,
    start: int,
    end: int,
    out: Int32s,
    first: int,
) -> int:
    """Copy the ids from `overflow`. Returns how many, or 0 if it has another word of this hash."""
    place, count = -slots[slot + 3], slots[slot + 2] >> 56
    if end - start > _SHORT:
        for at in range(0, end - start, 8):
            kept, given = (
                load_eight(overflow, place + count + (at >> 2)),
                load_eight(data, start + at),
            )
            if _first_bytes(kept ^ given, min(end - start - at, 8)) != 0:
                return 0
    for at in range(0, count, 2):
        store_eight(out, first + at, load_eight(overflow, place + at))
    return int(count)


@compiled
def _remember(
    slots: Int64s,
    slot: int,
    overflow: Int32s,
    data: Bytes,
    start: int,
    end: int,
    out: Int32s,
    first: int,
    count: int,
) -> None:
    if end - start <= _SHORT and count <= _IN_A_SLOT:
        slots[slot + 2] = _first_bytes(load_eight(out, first), 4 * min(count, 2)) | count << 56
        slots[slot + 3] = _first_bytes(load_eight(out, first + 2), 4 * max(count - 2, 0))
        return
    place = overflow[0] + 1  # its first item says how many of the others are in use
    slots[slot + 2], slots[slot + 3] = count << 56, -place
    for at in range(count):
        overflow[place + at] = out[first + at]
    place += count
    for at in range(start, end if end - start > _SHORT else start, 8):
        store_eight(overflow, place, load_eight(data, at))
        place += 2
    overflow[0] = place - 1


@compiled
def _forget_overflow(slots: Int64s, slot_count: int, overflow: Int32s) -> None:
    for slot in range(0, 4 * slot_count, 4):
        if slots[slot + 3] < 0:
            slots[slot + 1] = 0
    overflow[0] = 0
