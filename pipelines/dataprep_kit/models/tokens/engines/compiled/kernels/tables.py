"""A hash table from two numbers to a third, and a trie made of one.

An entry packs all three numbers, and 0 is empty. For merges they are two ids and a rank; in a trie,
a node, a byte and the next node. Entries lie in buckets, and a full bucket spills into the next.
Before them is a bucket whose first item is the mask that turns a hash into a bucket's offset.
"""

from dataprep_kit.models.tokens.engines.compiled.constants import BITS, BUCKET, LIMIT
from dataprep_kit.models.tokens.engines.compiled.kernels.compiling import (
    Bytes,
    Int32s,
    Int64s,
    inlined,
)
from dataprep_kit.models.tokens.engines.compiled.kernels.instructions import (
    least_difference,
    mix,
    prefetch,
)


@inlined
def _key(left: int, right: int) -> int:
    return (left << BITS | right) + 1 << BITS


@inlined
def look_up(table: Int64s, left: int, right: int) -> int:
    """LIMIT if the pair is not there. It seldom takes a branch that depends on the data."""
    key = _key(left, right)
    offset = mix(key) & table[0]
    while True:
        value = least_difference(table, BUCKET + offset, key)  # only a match has no bit of the key
        if min(value - LIMIT + 1, table[2 * BUCKET + offset - 1]) <= 0:  # found, or not full
            return value
        offset = offset + BUCKET & table[0]


@inlined
def expect(table: Int64s, left: int, right: int) -> None:
    """Start fetching what `look_up` will need. Waiting for memory is most of its time."""
    prefetch(table, BUCKET + (mix(_key(left, right)) & table[0]))


@inlined
def _put(table: Int64s, left: int, right: int, value: int) -> None:
    key = _key(left, right)
    at = mix(key) & table[0]
    while table[BUCKET + at] != 0 and table[BUCKET + at] ^ key > LIMIT:
        at = at + 1 & table[0] + BUCKET - 1
    table[BUCKET + at] = key | value


def fill_pairs(table: Int64s, lefts: Int32s, rights: Int32s, count: int) -> int:
    """Give each pair its position. Of equal pairs the last counts, as in the reference."""
    for number in range(count):
        _put(table, lefts[number], rights[number], number)
    return count


def fill_trie(
    trie: Int64s, node_ids: Int32s, room: int, data: Bytes, offsets: Int64s, ids: Int32s, count: int
) -> int:
    """Put each string's id at the node where it ends. Returns 0 if `room` nodes are too few."""
    nodes = 1
    for number in range(count):
        node = 0
        for at in range(offsets[number], offsets[number + 1]):
            child = look_up(trie, node, data[at])
            if child == LIMIT:
                if nodes == room:
                    return 0
                child, nodes = nodes, nodes + 1
                _put(trie, node, data[at], child)
            node = child
        if node != 0:
            node_ids[node] = ids[number]
    return nodes


@inlined
def id_of(trie: Int64s, node_ids: Int32s, data: Bytes, start: int, end: int) -> int:
    """The id of exactly these bytes, or -1."""
    node = 0
    for at in range(start, end):
        node = look_up(trie, node, data[at])
        if node == LIMIT:
            return -1
    found: int = node_ids[node]
    return found
