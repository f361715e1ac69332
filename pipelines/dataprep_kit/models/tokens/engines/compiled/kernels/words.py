"""Where the next word ends. Each function follows one pattern of `shape`, branch by branch."""

from dataprep_kit.models.tokens.engines.compiled.constants import (
    CLIP,
    GPT2,
    LETTER,
    LLAMA3,
    LOWER,
    MARKERS_AND_SPACES,
    NUMBER,
    O200K,
    OTHER,
    QWEN,
    SPACE,
    UNMERGEABLE,
    UPPER,
)
from dataprep_kit.models.tokens.engines.compiled.kernels.compiling import (
    Bytes,
    compiled,
    inlined,
)
from dataprep_kit.models.tokens.engines.compiled.kernels.instructions import (
    widened,
)
from dataprep_kit.models.tokens.engines.compiled.kernels.utf8 import decode

_BLANK, _APOSTROPHE, _SLASH, _CR, _LF, _LESS_THAN, _BAR = b" '/\r\n<|"
_D, _E, _L, _M, _R, _S, _T, _V = b"delmrstv"
_LONG_S, _MARKER = 0x17F, 0x2581


@inlined
def next_word(splitter: int, data: Bytes, at: int, end: int, table: Bytes) -> tuple[int, int]:
    """The start and end of the first word from `at` on.

    The start is -1 if no word is left, and the end is -1 if the reference must decide. `table` has
    the classes of characters or, for UNMERGEABLE, the pairs of bytes that a merge can join.
    """
    if splitter == GPT2:
        return at, _gpt2(data, at, end, table)
    if splitter == UNMERGEABLE:
        after = at + 1
        while after < end and table[data[after] << 8 | data[after - 1]]:
            after += 1
        return at, after
    if splitter == LLAMA3 or splitter == QWEN:  # noqa: SIM109 (numba's `in` is slower)
        return at, _llama3(data, at, end, table, 3 if splitter == LLAMA3 else 1)
    if splitter == O200K:
        return at, _o200k(data, at, end, table)
    if splitter == CLIP:
        return _clip(data, at, end, table)
    return _after_marker(data, at, end, table, splitter == MARKERS_AND_SPACES)


@inlined
def _character(data: Bytes, at: int, classes: Bytes) -> tuple[int, int]:
    point, after = decode(data, at)
    return widened(classes[point]), after


@inlined
def _run(data: Bytes, at: int, end: int, classes: Bytes, wanted: int) -> int:
    while at < end:
        kind, after = _character(data, at, classes)
        if not kind & wanted:
            break
        at = after
    return at


@inlined
def _previous(data: Bytes, at: int) -> int:
    at -= 1
    while data[at] & 0xC0 == 0x80:
        at -= 1
    return at


@inlined
def _is_newline(byte: int) -> bool:
    return (byte == _LF) | (byte == _CR)


@compiled
def _contraction(data: Bytes, at: int, end: int, any_case: bool) -> int:
    """After an apostrophe at `at`: s, t, re, ve, m, ll or d. Returns `at` if none follows."""
    if at + 1 == end:
        return at
    lower = 0x20 if any_case else 0
    point, after = decode(data, at + 1)
    first = point | lower
    if first in (_S, _T, _M, _D) or (any_case and point == _LONG_S):
        return after
    second = data[after] | lower if after < end else 0
    return after + 1 if (first in (_R, _V) and second == _E) or first == second == _L else at


@inlined
def _spaces(data: Bytes, at: int, end: int, classes: Bytes, to_last_newline: bool) -> int:
    """A run of whitespace leaves its last character to the word that follows."""
    after = _run(data, at, end, classes, SPACE)
    last = after
    while to_last_newline and last > at:
        if _is_newline(data[last - 1]):
            return last
        last -= 1
    last = _previous(data, after)
    return last if after < end and last > at else after


@inlined
def _gpt2(data: Bytes, at: int, end: int, classes: Bytes) -> int:
    after = _contraction(data, at, end, False) if data[at] == _APOSTROPHE else at
    if after > at:
        return after
    kind, after = _character(data, at + ((data[at] == _BLANK) & (at + 1 < end)), classes)
    if kind & SPACE:
        return _spaces(data, at, end, classes, False)
    return _run(data, after, end, classes, kind & (LETTER | NUMBER | OTHER))


@inlined
def _llama3(data: Bytes, at: int, end: int, classes: Bytes, digits: int) -> int:
    after = _contraction(data, at, end, True) if data[at] == _APOSTROPHE else at
    if after > at:
        return after
    kind, after = _character(data, at, classes)
    may_lead = not kind & NUMBER and not _is_newline(data[at]) and after < end
    if kind & LETTER or (may_lead and _character(data, after, classes)[0] & LETTER):
        return _run(data, after, end, classes, LETTER)
    return _not_letters(data, at, end, classes, digits, _LF)


@inlined
def _not_letters(data: Bytes, at: int, end: int, classes: Bytes, digits: int, tail: int) -> int:
    """A few digits; punctuation, with the newlines and each `tail` after it; or whitespace."""
    kind, after = _character(data, at, classes)
    if kind & NUMBER:
        while digits > 1 and after < end:
            kind, following = _character(data, after, classes)
            if not kind & NUMBER:
                break
            after, digits = following, digits - 1
        return after
    if data[at] == _BLANK and after < end:
        kind, after = _character(data, after, classes)
    if not kind & OTHER:
        return _spaces(data, at, end, classes, True)
    after = _run(data, after, end, classes, OTHER)
    while after < end and (_is_newline(data[after]) or data[after] == tail):
        after += 1
    return after


@inlined
def _o200k(data: Bytes, at: int, end: int, classes: Bytes) -> int:
    kind, second = _character(data, at, classes)
    leads = not kind & (LETTER | NUMBER) and not _is_newline(data[at])
    start = second if leads else at
    capitals = _run(data, start, end, classes, UPPER)
    after = _run(data, capitals, end, classes, LOWER)
    if after == capitals:  # the pattern goes back to the last character that has no case
        while after > start and not _character(data, _previous(data, after), classes)[0] & LOWER:
            after = _previous(data, after)
        if after == start and not (leads and kind & LOWER):  # a mark is a word by itself
            after = capitals
            if capitals == start:
                return _not_letters(data, at, end, classes, 3, _SLASH)
    if after < end and data[after] == _APOSTROPHE:
        return _contraction(data, after, end, True)
    return after


@compiled
def _clip(data: Bytes, at: int, end: int, classes: Bytes) -> tuple[int, int]:
    at = _run(data, at, end, classes, SPACE)
    if at == end:
        return -1, end
    if data[at] == _LESS_THAN and data[at + 1] == _BAR:  # the pattern spells out two tokens
        return at, -1
    after = _contraction(data, at, end, False) if data[at] == _APOSTROPHE else at
    if after > at:
        return at, after
    kind, after = _character(data, at, classes)
    return at, _run(data, after, end, classes, kind & (LETTER | OTHER))


@compiled
def _after_marker(
    data: Bytes, at: int, end: int, classes: Bytes, drops_spaces: bool
) -> tuple[int, int]:
    """A word of Metaspace, without the marker that it starts with. So it may be empty."""
    at = _run(data, at, end, classes, SPACE) if drops_spaces else at
    if at == end:
        return -1, end
    point, after = decode(data, at)
    at = after if point in (_BLANK, _MARKER) else at
    start = at
    while at < end:
        point, after = decode(data, at)
        if point in (_BLANK, _MARKER) or (drops_spaces and classes[point] & SPACE):
            break
        at = after
    return start, at
