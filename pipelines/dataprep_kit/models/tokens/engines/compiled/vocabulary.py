"""A model's vocabulary as the tables that the `encode` kernel takes."""

from __future__ import annotations

from itertools import chain
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tokenizers

from dataprep_kit.core import heap
from dataprep_kit.core.digests import digest_of_value
from dataprep_kit.models.tokens.definition import Definition
from dataprep_kit.models.tokens.engines.byte_pairs import BYTE_SPELLINGS
from dataprep_kit.models.tokens.engines.compiled import constants as c
from dataprep_kit.models.tokens.engines.compiled.machine_code import call, source_digest
from dataprep_kit.models.tokens.engines.compiled.shape import MARKER, Shape
from dataprep_kit.models.tokens.engines.compiled.strings import (
    CODE_POINTS,
    Array,
    buffers,
    empty_table,
    from_buffers,
    padded_buffers,
    trie_of,
    zeros,
)
from dataprep_kit.storage.remembered import remembered

_UNKNOWN_PENALTY = 10  # below the lowest score, as in SentencePiece
_TEXT = pa.large_string()


class _Unigram(msgspec.Struct):
    vocab: list[tuple[str, float]]
    unk_id: int | None
    byte_fallback: bool


class _Stored(msgspec.Struct):
    dtype: str
    data: memoryview


def tables_of(shape: Shape, definition: Definition, tokenizer: Any) -> dict[str, Any]:
    """`tokenizer` is the reference. They take seconds to build, so they are remembered."""

    def build() -> dict[str, _Stored | int]:
        tables = _build(shape, definition, tokenizer).items()
        return {
            name: table if isinstance(table, int) else _Stored(table.dtype.str, table.data)
            for name, table in tables
        }

    key = digest_of_value(definition.digest, source_digest(), tokenizers.__version__)
    stored = remembered("vocabularies-1", key, dict[str, _Stored | int], build)
    return {name: each if isinstance(each, int) else _loaded(each) for name, each in stored.items()}


def _loaded(stored: _Stored) -> Array:
    values = np.frombuffer(stored.data, stored.dtype)
    table = zeros(len(values), stored.dtype)
    table[:] = values
    return table


def _build(shape: Shape, definition: Definition, tokenizer: Any) -> dict[str, Any]:
    """Tables that the model has no use for are empty."""
    unused = {
        **trie_of(pa.array([""], _TEXT), [0]),
        "whole_words": np.zeros(1, np.uint8),
        "symbols": np.zeros(0, np.int32),
        "ranks": empty_table(0),
        "merged": np.zeros(0, np.int32),
        "scores": np.zeros(0),
        "unknown": -1,
    }
    return unused | (_unigram(tokenizer) if shape.model == c.UNIGRAM else _bpe(shape, definition))


def _unigram(tokenizer: Any) -> dict[str, Any]:
    # The reference's own scores, since its parser may round the file's differently from ours.
    model = msgspec.json.decode(tokenizer.model.__getstate__(), type=_Unigram)
    pieces = pa.array([piece for piece, _ in model.vocab], _TEXT)
    scores = np.fromiter((score for _, score in model.vocab), float)
    model.vocab.clear()  # a worker's memory peaks here
    heap.trim()
    return {
        **trie_of(pieces, np.arange(len(pieces))),
        "scores": np.append(scores.min() - _UNKNOWN_PENALTY, scores),
        "unknown": -1 if model.unk_id is None or model.byte_fallback else model.unk_id,
    }


def _bpe(shape: Shape, definition: Definition) -> dict[str, Any]:
    vocabulary: dict[str, int] = definition.model_setting("vocab")
    tokens = pa.array(list(vocabulary), _TEXT)
    ids = np.fromiter(vocabulary.values(), np.int32, len(vocabulary))
    left, right = _merges(definition)
    if max(ids.max(), len(left)) >= c.HAS_RULES:
        raise ValueError("the vocabulary is too large")
    whole = pc.binary_join_element_wise(left, right, pa.scalar("", _TEXT))
    found = pc.index_in(pa.chunked_array([left, right, whole]), tokens).to_numpy()
    lefts, rights, merged = ids[found].reshape(3, -1)
    tables = {"ranks": empty_table(2 * len(left)), "merged": merged.copy()}
    call("fill_pairs", table=tables["ranks"], lefts=lefts, rights=rights, count=len(left))

    if shape.model == c.BYTE_BPE:
        endings = ("", definition.model_setting("end_of_word_suffix") or "")
        symbols = [
            vocabulary.get(byte + ending, -1) for ending in endings for byte in BYTE_SPELLINGS
        ]
        if definition.model_setting("ignore_merges"):
            words, marks = _as_bytes(tokens), zeros(1 + c.WHOLE_WORD_BITS // 8, np.uint8)
            call("mark_whole_words", whole_words=marks, **padded_buffers(words))
            tables |= {**trie_of(words, ids), "whole_words": marks}
        return tables | {"symbols": np.array(symbols, np.int32)}

    spelt = [vocabulary.get(f"<0x{byte:02X}>", -1) for byte in range(256)]
    spelt = spelt if definition.model_setting("byte_fallback") else [-1] * 256
    if MARKER not in vocabulary or np.isin(np.concatenate([lefts, rights]), spelt).any():
        raise ValueError("it has no marker for spaces, or merges the bytes of unknown text")
    by_character = np.full(512 + CODE_POINTS, -1, np.int32)
    by_character[:512] = spelt * 2
    single = {token: number for token, number in vocabulary.items() if len(token) == 1}
    single[" "] = vocabulary[MARKER]
    by_character[[512 + ord(token) for token in single]] = list(single.values())
    return tables | {"symbols": by_character, "splitter_table": _joinable(left, right, shape)}


def _merges(definition: Definition) -> tuple[pa.Array, pa.Array]:
    merges = definition.model_setting("merges")
    if merges and isinstance(merges[0], str):  # the older spelling
        lines = [line for line in merges if not line.startswith("#version")]
        both = pc.split_pattern(pa.array(lines, _TEXT), " ").flatten()
    else:
        both = pa.array(list(chain.from_iterable(merges)), _TEXT)
    lefts = np.arange(0, len(both), 2)
    return both.take(lefts), both.take(lefts + 1)


def _as_bytes(tokens: pa.Array) -> pa.Array:
    """A character that spells no byte becomes 0xFF, which no text holds."""
    byte_of = np.full(CODE_POINTS, 0xFF, np.uint8)
    byte_of[list(map(ord, BYTE_SPELLINGS))] = range(256)
    points = np.frombuffer("".join(tokens.to_pylist()).encode("utf-32-le"), np.uint32)
    lengths = pc.utf8_length(tokens).to_numpy()
    return from_buffers(byte_of[points], np.concatenate([[0], np.cumsum(lengths)]))


def _joinable(left: pa.Array, right: pa.Array, shape: Shape) -> Array:
    """For each two bytes, whether a token can span them. Between others, a word may end."""
    before, after = (buffers(pc.replace_substring(side, MARKER, " ")) for side in (left, right))
    table = np.zeros((256, 256), np.uint8)
    table[before["data"][before["offsets"][1:] - 1], after["data"][after["offsets"][:-1]]] = 1
    table[:, 0x80:0xC0] = 1  # within a character
    if shape.splits_at_spaces:
        table[:, ord(" ")] = 0
    return table.T.ravel()  # by two bytes as a little-endian number
