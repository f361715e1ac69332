"""WordPiece through nanotoken."""

from __future__ import annotations

from dataprep_kit.core.ids import Ids
from dataprep_kit.models.tokens.definition import Definition
from dataprep_kit.models.tokens.engines.base import FastEngine
from dataprep_kit.models.tokens.engines.reference import Reference


class Nanotoken(FastEngine):
    name = package = "nanotoken"
    bytes_per_character = 40

    @staticmethod
    def fits(definition: Definition) -> bool:
        return definition.model_type == "WordPiece"

    def __init__(self, definition: Definition, reference: Reference) -> None:
        from nanotoken import WordPieceTokenizer

        super().__init__(definition, reference)
        plain = definition.to_json(post_processor=None, decoder=None).decode()
        self._tokenizer = WordPieceTokenizer.from_json(plain)

    def encode_trusted(self, texts: list[str]) -> Ids:
        return Ids(*self._tokenizer.encode_batch(texts, add_special_tokens=False, parallel=False))
