"""The ids of words that were seen before.

A slot has four numbers. The first two are the key: a word of up to 15 bytes and its length, or a
longer word's hash and length. The top byte of the third counts the ids. Up to four ids of a short
word are in the slot itself. Otherwise the fourth number is negative, and says where they are in
`overflow`, with the word after them. The first two items of `overflow` are how many of them are
in use, and how many there are.

A word may be in either slot of a pair. A new one pushes the older of the two out.
"""

from dataprep_kit.models.tokens.engines.compiled.constants import COPIED, LONGEST_WORD
from dataprep_kit.models.tokens.engines.compiled.kernels.compiling import (
    Bytes,
    Int32s,
    Int64s,
    compiled,
    inlined,
)
from dataprep_kit.models.tokens.engines.compiled.kernels.instructions import (
    copy_ids,
    load_eight,
    mix,
    prefetch,
    store_eight,
)

_SHORT = 15
_IN_A_SLOT = 4
_BELOW_TOP_BYTE = (1 << 56) - 1


@inlined
def _first_bytes(value: int, count: int) -> int:
    """`count` is from 0 to 8. It takes two shifts, since one by 64 is undefined."""
    return value & ~(-1 << 4 * count << 4 * count)


@inlined
def key_of(data: Bytes, start: int, end: int) -> tuple[int, int]:
    """The second number is never 0, which is that of an empty slot, or -1."""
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
def length_of(high: int) -> int:
    """A word's bytes, from the second number of its key."""
    return -high if high < 0 else (high >> 56) - 1


@inlined
def hash_of(low: int, high: int) -> int:
    return mix(low ^ mix(high))


@inlined
def find(slots: Int64s, pair: int, low: int, high: int) -> int:
    """The slot with this key, or -1."""
    slot: int = pair + 4 * ((slots[pair] != low) | (slots[pair + 1] != high))
    return slot if (slots[slot] == low) & (slots[slot + 1] == high) else -1


@inlined
def recall_short(slots: Int64s, pair: int, low: int, high: int, out: Int32s, first: int) -> int:
    """Copy a word's ids if they are in its slot, with no branch. Returns how many, or 0."""
    slot = pair + 4 * ((slots[pair] ^ low | slots[pair + 1] ^ high) != 0)
    wrong = slots[slot] ^ low | slots[slot + 1] ^ high | slots[slot + 3] >> 63
    count: int = slots[slot + 2] >> 56 & -(wrong == 0)
    store_eight(out, first, slots[slot + 2] & _BELOW_TOP_BYTE)
    store_eight(out, first + 2, slots[slot + 3])
    return count


@inlined
def expect_overflow(slots: Int64s, slot: int, overflow: Int32s) -> None:
    prefetch(overflow, max(0, -slots[slot + 3]))


@inlined
def recall(
    slots: Int64s,
    slot: int,
    overflow: Int32s,
    data: Bytes,
    start: int,
    end: int,
    out: Int32s,
    first: int,
) -> int:
    """Copy a slot's ids. Returns how many, or 0 if they belong to another word with this hash."""
    place, count = -slots[slot + 3], int(slots[slot + 2] >> 56)
    if place <= 0:
        store_eight(out, first, slots[slot + 2] & _BELOW_TOP_BYTE)
        store_eight(out, first + 2, slots[slot + 3])
        return count
    for at in range(0, end - start if end - start > _SHORT else 0, 8):
        differences = load_eight(overflow, place + count + (at >> 2)) ^ load_eight(data, start + at)
        if _first_bytes(differences, min(end - start - at, 8)) != 0:
            return 0
    copy_many(overflow, place, count, out, first)
    return count


@inlined
def copy_many(source: Int32s, start: int, count: int, target: Int32s, first: int) -> None:
    """It writes a little past the end."""
    copy_ids(source, start, target, first)
    for at in range(COPIED, count, COPIED):
        copy_ids(source, start + at, target, first + at)


@compiled
def remember(
    slots: Int64s,
    slot_count: int,
    overflow: Int32s,
    data: Bytes,
    start: int,
    end: int,
    ids: Int32s,
    first: int,
    count: int,
) -> None:
    if end - start > LONGEST_WORD:
        return
    if overflow[0] + 2 * LONGEST_WORD > overflow[1]:
        for slot in range(0, 4 * slot_count, 4):
            if slots[slot + 3] < 0:
                slots[slot + 1] = 0
        overflow[0] = 2
    low, high = key_of(data, start, end)
    slot = pair_of(low, high, slot_count)
    for part in range(slot, slot + 4):
        slots[part + 4] = slots[part]
    slots[slot], slots[slot + 1] = low, high
    if end - start <= _SHORT and count <= _IN_A_SLOT:
        slots[slot + 2] = _first_bytes(load_eight(ids, first), 4 * min(count, 2)) | count << 56
        slots[slot + 3] = _first_bytes(load_eight(ids, first + 2), 4 * max(count - 2, 0))
        return
    place = overflow[0]
    slots[slot + 2], slots[slot + 3] = count << 56, -place
    copy_many(ids, first, count, overflow, place)
    place += count
    for at in range(start, end if end - start > _SHORT else start, 8):
        store_eight(overflow, place, load_eight(data, at))
        place += 2
    overflow[0] = place


@inlined
def pair_of(low: int, high: int, slot_count: int) -> int:
    return (hash_of(low, high) & slot_count - 2) << 2
