"""Turns spans of a text's characters into spans of its tokens."""

from __future__ import annotations

import unicodedata
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

from dataprep_kit.core.ids import Ids
from dataprep_kit.core.lazy import np
from dataprep_kit.models.tokens.loaded import TokenizerSpec, load

if TYPE_CHECKING:
    from numpy.typing import NDArray

_ADD_NOTHING = {"ByteLevel", "Split", "Digits", "Punctuation"}
_AFFIXES = ("unk_token", "continuing_subword_prefix", "end_of_word_suffix")


class Offsets:
    """Finds which tokens overlap given spans of a text, for one tokenizer.

    Both methods take `boundaries`, which are positions of characters: a span's start, its end, the
    next span's start, and so on. They return the same, as positions of tokens.
    """

    def __init__(self, spec: TokenizerSpec) -> None:
        self._loaded = load(spec)
        definition = self._loaded.definition
        self._composes = bool(definition.normalizers)
        self._absorbing = {
            token["id"]
            for token in definition.added_tokens
            if (token.get("lstrip") or token.get("rstrip")) and token["content"].strip()
        }

    def by_widths(
        self, texts: list[str], ids: Ids, boundaries: Ids
    ) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """Add up the tokens' lengths, which is fast. It takes many texts at once.

        Also returns which texts their tokens spell. Only for those are the positions right.
        """
        found = boundaries.values.astype(np.int64)
        if self._widths is None:
            return found, np.zeros(len(texts), bool)
        sizes = list(map(len, texts))
        for index, text in enumerate(texts):
            if text.isascii():
                continue
            if self._composes and not unicodedata.is_normalized("NFC", text):
                sizes[index] = -1
                continue
            own = slice(*boundaries.offsets[index : index + 2])
            parts = (text[a:b] for a, b in pairwise([0, *found[own].tolist(), len(text)]))
            *found[own], sizes[index] = accumulate(len(part.encode()) for part in parts)
        starts = np.zeros(len(ids.values) + 1, np.int64)
        np.cumsum(self._widths[ids.values], out=starts[1:])
        text_starts, counts = starts[ids.offsets], np.diff(boundaries.offsets)
        found += np.repeat(text_starts[:-1], counts)
        found = _overlapping(starts[:-1], starts[1:], found) - np.repeat(ids.offsets[:-1], counts)
        # These tokenizers can lose bytes but never add any, so equal sizes mean none were lost.
        return found, np.diff(text_starts) == sizes

    def by_reference(self, text: str, boundaries: NDArray[Any]) -> NDArray[np.int64]:
        """Tokenize the text again to get its offsets. This is slow, but always works."""
        encoding = self._untrimmed.encode(text, add_special_tokens=False)
        offsets = np.array(encoding.offsets, np.int64).reshape(-1, 2)
        # Some tokens absorb the spaces beside them. A header that absorbs the first space of an
        # answer must not become part of that answer.
        if self._absorbing:
            for index in np.flatnonzero(np.isin(encoding.ids, list(self._absorbing))):
                start, end = offsets[index]
                taken = text[start:end]
                offsets[index] = end - len(taken.lstrip()), start + len(taken.rstrip())
        return _overlapping(offsets[:, 0], offsets[:, 1], boundaries)

    @cached_property
    def _widths(self) -> NDArray[np.int64] | None:
        """Each token's length in bytes, or None if the tokenizer may add to the text."""
        definition = self._loaded.definition
        steps = definition.pre_tokenizers
        kinds = [step["type"] for step in steps]
        if (
            definition.model_type != "BPE"
            or kinds.count("ByteLevel") != 1
            or not _ADD_NOTHING.issuperset(kinds)
            or any(step.get("add_prefix_space") for step in steps)
            or any(step["type"] != "NFC" for step in definition.normalizers)
            or any(map(definition.model_setting, (*_AFFIXES, "byte_fallback")))
        ):
            return None
        tokenizer = self._loaded.reference.tokenizer
        vocabulary = tokenizer.get_vocab(with_added_tokens=False)
        widths = np.zeros(self._loaded.vocab_size, np.int64)
        widths[list(vocabulary.values())] = list(map(len, vocabulary))
        for number, token in tokenizer.get_added_tokens_decoder().items():
            widths[number] = len(token.content.encode())
        return widths

    @cached_property
    def _untrimmed(self) -> Any:
        """The tokenizer, less any post-processor that would trim spaces from the offsets."""
        from tokenizers import Tokenizer

        definition = self._loaded.definition
        if "trim_offsets" not in str(definition.settings.get("post_processor")):
            return self._loaded.reference.tokenizer
        return Tokenizer.from_buffer(definition.to_json(post_processor=None))


def _overlapping(
    starts: NDArray[Any], ends: NDArray[Any], boundaries: NDArray[Any]
) -> NDArray[np.int64]:
    found = np.empty(len(boundaries), np.int64)
    found[::2] = ends.searchsorted(boundaries[::2], "right")
    found[1::2] = starts.searchsorted(boundaries[1::2], "left")
    return found


@lru_cache(maxsize=8)
def offsets_for(spec: TokenizerSpec) -> Offsets:
    """Return this process's `Offsets` for a tokenizer."""
    return Offsets(spec)
