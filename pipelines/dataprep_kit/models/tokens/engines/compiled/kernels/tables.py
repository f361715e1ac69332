"""A hash table from two numbers to a third, and a trie made of one.

A table's first item is its number of entries less one. An entry packs all three numbers, and 0 is
empty. For merges they are two ids and a rank; in a trie, a node, a byte and the next node.
"""

from dataprep_kit.models.tokens.engines.compiled.constants import BITS, LIMIT
from dataprep_kit.models.tokens.engines.compiled.kernels.compiling import (
    Bytes,
    Int32s,
    Int64s,
    inlined,
    mix,
    prefetch,
)


@inlined
def _slot(table: Int64s, key: int) -> int:
    slot: int = mix(key) & table[0]
    while table[slot + 1] != 0 and table[slot + 1] >> BITS != key:
        slot = slot + 1 & table[0]
    return slot + 1


@inlined
def look_up(table: Int64s, left: int, right: int) -> int:
    """LIMIT if the pair is not there."""
    entry: int = table[_slot(table, (left << BITS | right) + 1)]
    return entry & LIMIT if entry != 0 else LIMIT


@inlined
def expect(table: Int64s, left: int, right: int) -> None:
    """Start fetching what `look_up` will need. Waiting for memory is most of its time."""
    prefetch(table, (mix((left << BITS | right) + 1) & table[0]) + 1)


@inlined
def _put(table: Int64s, left: int, right: int, value: int) -> None:
    key = (left << BITS | right) + 1
    table[_slot(table, key)] = key << BITS | value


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
