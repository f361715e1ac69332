"""Where a text can be cut so that its parts' ids, end to end, are the ids of the whole.

That is so where every step of the tokenizer would make a boundary anyway. Steps that are not
known here allow no cut.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from dataprep_kit.models.tokens import patterns
from dataprep_kit.models.tokens.definition import Definition

# Letters that no normalizer turns into something else and that join no grapheme with a space:
# Latin, Greek, Cyrillic, Hebrew, Arabic, Devanagari, Thai, kana, Han and Hangul.
_LETTER = (
    "[A-Za-z\xc0-\xd6\xd8-\xf6\xf8-\xff\u03b1-\u03c9\u0410-\u044f\u05d0-\u05ea\u0627-\u063a"
    "\u0641-\u064a\u0915-\u0928\u0e01-\u0e2e\u3041-\u3096\u30a1-\u30fa\u4e00-\u9fa5\uac00-\ud7a3]"
)
_BEFORE_SPACE = f"(?<={_LETTER})(?= {_LETTER})"
_AFTER_NEWLINE = f"(?<=[!-~\u3002]\n)(?={_LETTER})|(?<={_LETTER}\n)(?={_LETTER})"
_LOCAL_NORMALIZERS = {"NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "BertNormalizer"}
_DROP_SPACES = {"Whitespace", "WhitespaceSplit", "BertPreTokenizer"}
_ONLY_SPLIT_FURTHER = {"Digits", "Punctuation", *_DROP_SPACES}
_WORD_PATTERNS = {patterns.GPT2, patterns.LLAMA3, patterns.QWEN}


def normalizes_locally(definition: Definition) -> bool:
    """Whether a word is normalized the same whatever lies beyond the spaces around it."""
    return all(
        step["type"] in (*_LOCAL_NORMALIZERS, "Precompiled")
        or (step["type"], step.get("pattern"), step.get("content"))
        == ("Replace", {"Regex": " {2,}"}, " ")
        for step in definition.normalizers
    )


def cut_pattern(definition: Definition) -> re.Pattern[str] | None:
    """A pattern that matches, with no width, where a cut is safe. None if nowhere is."""
    for token in definition.matched_tokens:
        content = token["content"]
        # A letter follows every cut, so a token like <mask> takes no space across one.
        strips_left = token.get("lstrip") and not content.startswith(("<", "["))
        if token.get("rstrip") or strips_left or re.search(r"\S\s|\s\S", content):
            return None
    steps = definition.pre_tokenizers
    splitters = [number for number, step in enumerate(steps) if _splits_words(step)]
    if not normalizes_locally(definition) or not splitters:
        return None
    before, splitter = steps[: splitters[0]], steps[splitters[0]]
    if any(step["type"] not in _ONLY_SPLIT_FURTHER for step in before):
        return None
    # "first" marks only the start of the text, which a cut would multiply.
    if any(step.get("prepend_scheme") == "first" for step in steps[splitters[0] + 1 :]):
        return None
    adds_space = splitter["type"] == "Metaspace" or splitter.get("add_prefix_space")
    keeps_newlines = all(step["type"] in _LOCAL_NORMALIZERS for step in definition.normalizers)
    if splitter["type"] in _DROP_SPACES or (keeps_newlines and not adds_space):
        return re.compile(f"{_BEFORE_SPACE}|{_AFTER_NEWLINE}")
    return re.compile(_BEFORE_SPACE)


def _splits_words(step: dict[str, Any]) -> bool:
    if step["type"] == "Split":
        isolates = step["behavior"] == "Isolated" and not step.get("invert")
        return isolates and step["pattern"].get("Regex") in _WORD_PATTERNS
    flag = {"ByteLevel": "use_regex", "Metaspace": "split"}.get(step["type"])
    return step.get(flag, True) if flag else step["type"] in _DROP_SPACES


def split_text(text: str, pattern: re.Pattern[str] | None, length: int) -> Iterator[str]:
    """The text, cut at the first safe place after every `length` characters."""
    start = 0
    while pattern and (cut := pattern.search(text, start + length)):
        yield text[start : cut.start()]
        start = cut.start()
    yield text[start:]
