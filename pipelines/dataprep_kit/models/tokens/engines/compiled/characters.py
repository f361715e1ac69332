"""What the reference makes of each character. It is asked when the character first turns up.

So its version of Unicode decides, and not Python's.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Regex, normalizers

from dataprep_kit.models.tokens import patterns
from dataprep_kit.models.tokens.engines.compiled import constants as c
from dataprep_kit.models.tokens.engines.compiled.machine_code import call
from dataprep_kit.models.tokens.engines.compiled.strings import (
    CODE_POINTS,
    Array,
    buffers,
    from_buffers,
)

_ASCII = "".join(map(chr, range(0x80)))
_CLASSES = {
    c.LETTER: r"\p{L}",
    c.NUMBER: r"\p{N}",
    c.SPACE: r"\s",
    c.OTHER: r"[^\s\p{L}\p{N}]",
    c.UPPER: patterns.UPPER,
    c.LOWER: patterns.LOWER,
}
# Letters and symbols that join their neighbours as marks do: Hangul jamo, skin tones, and so on.
_JOINING = re.compile(
    "[\u0d4e\u1100-\u11ff\ua960-\ua97f\ud7b0-\ud7ff\U00011000-\U00011fff\U00016d40-\U00016d7f"
    "\U0001f1e6-\U0001f1ff\U0001f3fb-\U0001f3ff]"
)


class _NewCharacters:
    def __init__(self) -> None:
        self._seen = np.zeros(CODE_POINTS, np.uint8)
        self._found = np.empty(CODE_POINTS, np.int32)

    def of(self, texts: pa.Array) -> str:
        given = buffers(texts)
        start, end = given["offsets"][[0, -1]]
        tables = {"seen": self._seen, "found": self._found}
        count = call("find_new_characters", data=given["data"], start=start, end=end, **tables)
        return self._found[:count].tobytes().decode("utf-32-le")


class Classes:
    """Which characters are letters, numbers and so on."""

    def __init__(self) -> None:
        self._new = _NewCharacters()
        self._table = np.zeros(CODE_POINTS, np.uint8)
        self._keeping = {
            bit: normalizers.Replace(Regex(f"(?!{pattern})[\\s\\S]"), "")
            for bit, pattern in _CLASSES.items()
        }
        self._learn(_ASCII)

    def table_for(self, texts: pa.Array) -> Array:
        if characters := self._new.of(texts):
            self._learn(characters)
        return self._table

    def _learn(self, characters: str) -> None:
        for bit, keeping in self._keeping.items():
            self._table[list(map(ord, keeping.normalize_str(characters)))] |= bit


def depends_on_neighbours(character: str) -> bool:
    """Whether it might be composed or reordered with another, or share a grapheme with one."""
    return any(
        unicodedata.category(each) in ("Mn", "Mc", "Me", "Cf", "Cn") or _JOINING.match(each)
        for each in (character, unicodedata.normalize("NFKD", character)[0])
    )


class CharacterMap:
    """Applies a function of text one character at a time, where that gives the same result.

    A text with a character for which `needs_whole_text` holds goes to the function whole.
    """

    def __init__(
        self, function: Callable[[str], str], needs_whole_text: Callable[[str], bool]
    ) -> None:
        self._function, self._needs_whole_text = function, needs_whole_text
        self._new = _NewCharacters()
        self._changes = np.empty(CODE_POINTS, np.int32)
        self._replacements = [""]
        self._growth = 1
        self._learn(_ASCII)

    def _learn(self, characters: str) -> None:
        for character in characters:
            change = c.KEPT
            if self._needs_whole_text(character):
                change = c.DEPENDS_ON_NEIGHBOURS
            elif (replacement := self._function(character)) != character:
                change = len(self._replacements)
                self._replacements.append(replacement)
                growth = -(-len(replacement.encode()) // len(character.encode()))
                self._growth = max(self._growth, growth)
            self._changes[ord(character)] = change
        self._packed = buffers(pa.array(self._replacements, pa.large_string()))

    def __call__(self, texts: pa.Array) -> pa.Array:
        if characters := self._new.of(texts):
            self._learn(characters)
        given = buffers(texts)
        data = np.empty(self._growth * (given["offsets"][-1] - given["offsets"][0]), np.uint8)
        offsets, unfinished = np.empty(len(texts) + 1, np.int64), np.zeros(len(texts), np.uint8)
        call(
            "replace_characters",
            **given,
            changes=self._changes,
            keeps_ascii=(self._changes[:0x80] == c.KEPT).all(),
            replacements=self._packed["data"],
            replacement_offsets=self._packed["offsets"],
            new_data=data,
            new_offsets=offsets,
            unfinished=unfinished,
        )
        result = from_buffers(data[: offsets[-1]], offsets)
        if not unfinished.any():
            return result
        mask = pa.array(unfinished.view(bool))
        whole = list(map(self._function, texts.filter(mask).to_pylist()))
        return pc.replace_with_mask(result, mask, pa.array(whole, pa.large_string()))
