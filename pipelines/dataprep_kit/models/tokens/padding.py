"""From a text's ids to a row of fixed length, as transformers truncates and pads."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from dataprep_kit.core.errors import DataprepError, SourceLocation
from dataprep_kit.core.lazy import np
from dataprep_kit.models.tokens.engines import Candidates
from dataprep_kit.models.tokens.loaded import TokenizerSpec, load
from dataprep_kit.models.tokens.lock import tokenizer_lock
from dataprep_kit.models.tokens.special_tokens import TokenChoice, find_special_tokens

if TYPE_CHECKING:
    from numpy.typing import NDArray


@dataclass(frozen=True)
class Padding:
    length: int
    opening: tuple[int, ...]
    closing: tuple[int, ...]  # the suffix, then what the tokenizer adds
    pad: int
    pads_left: bool
    cuts_left: bool

    def apply(
        self, values: NDArray[np.int32], offsets: NDArray[np.int32]
    ) -> tuple[NDArray[np.int32], NDArray[np.bool_], NDArray[np.bool_]]:
        """The ids, the mask, and which texts were truncated."""
        lengths, opening, closing = np.diff(offsets), len(self.opening), len(self.closing)
        kept = np.minimum(lengths, self.length - opening - closing)
        used = (opening + kept + closing)[:, None]
        # Each place's number among the row's real tokens, and then among those of its text.
        real = np.arange(self.length) - (self.length - used) * self.pads_left
        own = real - opening
        mask = (real >= 0) & (real < used)
        ids = np.full(mask.shape, self.pad, np.int32)
        starts = offsets[:-1] + (lengths - kept) * self.cuts_left
        in_text = (own >= 0) & (own < kept[:, None])
        ids[in_text] = values[(starts[:, None] + own)[in_text]]
        ids[mask & ~in_text] = np.tile(self.opening + self.closing, len(lengths))
        return ids, mask, kept < lengths


@dataclass(frozen=True)
class PaddingRequest:
    length: int
    pads_left: bool
    cuts_left: bool
    suffix: str | None
    pad: TokenChoice
    eos: str | int | None
    add_special_tokens: bool  # a chat template writes its own special tokens

    def resolve(self, spec: TokenizerSpec, literals: Sequence[str]) -> tuple[Padding, Candidates]:
        """Runs in a worker. `literals` are the templates' texts. Also names the fast engines."""
        loaded, place = load(spec), SourceLocation(spec.name)
        with tokenizer_lock(tokenizer := loaded.reference.tokenizer):
            bos, eos = (
                TokenChoice("bos", None, None, None),
                TokenChoice("eos", False, None, self.eos),
            )
            special = find_special_tokens(spec, bos, eos, self.pad)
            added = tuple(tokenizer.encode("").ids) if self.add_special_tokens else ()
        opening, closing = added[: len(special.prefix)], added[len(special.prefix) :]
        if special.pad is None:
            raise DataprepError("its settings name no PAD token", "Give --pad-token.", place)
        for token in () if spec.parse_special_tokens else loaded.definition.added_tokens:
            if token.get("special") and any(token["content"] in text for text in literals):
                cause = f"a template spells its special token {token['content']!r}"
                raise DataprepError(cause, "Pass --parse-special-tokens, or use --suffix.", place)
        if self.suffix:
            parsing = load(replace(spec, parse_special_tokens=True)).reference.tokenizer
            with tokenizer_lock(parsing):
                closing = (*parsing.encode(self.suffix, add_special_tokens=False).ids, *closing)
        if self.length <= (fixed := len(opening) + len(closing)):
            cause = f"its special tokens and --suffix leave no room in --max-length {self.length}"
            raise DataprepError(cause, f"Give more than {fixed}.", place)
        padding = Padding(
            self.length, opening, closing, special.pad, self.pads_left, self.cuts_left
        )
        return padding, special.engines
