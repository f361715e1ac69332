"""Where words end, for 64 bytes at once. Bit i of each number here stands for the i-th byte.

This spares most of the branches in `words`, but knows only ASCII and no contractions.
"""

from dataprep_kit.models.tokens.engines.compiled.constants import (
    GPT2,
    LLAMA3,
    O200K,
    QWEN,
    UNMERGEABLE,
    WINDOW,
)
from dataprep_kit.models.tokens.engines.compiled.kernels.compiling import Bytes, inlined
from dataprep_kit.models.tokens.engines.compiled.kernels.instructions import (
    bytes_between,
    load_eight,
)

_TAB, _LF, _CR, _BLANK, _APOSTROPHE, _SLASH, _ZERO, _NINE = b"\t\n\r '/09"
_UPPER_A, _UPPER_Z, _LOWER_A, _LOWER_Z = b"AZaz"


@inlined
def word_ends(splitter: int, data: Bytes, at: int, end: int, table: Bytes) -> int:
    """The ends of the first words from `at`, where one starts. 0 if `next_word` must decide."""
    length = min(end - at, WINDOW - 1)
    if splitter == UNMERGEABLE:
        joined = 0
        for last in range(at + length - 2, at - 1, -1):
            joined = 2 * joined + table[load_eight(data, last) & 0xFFFF]
        return (~joined << 1) & ~(-1 << length) | (at + length == end) << length
    if splitter not in (GPT2, LLAMA3, QWEN, O200K):
        return 0

    upper = bytes_between(data, at, _UPPER_A, _UPPER_Z)
    lower = bytes_between(data, at, _LOWER_A, _LOWER_Z)
    letters, digits = upper | lower, bytes_between(data, at, _ZERO, _NINE)
    blanks, newlines = _each(data, at, _BLANK), _each(data, at, _LF) | _each(data, at, _CR)
    not_ascii = bytes_between(data, at, 0x80, 0xFF)
    unknown = -1 << length | not_ascii | _each(data, at, _APOSTROPHE) & (letters | not_ascii) >> 1
    if splitter == O200K:  # punctuation takes the slashes after its newlines along
        unknown |= _each(data, at, _SLASH) & newlines << 1
    unknown |= -unknown  # and all that follows the first
    # What is unknown counts as whitespace, so no word ends in a run of it that may go on.
    spaces = blanks | bytes_between(data, at, _TAB, _CR) | unknown
    others = ~(letters | digits | spaces)

    if splitter == GPT2:
        ends = (_firsts(letters) | _firsts(digits) | _firsts(others)) & ~(blanks << 1)
        return (ends | _firsts(spaces) | spaces & ~(spaces >> 1)) & ~unknown & ~1

    ends = _firsts(others) & ~(blanks << 1)
    ends |= _firsts(letters) & ~((ends | spaces & ~newlines) << 1)
    ends |= digits if splitter == QWEN else _every_third(digits)
    ends |= _whitespace(spaces, newlines | unknown, others)
    if splitter == O200K:
        ends |= upper & lower << 1
    return ends & ~unknown & ~1


@inlined
def _each(data: Bytes, at: int, byte: int) -> int:
    return bytes_between(data, at, byte, byte)


@inlined
def _firsts(bits: int) -> int:
    """The first bit of each run."""
    return bits & ~(bits << 1)


@inlined
def _every_third(digits: int) -> int:
    starts, more = 0, _firsts(digits)
    while more:
        starts |= more
        more = more << 3 & digits & digits << 1 & digits << 2
    return starts


@inlined
def _whitespace(spaces: int, newlines: int, others: int) -> int:
    """A run starts a word, and another after its last newline, and leaves its last to the next."""
    # Punctuation takes the newlines after it. Adding a run's first bit clears that run.
    free = spaces & ~(newlines & ~(newlines + (newlines & others << 1)))
    up_to_newline, unbroken = newlines, spaces
    for step in (1, 2, 4, 8, 16, 32):
        up_to_newline |= up_to_newline >> step & unbroken
        unbroken &= unbroken >> step
    rest = spaces & ~up_to_newline
    return _firsts(free) | _firsts(rest) | rest & ~(spaces >> 1)
