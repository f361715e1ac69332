"""What a tokenizer does, in the terms of this engine, if it does nothing else."""

from __future__ import annotations

from typing import Any, NamedTuple

from dataprep_kit.models.tokens import patterns
from dataprep_kit.models.tokens.definition import Definition
from dataprep_kit.models.tokens.engines.compiled import constants as c

MARKER = "\u2581"  # SentencePiece's spelling of a space
_Steps = list[dict[str, Any]]

_SPLITTERS = {
    patterns.GPT2: c.GPT2,
    patterns.LLAMA3: c.LLAMA3,
    patterns.QWEN: c.QWEN,
    patterns.O200K: c.O200K,
}
# They treat a character the same wherever it stands, unless a mark or the like is near.
_BY_CHARACTER = {"NFC", "NFD", "NFKC", "NFKD", "Lowercase", "Precompiled"}
_PREPENDS = {"type": "Prepend", "prepend": MARKER}
_MARKS_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": MARKER}
_JOINS_SPACES = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}
_JOINS_WHITESPACE = {"type": "Replace", "pattern": {"Regex": r"\s+"}, "content": " "}


class Shape(NamedTuple):
    """The fields after `model` are in the order in which they act."""

    splitter: int
    model: int
    normalizers: _Steps
    joins_spaces: bool = False
    # The normalizer turns spaces into markers. Here markers become spaces, which are shorter.
    marks_spaces: bool = False
    prepends: bool = False  # the normalizer puts a marker before each segment
    metaspace: bool = False  # spaces become markers only now, after added tokens are found
    adds_space: str = "never"  # before a segment that has none: "always", or for the "first"
    splits_at_spaces: bool = False


def shape_of(definition: Definition) -> Shape | None:
    # With these, nearly every chat would go to the reference.
    if any(token.get("rstrip") for token in definition.matched_tokens):
        return None
    shape = None
    if definition.model_type == "Unigram":
        shape = _unigram(definition.normalizers, definition.pre_tokenizers)
    elif definition.model_type == "BPE" and not definition.model_setting(
        "continuing_subword_prefix"
    ):
        shape = _byte_bpe(definition) or _character_bpe(definition)
    known = shape and all(step["type"] in _BY_CHARACTER for step in shape.normalizers)
    return shape if known else None


def _types(steps: _Steps) -> list[str]:
    return [step["type"] for step in steps]


def _prepend_scheme(step: dict[str, Any]) -> str | None:
    """Of a Metaspace step with the usual marker. Older files have a flag in its place."""
    if step["type"] != "Metaspace" or step["replacement"] != MARKER:
        return None
    usual = "never" if step.get("add_prefix_space") is False else "always"
    return str(step.get("prepend_scheme") or usual)


def _without_last(steps: _Steps, last: dict[str, Any]) -> tuple[_Steps, bool]:
    return (steps[:-1], True) if steps[-1:] == [last] else (steps, False)


def _unigram(normalizers: _Steps, steps: _Steps) -> Shape | None:
    if _types(steps) not in (["Metaspace"], ["WhitespaceSplit", "Metaspace"]):
        return None
    if _prepend_scheme(steps[-1]) != "always" or steps[-1].get("split") is False:
        return None
    splitter = c.MARKERS if len(steps) == 1 else c.MARKERS_AND_SPACES
    return Shape(splitter, c.UNIGRAM, *_without_last(normalizers, _JOINS_SPACES))


def _byte_bpe(definition: Definition) -> Shape | None:
    normalizers, steps = definition.normalizers, definition.pre_tokenizers
    if definition.model_setting("ignore_merges") and definition.model_setting("end_of_word_suffix"):
        return None
    if _types(steps) == ["ByteLevel"] and steps[0].get("use_regex", True):
        adds_space = "always" if steps[0]["add_prefix_space"] else "never"
        return Shape(c.GPT2, c.BYTE_BPE, normalizers, adds_space=adds_space)
    if _types(steps) != ["Split", "ByteLevel"] or steps[1]["add_prefix_space"]:
        return None
    pattern, how = steps[0]["pattern"].get("Regex"), (steps[0]["behavior"], steps[0]["invert"])
    splits_again = steps[1].get("use_regex", True)
    if pattern in _SPLITTERS and how == ("Isolated", False) and not splits_again:
        return Shape(_SPLITTERS[pattern], c.BYTE_BPE, normalizers)
    spaced = any(len(f".{token['content']}.".split()) > 1 for token in definition.added_tokens)
    if pattern in patterns.CLIP and how == ("Removed", True) and not spaced:
        # Whitespace is dropped, so joining it changes nothing; and a second split finds no more.
        return Shape(c.CLIP, c.BYTE_BPE, [n for n in normalizers if n != _JOINS_WHITESPACE])
    return None


def _character_bpe(definition: Definition) -> Shape | None:
    if definition.model_setting("ignore_merges") or definition.model_setting("end_of_word_suffix"):
        return None
    normalizers, marks = _without_last(definition.normalizers, _MARKS_SPACES)
    steps = definition.pre_tokenizers
    # Gemma splits at spaces when none is left.
    idle = all(step.get("pattern") == {"String": " "} and not step.get("invert") for step in steps)
    if marks and idle:
        normalizers, prepends = _without_last(normalizers, _PREPENDS)
        return Shape(c.UNMERGEABLE, c.CHARACTER_BPE, normalizers, False, True, prepends)
    scheme = _prepend_scheme(steps[0]) if len(steps) == 1 and not marks else None
    # "first" goes by the place in the text before it was normalized.
    if scheme is None or (scheme == "first" and normalizers):
        return None
    return Shape(
        c.UNMERGEABLE,
        c.CHARACTER_BPE,
        normalizers,
        metaspace=True,
        adds_space=scheme,
        splits_at_spaces=steps[0].get("split") is not False,
    )
