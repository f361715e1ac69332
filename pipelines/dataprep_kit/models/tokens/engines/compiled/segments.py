"""From documents to segments: the added tokens in them, and the normalized text between those."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Tokenizer

from dataprep_kit.models.tokens.engines.compiled import constants as c
from dataprep_kit.models.tokens.engines.compiled.characters import (
    CharacterMap,
    depends_on_neighbours,
)
from dataprep_kit.models.tokens.engines.compiled.machine_code import call
from dataprep_kit.models.tokens.engines.compiled.shape import MARKER, Shape
from dataprep_kit.models.tokens.engines.compiled.strings import (
    Array,
    buffers,
    from_buffers,
    trie_of,
)


class Segments(NamedTuple):
    texts: pa.Array
    kinds: Array  # an added token's id, or TEXT, or FOR_THE_REFERENCE
    firsts: Array  # the number of each document's first segment, and at the end their count

    @classmethod
    def of_documents(cls, texts: pa.Array) -> Segments:
        return cls(texts, np.full(len(texts), c.TEXT, np.int32), np.arange(len(texts) + 1))


Step = Callable[[Segments], Segments]


def steps_of(shape: Shape, tokenizer: Any) -> list[Step]:
    """What the reference `tokenizer` does before it splits words, in its order."""
    plain, normalized = {}, {}
    for number, token in tokenizer.get_added_tokens_decoder().items():
        kind = c.HAS_RULES if token.lstrip or token.rstrip or token.single_word else number
        kind = c.PASSED_OVER if token.special and tokenizer.encode_special_tokens else kind
        if not token.normalized:
            plain[token.content] = kind
            continue
        normalizer = tokenizer.normalizer
        text = normalizer.normalize_str(token.content) if normalizer else token.content
        normalized[_unmarked(text) if shape.marks_spaces else text] = kind

    steps = [
        _cutting_at(plain),
        shape.normalizers and partial(_changing_text, _normalizing(shape.normalizers)),
        shape.joins_spaces and partial(_changing_text, _joining_spaces),
        shape.marks_spaces and _unmarking(),
        shape.prepends and partial(_adding_spaces, adds_a_second=True),
        _cutting_at(normalized),
        shape.metaspace and _unmarking(),
        shape.adds_space != "never"
        and partial(_adding_spaces, only_first=shape.adds_space == "first"),
    ]
    return [step for step in steps if callable(step)]


def _unmarked(text: str) -> str:
    return text.replace(MARKER, " ")


def _unmarking() -> Step:
    return partial(_changing_text, CharacterMap(_unmarked, lambda character: False))


def _changing_text(change: Callable[[pa.Array], pa.Array], segments: Segments) -> Segments:
    """An added token's text changes too, but nothing reads it again."""
    return segments._replace(texts=change(segments.texts))


def _joining_spaces(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(texts, "  +", " ")


def _normalizing(steps: list[dict[str, Any]]) -> CharacterMap:
    empty = {"type": "WordLevel", "vocab": {}, "unk_token": ""}
    settings = {"normalizer": {"type": "Sequence", "normalizers": steps}, "model": empty}
    normalize = Tokenizer.from_buffer(msgspec.json.encode(settings)).normalizer.normalize_str
    types = [step["type"] for step in steps]
    if types == ["NFC"]:  # most text with marks is composed already, which Python sees faster
        return CharacterMap(
            lambda text: text if unicodedata.is_normalized("NFC", text) else normalize(text),
            depends_on_neighbours,
        )
    # Precompiled works on graphemes, and a Windows line end is one.
    also = "\r" if "Precompiled" in types else ""
    return CharacterMap(normalize, lambda each: each == also or depends_on_neighbours(each))


def _adding_spaces(
    segments: Segments, adds_a_second: bool = False, only_first: bool = False
) -> Segments:
    texts = segments.texts
    wanted = np.diff(buffers(texts)["offsets"]) > 0
    if not adds_a_second:
        wanted &= ~pc.starts_with(texts, " ").to_numpy(zero_copy_only=False)
    if only_first:
        wanted &= np.isin(np.arange(len(texts)), segments.firsts)
    choices = pa.array(["", " "], pa.large_string())
    spaces = choices.take(pa.array(wanted.view(np.uint8)))
    return segments._replace(texts=pc.binary_join_element_wise(spaces, texts, choices[0]))


def _cutting_at(tokens: dict[str, int]) -> Step | None:
    if all(kind == c.PASSED_OVER for kind in tokens.values()):
        return None
    trie = trie_of(pa.array(list(tokens), pa.large_string()), list(tokens.values()))
    starts = np.zeros((256, 256), np.uint8)
    for token in filter(None, tokens):
        starts[tuple(token.encode()[:2])] = 1  # a whole row, for a token of one byte

    def cut(segments: Segments) -> Segments:
        given = buffers(segments.texts)
        most = len(segments.texts) + given["offsets"][-1] - given["offsets"][0]
        offsets, kinds = np.empty(most + 1, np.int64), np.empty(most, np.int32)
        firsts = np.empty(len(segments.texts) + 1, np.int64)
        results = {"new_offsets": offsets, "new_kinds": kinds, "firsts": firsts}
        count = call(
            "cut_at_tokens", **given, kinds=segments.kinds, **trie, starts_a_token=starts, **results
        )
        texts = from_buffers(given["data"], offsets[: count + 1])
        return Segments(texts, kinds[:count], firsts[segments.firsts])

    return cut
