"""The `tokenizers` library, which defines the right ids."""

from __future__ import annotations

from array import array
from functools import cached_property
from typing import Any

from dataprep_kit.core import heap
from dataprep_kit.core.ids import Ids, runs_of_about
from dataprep_kit.core.lazy import np
from dataprep_kit.models.tokens.definition import Definition
from dataprep_kit.models.tokens.engines.base import Engine

# Its encodings take about 100 bytes a token, so only this many characters go in at once.
_CHARACTERS = 1 << 17


class Reference(Engine):
    name = "reference"
    package = "tokenizers"

    def __init__(self, definition: Definition) -> None:
        self._definition = definition

    @cached_property
    def tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_buffer(self._definition.to_json())
        tokenizer.encode_special_tokens = not self._definition.parse_special_tokens
        heap.trim()  # loading a large vocabulary leaves a hundred megabytes free
        return tokenizer

    def id_count(self) -> int:
        """One more than the largest id."""
        largest = self.tokenizer.get_vocab_size(False) - 1
        if self._definition.model_type != "Unigram":  # its ids may have gaps
            largest = max(self._definition.model_setting("vocab").values(), default=0)
        return int(max(largest, *self.tokenizer.get_added_tokens_decoder(), 0) + 1)

    def encode(self, texts: list[str]) -> Ids:
        values, lengths = array("I"), []
        for run in runs_of_about(_CHARACTERS, [len(text) + 16 for text in texts]):
            batch = self.tokenizer.encode_batch_fast(texts[run], add_special_tokens=False)
            for encoding in batch:
                values.fromlist(ids := encoding.ids)
                lengths.append(len(ids))
        return Ids.of_lengths(np.frombuffer(values, np.uint32), lengths)
