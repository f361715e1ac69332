"""The `tokenize` stage."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Literal

from dataprep_kit.core.errors import DataprepError
from dataprep_kit.core.manifest import PREFERENCE_COLUMNS
from dataprep_kit.core.tables.rows import ANSWERS_COLUMN, NO_TEMPLATE_COLUMN, SIDES_COLUMN
from dataprep_kit.formats.base import LABEL_COLUMN, TOKEN_COLUMN
from dataprep_kit.stages.base import ReadsText, Requirements

if TYPE_CHECKING:
    from dataprep_kit.formats.reading.sources import Source
    from dataprep_kit.stages.setup import Run, Setup


@dataclass(frozen=True)
class Tokenize(ReadsText):
    """Add `input_ids`, the token ids of each text. Rows with no text are dropped.

    Args:
        tokenizer: A model on the Hub, a folder or a tokenizer.json.
        column: The column with the text.
        add_bos: Start documents with BOS. Default: as the tokenizer does.
        add_eos: End documents with the tokenizer's closing token, or else the model's EOS.
        bos_token: Start documents with this token.
        eos_token: End documents with this token.
        pad_token: The token that a later `pack` pads with. Default: the model's, or EOS.
        parse_special_tokens: Let a special token's spelling in a text become that token.
        dtype: How ids are stored. Default: the output format's way.
        chat: The text is from `render_chat`. Add nothing around it, and add `labels`.
        max_length: The most tokens in a chat, or in a preference's prompt with one answer.
        revision: The tokenizer's branch, tag or commit on the Hub.
        engine: "reference" uses only the tokenizers library. The ids are the same.
        overlong: What becomes of a row that is past `max_length`.
        preference: The rows are from `render_preference`. Add `prompt_ids`, and `chosen_ids` and
            `rejected_ids` or else `completion_ids`, in place of `input_ids`.

    Example:
        Tokenize(tokenizer="openai-community/gpt2")
    """

    tokenizer: str
    column: str = "text"
    add_bos: bool | None = None
    add_eos: bool = True
    bos_token: str | None = None
    eos_token: str | None = None
    pad_token: str | None = None
    parse_special_tokens: bool = False
    dtype: Literal["auto", "uint16", "int32", "uint32"] = "auto"
    chat: bool = False
    max_length: int | None = None
    revision: str | None = field(default=None, compare=False)
    engine: Literal["auto", "reference"] = field(default="auto", compare=False)
    overlong: Literal["truncate", "drop"] = "truncate"
    preference: Literal["pairs", "unpaired"] | None = None

    makes_tokens = True

    def __post_init__(self) -> None:
        if self.chat and self.preference:
            raise DataprepError("tokenize cannot have both chat and preference", "Give one.")
        if self.max_length is not None and (not self.follows or self.max_length < 1):
            cause = "the max_length of tokenize is for chats, and must be at least 1"
            raise DataprepError(cause, "Leave it out.")

    @property
    def writes(self) -> Sequence[str]:
        if self.preference:
            return PREFERENCE_COLUMNS[self.preference]
        return (TOKEN_COLUMN, *[LABEL_COLUMN] * self.chat)

    @property
    def required_outputs(self) -> Sequence[str]:
        return self.writes

    @property
    def follows(self) -> str | None:
        return "render_chat" if self.chat else self.preference and "render_preference"

    @property
    def uses_up(self) -> Sequence[str]:
        own = ANSWERS_COLUMN if self.chat else SIDES_COLUMN
        return (own, NO_TEMPLATE_COLUMN) if self.follows else ()

    def requirements(self, sources: Sequence[Source]) -> Requirements:
        return Requirements(warm_up=partial(self._warm_up, sources))

    def _warm_up(self, sources: Sequence[Source], memory: int) -> Callable[[], None]:
        from dataprep_kit.formats.reading.tasks import decoded_size
        from dataprep_kit.models.tokens.preload import preload

        size = 0 if self.engine == "reference" else sum(map(decoded_size, sources))
        parses = self.parse_special_tokens or bool(self.follows)
        return partial(preload, self.tokenizer, self.revision, parses, size, memory)

    def stage_setup(self, run: Run) -> Setup:
        from dataprep_kit.stages.tokens.tokenize_setup import TokenizeSetup

        return TokenizeSetup(self, run)
