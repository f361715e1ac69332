"""Passes over whole segments, before they are split into words."""

from dataprep_kit.models.tokens.engines.compiled.constants import (
    DEPENDS_ON_NEIGHBOURS,
    FOR_THE_REFERENCE,
    HAS_RULES,
    KEPT,
    LIMIT,
    PASSED_OVER,
    TEXT,
    WINDOW,
)
from dataprep_kit.models.tokens.engines.compiled.kernels.compiling import (
    Bytes,
    Int32s,
    Int64s,
    inlined,
)
from dataprep_kit.models.tokens.engines.compiled.kernels.instructions import (
    bytes_between,
    lowest_bit,
)
from dataprep_kit.models.tokens.engines.compiled.kernels.tables import look_up
from dataprep_kit.models.tokens.engines.compiled.kernels.utf8 import decode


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

    `starts_a_token` has an item for each two bytes. `firsts` gets the number of each old segment's
    first new one. Returns how many there are.
    """
    made = 0
    for segment in range(count):
        firsts[segment] = made
        start, end = offsets[segment], offsets[segment + 1]
        at = start if kinds[segment] == TEXT else end
        while at < end:
            if not starts_a_token[data[at] << 8 | data[min(at + 1, end - 1)]]:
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
        is_whole = at + WINDOW <= end
        leads = bytes_between(data, at, 0xC0, 0xFF) if is_whole else int(data[at] >= 0xC0)
        while leads:
            point, _ = decode(data, at + lowest_bit(leads))
            leads &= leads - 1
            if not seen[point]:
                seen[point], found[count] = 1, point
                count += 1
        at += WINDOW if is_whole else 1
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
        copied, at, end = offsets[segment], offsets[segment], offsets[segment + 1]
        while at < end:
            if keeps_ascii and data[at] < 0x80 and at + WINDOW <= end:
                not_ascii = bytes_between(data, at, 0x80, 0xFF)
                at += lowest_bit(not_ascii) if not_ascii else WINDOW
                continue
            point, after = decode(data, at)
            change = changes[point]
            if change == DEPENDS_ON_NEIGHBOURS:
                unfinished[segment] = 1
                break
            if change != KEPT:
                size = _append(data, copied, at, new_data, size)
                first, last = replacement_offsets[change], replacement_offsets[change + 1]
                size, copied = _append(replacements, first, last, new_data, size), after
            at = after
        size = _append(data, copied, at, new_data, size)
    new_offsets[count] = size
    return size


@inlined
def _append(source: Bytes, start: int, end: int, target: Bytes, size: int) -> int:
    for at in range(end - start):
        target[size + at] = source[start + at]
    return size + end - start
