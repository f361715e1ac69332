"""Token ids back to text, with special and trained tokens told apart from the rest."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby, takewhile

from dataprep_kit.core.digests import digest_of
from dataprep_kit.core.errors import DataprepError, SourceLocation
from dataprep_kit.core.manifest import WORKSPACE, Tokens
from dataprep_kit.models.tokens.definition import Definition
from dataprep_kit.models.tokens.files import TokenizerFiles, from_hub
from dataprep_kit.outputs.workspace import ASSETS
from dataprep_kit.storage import store_for
from dataprep_kit.validation.inspection.result import Segment

UNTRAINED = -100
Token = tuple[int, bool | None]  # an id, and whether it is trained on


class Decoder:
    def __init__(self, name: str, definition: bytes) -> None:
        from tokenizers import Tokenizer

        self.name = name
        try:
            self._tokenizer = Tokenizer.from_buffer(Definition.parse(definition, True).to_json())
        except Exception as error:  # `tokenizers` raises no narrower type
            cause = f"is not a tokenizer that `tokenizers` can load ({error!s:.200})"
            raise DataprepError(cause, "Give its tokenizer.json.", SourceLocation(name)) from None
        added = self._tokenizer.get_added_tokens_decoder()
        self._special = {number: token.content for number, token in added.items() if token.special}

    def segments(self, tokens: Sequence[Token]) -> Iterator[Segment]:
        for kind, run in groupby(tokens, lambda token: self._kind(token[0])):
            if kind == "text":
                yield from self._text(list(run))
            elif kind == "ids":
                yield from as_ids(list(run))
            else:
                yield from (Segment("special", self._special[n], trained) for n, trained in run)

    def _kind(self, number: int) -> str:
        if number in self._special:
            return "special"
        # The library leaves out ids that it does not know.
        known = 0 <= number < 2**32 and self._tokenizer.id_to_token(number) is not None
        return "text" if known else "ids"

    def _text(self, tokens: list[Token]) -> Iterator[Segment]:
        """Decoded as a whole, since one character may span trained and untrained tokens."""
        ids = [number for number, _ in tokens]
        whole = self._tokenizer.decode(ids, skip_special_tokens=False)
        taken = start = 0
        for trained, run in groupby(tokens, lambda token: token[1]):
            taken += len(list(run))
            so_far = self._tokenizer.decode(ids[:taken], skip_special_tokens=False)
            end = max(start, len(list(takewhile(bool, map(str.__eq__, whole, so_far)))))
            yield Segment("text", whole[start:end], trained)
            start = end


def as_ids(tokens: Sequence[Token]) -> Iterator[Segment]:
    for trained, run in groupby(tokens, lambda token: token[1]):
        yield Segment("ids", " ".join(str(number) for number, _ in run), trained)


def find_decoder(
    folder: str, made_with: Tokens | None, given: TokenizerFiles | None, notes: list[str]
) -> Decoder | None:
    """The tokenizer that made an output, wherever it is to be had, or else the given one."""
    if made_with and (definition := _original(folder, made_with, given, notes)):
        if given and given.definition_digest != made_with.digest:
            notes.append("--tokenizer was not used: another one made this output")
        return Decoder(made_with.tokenizer, definition)
    if given is None:
        notes.append("ids are shown as numbers; pass --tokenizer to decode them")
        return None
    if made_with:
        notes.append(f"--tokenizer differs from {made_with.tokenizer}, which made this output")
    return Decoder(given.name, given.definition)


def _original(
    folder: str, made_with: Tokens, given: TokenizerFiles | None, notes: list[str]
) -> bytes | None:
    if given and given.definition_digest == made_with.digest:
        return given.definition
    if made_with.digest.isalnum():
        store = store_for(folder)
        real = store.canonical(folder)
        for home in (real, os.path.dirname(real)):  # splits share their parent's workspace
            with suppress(OSError, DataprepError):
                content = store.read(os.path.join(home, WORKSPACE, ASSETS, made_with.digest))
                if content and digest_of(content) == made_with.digest:
                    return content
    if made_with.revision is None:  # it was a local one
        return None
    try:
        files = from_hub(made_with.tokenizer, made_with.revision, with_settings=False)
    except DataprepError as error:
        notes.append(f"the tokenizer could not be fetched: {error}")
        return None
    return files.definition if files.definition_digest == made_with.digest else None
