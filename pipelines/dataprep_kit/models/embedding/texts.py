"""From texts to the ids that the model gets: with the prompt and special tokens, truncated."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from dataprep_kit.core.ids import Ids
from dataprep_kit.core.lazy import np, pa
from dataprep_kit.core.tables.rows import Rows
from dataprep_kit.core.tables.schema import single_array
from dataprep_kit.formats.base import TOKEN_COLUMN
from dataprep_kit.models.tokens.cutting import split_text
from dataprep_kit.models.tokens.encoding import TokenEncoder
from dataprep_kit.models.tokens.engines import Candidates, candidates_for
from dataprep_kit.models.tokens.loaded import TokenizerSpec, load
from dataprep_kit.models.tokens.lock import tokenizer_lock
from dataprep_kit.models.tokens.special_tokens import added_by_tokenizer

if TYPE_CHECKING:
    from numpy.typing import NDArray

_CHARACTERS_PER_TOKEN = 8  # nearly always enough; where it is not, more is read


@dataclass(frozen=True)
class AddedTokens:
    """What a tokenizer makes of the prompt, and puts around every text."""

    prefix: tuple[int, ...]
    suffix: tuple[int, ...]
    prompt_tokens: int
    prompt_span: int  # from the first token, as sentence-transformers counts it for pooling
    engines: Candidates


def find_added_tokens(tokenizer: TokenizerSpec, prompt: str) -> AddedTokens:
    loaded = load(tokenizer)
    prefix, suffix = added_by_tokenizer(loaded)
    alone = loaded.reference.encode([prompt]).values.tolist()
    with_special = [*prefix, *alone, *suffix]
    special = {token["id"] for token in loaded.definition.added_tokens if token.get("special")}
    span = len(with_special) - (with_special[-1] in special) if prompt and with_special else 0
    engines = candidates_for(loaded.definition)
    return AddedTokens(prefix, suffix, len(alone), span, engines)


@dataclass(frozen=True)
class Texts:
    tokenizer: TokenizerSpec
    engine: str
    prompt: str
    added: AddedTokens
    max_length: int
    cuts_left: bool
    memory: int
    left_out: int | None = None  # an id that the model never gets

    @property
    def room(self) -> int:
        """For the prompt and the text."""
        return self.max_length - len(self.added.prefix) - len(self.added.suffix)

    def ids(self, texts: list[str], rows: Rows) -> tuple[Ids, NDArray[np.bool_]]:
        """The ids, and which texts were cut. `rows` says where each text came from."""
        ids = self.starts(texts, rows)
        lengths = np.diff(ids.offsets)
        kept = lengths.clip(max=self.room)
        if (cut := kept < lengths).any():
            starts = ids.offsets[1:] - kept if self.cuts_left else ids.offsets[:-1]
            places = np.arange(kept.sum()) + np.repeat(starts - (np.cumsum(kept) - kept), kept)
            ids = Ids.of_lengths(ids.values[places], kept)
        return ids.framed(self.added.prefix, self.added.suffix, "int32"), cut

    def starts(self, texts: list[str], rows: Rows, reach: int = _CHARACTERS_PER_TOKEN) -> Ids:
        """The ids of the prompt and each text, or of enough of it to be more than fit."""
        whole = [self.prompt + text for text in texts] if self.prompt else texts
        cuts = None if self.cuts_left else load(self.tokenizer).cuts
        length = reach * self.max_length
        heads = [
            next(split_text(text, cuts, length)) if len(text) > length else text for text in whole
        ]
        ids = self._encode(heads, rows)
        shortened = np.array([len(head) < len(text) for head, text in zip(heads, whole)])
        too_short = shortened & (np.diff(ids.offsets) <= self.room)
        if not too_short.any():
            return ids
        again = np.flatnonzero(too_short)
        longer = self.starts([texts[n] for n in again], rows.where(too_short), 8 * reach)
        order: NDArray[Any] = np.arange(len(texts))
        order[again] = len(texts) + np.arange(len(again))
        return Ids.concatenate([ids, longer]).take(order)

    def _encode(self, texts: list[str], rows: Rows) -> Ids:
        column = pa.array(texts, pa.large_string())
        plain = Rows(
            pa.table({"text": column}), rows.origins, rows.drop_counts, (), (column, texts)
        )
        tokenize = TokenEncoder(self.tokenizer, self.engine, "text", (), (), "int32", self.memory)
        with tokenizer_lock(load(self.tokenizer).reference.tokenizer):
            ids = single_array(tokenize.add_ids(plain).table[TOKEN_COLUMN])
        values, offsets = ids.values.to_numpy(), ids.offsets.to_numpy().astype(np.int64)
        if self.left_out is not None:
            gaps = np.flatnonzero(values == self.left_out)
            values, offsets = np.delete(values, gaps), offsets - np.searchsorted(gaps, offsets)
        return Ids(values, offsets)
