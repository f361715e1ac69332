"""BPE through fastokens."""

from __future__ import annotations

import re
from itertools import chain
from typing import Any

from dataprep_kit.core.ids import Ids
from dataprep_kit.core.lazy import np
from dataprep_kit.models.tokens.definition import Definition
from dataprep_kit.models.tokens.engines.base import FastEngine
from dataprep_kit.models.tokens.engines.reference import Reference

_DIGITS = "0123456789"
# ByteLevel spells a byte as itself in Latin-1, unless that would be invisible.
_INVISIBLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
BYTE_SPELLINGS = [chr(0x100 + _INVISIBLE.index(b) if b in _INVISIBLE else b) for b in range(0x100)]


class Fastokens(FastEngine):
    name = package = "fastokens"
    bytes_per_character = 80

    @staticmethod
    def fits(definition: Definition) -> bool:
        return definition.model_type == "BPE"

    def __init__(self, definition: Definition, reference: Reference) -> None:
        from fastokens import Tokenizer

        super().__init__(definition, reference)
        self._plain_specials = not definition.parse_special_tokens
        self._hazards = _hazards(definition, reference)
        self._numerals: re.Pattern[str] | None = None
        changes: dict[str, Any] = {"post_processor": None, "decoder": None}
        if _isolates_digits(definition):
            changes |= self._digits_as_added_tokens(definition)
        self._tokenizer = Tokenizer.from_json_str(definition.to_json(**changes).decode())

    def _digits_as_added_tokens(self, definition: Definition) -> dict[str, Any]:
        """With a Digits step, as SmolLM and StarCoder have, fastokens is ten times slower.

        An added token splits the text just as that step does, so ASCII digits become added
        tokens, and texts are cut here around every other numeral.
        """
        reference = self.reference.tokenizer
        flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
        digits = [{"id": reference.token_to_id(d), "content": d, **flags} for d in _DIGITS]
        self._numerals = _other_numerals()
        return {
            "pre_tokenizer": definition.pre_tokenizers[1],
            "added_tokens": definition.added_tokens + digits,
        }

    def gets_wrong(self, texts: list[str]) -> list[int]:
        if not self._hazards:
            return []
        encoded = enumerate(map(str.encode, texts))
        return [index for index, data in encoded if any(map(data.__contains__, self._hazards))]

    def encode_trusted(self, texts: list[str]) -> Ids:
        if self._numerals is None:
            return self._encode(texts)
        parts = [[text] if text.isascii() else self._numerals.split(text) for text in texts]
        return self._encode(list(chain.from_iterable(parts))).joined(list(map(len, parts)))

    def _encode(self, texts: list[str]) -> Ids:
        values, offsets = self._tokenizer.encode_batch_flat(texts, False, self._plain_specials)
        return Ids(np.frombuffer(values, "<u4"), np.frombuffer(offsets, "<i8"))


def _hazards(definition: Definition, reference: Reference) -> list[bytes]:
    """Bytes on which fastokens parts from the reference."""
    hazards = []
    steps = definition.pre_tokenizers
    # The reference's `(?i:'s)` also matches an apostrophe and a long s.
    if any("(?i" in str(step.get("pattern")) for step in steps):
        hazards.append("'\u017f".encode())
    # It drops a byte that has no token, as in SmolLM2, where fastokens raises.
    if any(step["type"] == "ByteLevel" for step in steps):
        for byte in (*range(0xC0), *range(0xC2, 0xF5)):  # all that UTF-8 uses
            if reference.tokenizer.token_to_id(BYTE_SPELLINGS[byte]) is None:
                hazards.append(bytes([byte]))
    return hazards


def _isolates_digits(definition: Definition) -> bool:
    steps = definition.pre_tokenizers
    return (
        [step["type"] for step in steps] == ["Digits", "ByteLevel"]
        and steps[0]["individual_digits"]
        and not steps[1]["add_prefix_space"]
        and not definition.normalizers
        and not any(
            token["normalized"] or any(map(str.isnumeric, token["content"]))
            for token in definition.matched_tokens
        )
        # A special token that is matched and passed over would hide the digits in it.
        and not any(re.search("[0-9]", token["content"]) for token in definition.added_tokens)
    )


def _other_numerals() -> re.Pattern[str]:
    """Asks the reference, whose Unicode version is not Python's."""
    from tokenizers.pre_tokenizers import Digits

    candidates = "x".join(map(chr, chain(range(0x80, 0x3400), range(0xA000, 0xAC00))))
    candidates += "x" + "x".join(map(chr, range(0xF900, 0x20000)))
    parts = Digits(individual_digits=True).pre_tokenize_str(f"x{candidates}x")
    numerals = "".join(part for part, _ in parts if not part.startswith("x"))
    common = "".join(numeral for numeral in numerals if numeral < "\U00010000")
    # Python tests astral ranges one by one, so they get a single test first.
    astral = numerals[len(common) :]
    return re.compile(f"([{common}\U00010000-\U0001ffff](?<=[{common}{astral}]))")
