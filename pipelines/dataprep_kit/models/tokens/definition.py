"""A tokenizer.json as every engine must read it: whole documents, and no chance or control."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from dataprep_kit.core.digests import digest_of, digest_of_value

# Put before a special token's spelling to keep it from matching. No text holds noncharacters
# in this order, and a word of a Unigram or WordPiece model holds no space.
_UNMATCHABLE = "\U0010ffff \ufffe"
_Fields = dict[str, msgspec.Raw]
# Scores keep their spelling, since parsers may round two spellings of one float differently.
_SCORED_PIECE = msgspec.json.Decoder(tuple[str, msgspec.Raw])


@dataclass(frozen=True)
class Definition:
    """The vocabulary is large, so it stays undecoded unless it has to change."""

    settings: dict[str, Any]
    model: _Fields
    parse_special_tokens: bool

    @classmethod
    def parse(cls, data: bytes, parse_special_tokens: bool) -> Definition:
        fields = msgspec.json.decode(data.removeprefix(b"\xef\xbb\xbf"), type=_Fields)
        model = msgspec.json.decode(fields.pop("model"), type=_Fields)
        settings = {name: msgspec.json.decode(raw) for name, raw in fields.items()}
        settings.update(truncation=None, padding=None)
        if "dropout" in model:
            model["dropout"] = msgspec.Raw(b"null")
        return cls(settings, model, parse_special_tokens)

    @property
    def digest(self) -> str:
        vocabulary = {name: digest_of(memoryview(raw)) for name, raw in self.model.items()}
        return digest_of_value(self.settings, vocabulary, self.parse_special_tokens)

    def model_setting(self, name: str) -> Any:
        return msgspec.json.decode(self.model[name]) if name in self.model else None

    @cached_property
    def model_type(self) -> str:
        """Older files do not say."""
        if "type" in self.model:
            return str(self.model_setting("type"))
        hints = {"merges": "BPE", "unk_id": "Unigram", "max_input_chars_per_word": "WordPiece"}
        return next((kind for key, kind in hints.items() if key in self.model), "WordLevel")

    @property
    def added_tokens(self) -> list[dict[str, Any]]:
        return list(self.settings.get("added_tokens") or [])

    @property
    def matched_tokens(self) -> list[dict[str, Any]]:
        """The added tokens that are looked for in a document."""
        return [t for t in self.added_tokens if self.parse_special_tokens or not t.get("special")]

    @property
    def normalizers(self) -> list[dict[str, Any]]:
        return list(_steps(self.settings.get("normalizer"), "normalizers"))

    @property
    def pre_tokenizers(self) -> list[dict[str, Any]]:
        return list(_steps(self.settings.get("pre_tokenizer"), "pretokenizers"))

    @property
    def hides_special_tokens(self) -> bool:
        """A flag keeps BPE from matching them. Other models would find them in the vocabulary."""
        return not self.parse_special_tokens and self.model_type != "BPE"

    def spelling(self, token: str) -> str:
        """What a token is called in the result of `to_json`."""
        special = any(t["content"] == token and t.get("special") for t in self.added_tokens)
        return _UNMATCHABLE + token if self.hides_special_tokens and special else token

    def to_json(self, **changes: Any) -> bytes:
        settings, model = self.settings | changes, dict[str, Any](self.model)
        if self.hides_special_tokens:
            hidden = {t["content"]: self.spelling(t["content"]) for t in self.added_tokens}
            settings["added_tokens"] = [
                token
                | {"content": hidden[token["content"]]}
                | ({"normalized": False} if token.get("special") else {})
                for token in self.added_tokens
            ]
            model["vocab"] = self._vocabulary(hidden)
            if (unknown := self.model_setting("unk_token")) in hidden:
                model["unk_token"] = hidden[unknown]
        return msgspec.json.encode(settings | {"model": model})

    def _vocabulary(self, renames: dict[str, str]) -> Any:
        if self.model_type != "Unigram":
            return {
                renames.get(piece, piece): n for piece, n in self.model_setting("vocab").items()
            }
        entries: list[Any] = msgspec.json.decode(self.model["vocab"], type=list[msgspec.Raw])
        for index, (piece, score) in enumerate(map(_SCORED_PIECE.decode, entries)):
            if piece in renames:
                entries[index] = (renames[piece], score)
        return entries


def _steps(step: dict[str, Any] | None, key: str) -> Iterator[dict[str, Any]]:
    if step and step.get("type") == "Sequence":
        for inner in step[key]:
            yield from _steps(inner, key)
    elif step:
        yield step
