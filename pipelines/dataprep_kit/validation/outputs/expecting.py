"""What an output's shards must be like, given its manifest and the options in it."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from dataprep_kit.core.digests import digest_of
from dataprep_kit.core.manifest import WORKSPACE, Manifest, Tokens
from dataprep_kit.core.read_settings import ReadSettings
from dataprep_kit.formats import format_of
from dataprep_kit.formats.base import LENGTHS_COLUMN
from dataprep_kit.formats.cache import FORMAT as CACHE
from dataprep_kit.formats.checks.shards import Expected, TokenRules
from dataprep_kit.outputs.workspace import ASSETS
from dataprep_kit.storage import store_for
from dataprep_kit.validation.outputs.check_shard import NO_FORMAT

if TYPE_CHECKING:
    from dataprep_kit.validation.options import VerifyOptions

_MOST_EXPANSION = 50_000  # past what any codec that dataprep writes can reach
_SINGLE_CHARACTER_KEY = re.compile(r'[{,]\s*"(?:[^"\\]|\\u....|\\.)"\s*:')


def expected_of(folder: str, manifest: Manifest, options: VerifyOptions) -> Expected:
    compressed = manifest.options.get("compression") != "none"
    # The highest limits that the commands allow, so that anything they wrote can be read.
    settings = ReadSettings(
        max_record_size=1 << 30,
        max_depth=200,
        max_columns=10**9,
        max_expansion=_MOST_EXPANSION if compressed else 1,
    )
    unlisted = msgspec.structs.replace(manifest, shards=[], inputs=[], splits=[])
    is_cache = manifest.format == CACHE.name
    return Expected(
        manifest.format if format_of(manifest.format).checks else NO_FORMAT,
        settings,
        columns=tuple(column.name for column in manifest.columns),
        tokens=None if is_cache else _token_rules(folder, manifest),
        vectors=manifest.vectors,
        cache=unlisted if is_cache else None,
        every_page=bool(options.deep or options.html),
        profiled=bool(options.html),
        text_column=str(manifest.options.get("text_column", "text")),
    )


def _token_rules(folder: str, manifest: Manifest) -> TokenRules | None:
    if (tokens := manifest.tokenizer) is None:
        return None
    marks_documents = format_of(manifest.format).holds_lengths
    has_lengths = marks_documents and any(c.name == LENGTHS_COLUMN for c in manifest.columns)
    unmarked = tokens.seq_len and not has_lengths and not (tokens.prefix and tokens.suffix)
    definition, packed = _definition(folder, tokens), _parameters(manifest, "pack")
    limit = (_parameters(manifest, "tokenize") or {}).get("max_length")
    return TokenRules(
        tokens.vocab_size,
        tokens.dtype,
        tokens.prefix,
        tokens.suffix,
        tokens.pad,
        tokens.seq_len,
        padded=tokens.padded,
        concatenated=packed is not None and packed.get("packing") != "best-fit" and not tokens.chat,
        chat=tokens.chat,
        preference=tokens.id_columns if tokens.preference else (),
        max_length=limit if type(limit) is int else None,
        has_lengths=has_lengths and bool(tokens.seq_len),
        repeats=_repeats(definition, manifest, tokens),
        empty_looks_doubled=bool(unmarked) and not (definition and _keeps_every_byte(definition)),
    )


class _Added(msgspec.Struct):
    id: int
    special: bool = False
    content: str = ""


class _Model(msgspec.Struct):
    type: str = ""
    unk_token: str | None = None
    unk_id: int | None = None
    vocab: msgspec.Raw = msgspec.Raw(b"{}")


class _Step(msgspec.Struct):
    type: str = ""
    behavior: str = ""
    pretokenizers: list[_Step] = []


class _Definition(msgspec.Struct):
    model: _Model
    added_tokens: list[_Added] = []
    normalizer: _Step | None = None
    pre_tokenizer: _Step | None = None


def _keeps_every_byte(definition: _Definition) -> bool:
    """Whether every text that is not empty encodes to at least one token."""
    split = definition.pre_tokenizer or _Step()
    kinds = {s.type if s.behavior != "Removed" else "" for s in split.pretokenizers or [split]}
    if "ByteLevel" not in kinds or not kinds <= {"ByteLevel", "Split", "Digits"}:
        return False
    if definition.normalizer and definition.normalizer.type != "NFC":
        return False
    # They come first, and decoding the whole vocabulary would be a tenth of verify's start-up.
    singles = _SINGLE_CHARACTER_KEY.finditer(str(definition.model.vocab, "utf-8", "replace"))
    return len(list(islice(singles, 256))) == 256


def _repeats(
    definition: _Definition | None, manifest: Manifest, tokens: Tokens
) -> Literal["anywhere", "doubled", "nowhere"]:
    """Where an extra delimiter is a fault. See `TokenRules.repeats`."""
    tokenized, marks = _parameters(manifest, "tokenize"), {*tokens.prefix, *tokens.suffix}
    options = tokenized or {}
    if not marks or options.get("parse_special_tokens"):
        return "nowhere"
    if definition:
        model = definition.model
        never_from_text = {
            token.id
            for token in definition.added_tokens
            if token.special and token.content != model.unk_token and token.id != model.unk_id
        }
        if not marks <= never_from_text:
            return "nowhere"
        sure = model.type != "WordLevel"  # which looks a special token up like any word
    else:
        sure = not (options.get("bos_token") or options.get("eos_token"))
    # Ids that were read from another output may have been made with --parse-special-tokens.
    return "anywhere" if sure and tokenized is not None else "doubled"


def _parameters(manifest: Manifest, stage: str) -> dict[str, Any] | None:
    """Those of a built-in stage. None if there is none, or a user's code may have undone it."""
    for record in reversed(manifest.stages or ()):
        if record.code:
            break
        if record.name == stage:
            return record.parameters
    return None


def _definition(folder: str, tokens: Tokens) -> _Definition | None:
    store = store_for(folder)
    real = store.canonical(folder)
    for home in (real, os.path.dirname(real)) if tokens.digest.isalnum() else ():
        with suppress(OSError, ValueError, RecursionError):
            content = store.read(os.path.join(home, WORKSPACE, ASSETS, tokens.digest))
            if content and digest_of(content) == tokens.digest:
                return msgspec.json.decode(content, type=_Definition)
    return None
