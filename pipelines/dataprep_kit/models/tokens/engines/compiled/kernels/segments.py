"""Passes over whole segments, before they are split into words."""

from dataprep_kit.models.tokens.engines.compiled.constants import (
    DEPENDS_ON_NEIGHBOURS,
    FOR_THE_REFERENCE,
    HAS_RULES,
    KEPT,
    LIMIT,
    PASSED_OVER,
    TEXT,
)
from dataprep_kit.models.tokens.engines.compiled.kernels.compiling import (
    Bytes,
    Int32s,
    Int64s,
)
from dataprep_kit.models.tokens.engines.compiled.kernels.instructions import (
    load_eight,
    store_eight,
)
from dataprep_kit.models.tokens.engines.compiled.kernels.tables import look_up
from dataprep_kit.models.tokens.engines.compiled.kernels.utf8 import decode

_NOT_ASCII = 0x8080808080808080 - (1 << 64)


def cut_at_tokens(
    data: Bytes,
    offsets: Int64s,
    kinds: Int32s,
    count: int,
    trie: Int64s,
    node_ids: Int32s,
    starts_a_token: Bytes,
    new_offsets: Int64s,
    new_kinds: Int32s,
    firsts: Int64s,
) -> int:
    """Make each added token a segment of its own: the leftmost first, and there the longest.

    `firsts` gets the number of each old segment's first new one. Returns how many there are.
    """
    made = 0
    for segment in range(count):
        firsts[segment] = made
        start, end = offsets[segment], offsets[segment + 1]
        at = start if kinds[segment] == TEXT else end
        while at < end:
            if not starts_a_token[data[at]]:
                at += 1
                continue
            node, token, after = 0, -1, at + 1
            for last in range(at, end):
                node = look_up(trie, node, data[last])
                if node == LIMIT:
                    break
                if node_ids[node] >= 0:
                    token, after = node_ids[node], last + 1
            if token >= 0 and token != PASSED_OVER:
                if start < at:
                    new_offsets[made], new_kinds[made] = start, TEXT
                    made += 1
                new_offsets[made] = at
                new_kinds[made] = FOR_THE_REFERENCE if token == HAS_RULES else token
                made, start = made + 1, after
            at = after
        if start < end or made == firsts[segment]:
            new_offsets[made], new_kinds[made] = start, kinds[segment]
            made += 1
    firsts[count], new_offsets[made] = made, offsets[count]
    return made


def find_new_characters(data: Bytes, start: int, end: int, seen: Bytes, found: Int32s) -> int:
    """List the code points past ASCII that are not `seen`, and mark them. Returns how many."""
    count, at = 0, start
    while at < end:
        if at + 8 <= end and not load_eight(data, at) & _NOT_ASCII:
            at += 8
            continue
        point, at = decode(data, at)
        if point >= 0x80 and not seen[point]:
            seen[point], found[count] = 1, point
            count += 1
    return count


def replace_characters(
    data: Bytes,
    offsets: Int64s,
    count: int,
    changes: Int32s,
    keeps_ascii: int,
    replacements: Bytes,
    replacement_offsets: Int64s,
    new_data: Bytes,
    new_offsets: Int64s,
    unfinished: Bytes,
) -> int:
    """Replace each character as `changes` says. Returns the number of bytes written.

    A segment is left `unfinished` at a character that depends on its neighbours.
    """
    size = 0
    for segment in range(count):
        new_offsets[segment] = size
        at, end = offsets[segment], offsets[segment + 1]
        while at < end:
            if keeps_ascii and at + 8 <= end and not load_eight(data, at) & _NOT_ASCII:
                store_eight(new_data, size, load_eight(data, at))
                at, size = at + 8, size + 8
                continue
            point, after = decode(data, at)
            change = changes[point]
            if change == DEPENDS_ON_NEIGHBOURS:
                unfinished[segment] = 1
                break
            source, first, last = data, at, after
            if change != KEPT:
                source = replacements
                first, last = replacement_offsets[change], replacement_offsets[change + 1]
            while first < last:
                new_data[size] = source[first]
                first, size = first + 1, size + 1
            at = after
    new_offsets[count] = size
    return size
