"""The special tokens that go before and after each document, and the one that pads."""

from __future__ import annotations

from dataclasses import dataclass

from dataprep_kit.core.errors import DataprepError, SourceLocation
from dataprep_kit.models.tokens.engines import Candidates, candidates_for
from dataprep_kit.models.tokens.loaded import LoadedTokenizer, TokenizerSpec, load


@dataclass(frozen=True)
class TokenChoice:
    """What the user asked for one special token, and the model's own token for that role."""

    role: str  # "bos", "eos" or "pad"
    add: bool | None  # None leaves it to the tokenizer
    chosen: str | None
    own: str | int | None


_NO_PAD = TokenChoice("pad", None, None, None)


@dataclass(frozen=True)
class SpecialTokens:
    """The ids to put around each document, and what else loading the tokenizer showed."""

    prefix: tuple[int, ...]
    suffix: tuple[int, ...]
    pad: int | None
    vocab_size: int
    engines: Candidates  # the fast ones that fit this tokenizer


def find_special_tokens(
    spec: TokenizerSpec, bos: TokenChoice, eos: TokenChoice, pad: TokenChoice = _NO_PAD
) -> SpecialTokens:
    """Turn the choices into ids. This loads the tokenizer, so a run calls it in a worker."""
    loaded = load(spec)
    prefix, suffix = added_by_tokenizer(loaded)
    prefix = _ids_for(spec, loaded, bos, prefix, required=bool(bos.add))
    suffix = _ids_for(spec, loaded, eos, suffix, required=True)
    engines = candidates_for(loaded.definition)
    largest = max([loaded.vocab_size - 1, *prefix, *suffix])
    padding = next(iter(suffix), None)
    if pad.chosen is not None:
        (padding,) = _ids_for(spec, loaded, pad, (), required=True)
    elif (own := _id_of(loaded, pad.own)) is not None:
        padding = own
    if padding is None:
        padding = _id_of(loaded, eos.own)
    return SpecialTokens(prefix, suffix, padding, largest + 1, engines)


def added_by_tokenizer(loaded: LoadedTokenizer) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The ids that the tokenizer's post-processor puts before and after a text."""
    from tokenizers import Tokenizer, models

    # A vocabulary of one word, with an id that nothing else has, shows where the text goes.
    marker = 2**31 - 1
    stand_in = Tokenizer(models.WordLevel({"a": marker}, "a"))
    if processor := loaded.reference.tokenizer.post_processor:
        stand_in.post_processor = processor
    ids = tuple(stand_in.encode("a").ids)
    return ids[: ids.index(marker)], ids[ids.index(marker) + 1 :]


def _id_of(loaded: LoadedTokenizer, token: str | int | None) -> int | None:
    if isinstance(token, str):
        token = loaded.reference.tokenizer.token_to_id(loaded.definition.spelling(token))
    return token if isinstance(token, int) and 0 <= token < loaded.vocab_size else None


def _ids_for(
    spec: TokenizerSpec,
    loaded: LoadedTokenizer,
    choice: TokenChoice,
    added: tuple[int, ...],
    required: bool,
) -> tuple[int, ...]:
    """`added` is what the tokenizer would put there by itself."""
    if choice.add is False:
        return ()
    if choice.chosen is None and (added or not required):
        return added
    token = choice.own if choice.chosen is None else choice.chosen
    if (number := _id_of(loaded, token)) is not None:
        return (number,)
    role = choice.role
    cause = f"its settings name no {role.upper()} token"
    if token is not None:
        cause = f"the {role.upper()} token {token!r} is not in its vocabulary"
    fix = f"Name one with --{role}-token" + (
        "." if role == "pad" else f", or pass --no-add-{role}."
    )
    raise DataprepError(cause, fix, SourceLocation(spec.name))
