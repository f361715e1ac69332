"""The compiled engine gives the reference's ids for every shape of tokenizer that it takes."""

import json
import os
import random
import subprocess
import sys
from functools import cache
from pathlib import Path

import pyarrow as pa
import pytest
from tokenizers import AddedToken, Regex, Tokenizer, models, trainers
from tokenizers import normalizers as n
from tokenizers import pre_tokenizers as p

from dataprep_kit.models.tokens import patterns
from dataprep_kit.models.tokens.definition import Definition
from dataprep_kit.models.tokens.engines import FAST_ENGINES, Reference, candidates_for
from dataprep_kit.models.tokens.engines.compiled import encoder, vocabulary
from dataprep_kit.models.tokens.probe import probe_texts
from support import documents, jsonl, write
from support.tokenizing import GPT2, PYTHIA, T5, XLMR, awkward_texts, hub_file, ids_of, plain_ids

pytestmark = pytest.mark.torch  # numba is not among the quick tests' packages

Compiled = FAST_ENGINES["compiled"]
FLAN = "google/flan-t5-small"
_ATOMS = [
    *(
        "a",
        "b",
        "A",
        "B",
        "ǅ",
        "中",
        "ʰ",
        "\u0301",
        "'",
        "s",
        "S",
        "ſ",
        "t",
        "re",
        "LL",
        "ve",
        "1",
        "٣",
    ),
    *(
        " ",
        " ",
        "  ",
        "\n",
        "\r",
        "\t",
        "\xa0",
        "\u3000",
        "▁",
        ".",
        "/",
        "<|",
        "<x>",
        "<s>",
        "é",
        "İ",
    ),
]


def _dense(count, seed):
    """Every order of the few characters that the patterns tell apart."""
    rng = random.Random(seed)
    return ["".join(rng.choices(_ATOMS, k=rng.randint(0, 14))) for _ in range(count)]


def _ascii(count, seed):
    """Long enough to fill the windows that are split at once, with runs that cross their edges."""
    rng = random.Random(seed)
    atoms = [*"aabAB119  \n\n\r\t\x0b\x1c.//'`{@[:", "s", "re", "'s", " " * 9, "\n" * 5, "7" * 5]
    return [
        "".join(
            rng.choices(
                rng.sample(atoms, rng.randint(2, 12)) + ["\xa0", "中"] * (n % 5 == 0),
                k=rng.randint(1, 90),
            )
        )
        for n in range(count)
    ]


LONG = [
    " " * 30_000,
    "ab" * 20_000,
    "中a" * 500 + "'s",
    "\n".join(documents(200)),
    *(("abba" * 40)[:length] for length in (29, 30, 31, 32, 33, 62, 63, 64, 65, 119, 120, 121)),
]
TEXTS = _dense(12_000, 1) + _ascii(3000, 1) + awkward_texts(1500, 2) + documents(100) + LONG


@cache
def _trained(kind):
    """Trained on unsplit text, so that a word which ends in the wrong place gets other ids."""
    texts, quiet = (
        _dense(6000, 0) + _ascii(300, 0) + documents(30),
        {"show_progress": False, "vocab_size": 3000},
    )
    tokenizer = Tokenizer(models.BPE())
    if kind == "characters":
        tokenizer.normalizer = n.Replace(" ", "▁")
        trainer = trainers.BpeTrainer(**quiet)
    else:
        tokenizer.pre_tokenizer = p.ByteLevel(add_prefix_space=False, use_regex=False)
        suffix = {"end_of_word_suffix": "</w>"} if kind == "suffixed" else {}
        trainer = trainers.BpeTrainer(initial_alphabet=p.ByteLevel.alphabet(), **suffix, **quiet)
    tokenizer.train_from_iterator(texts, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    ids = model["vocab"]
    for token in ["<unk>", " unreachable", "Ġsss", *(f"<0x{byte:02X}>" for byte in range(0xF0))]:
        ids.setdefault(token, len(ids))
    return ids, list(map(tuple, model["merges"]))


def _bpe(kind, normalizer, pre_tokenizer, **settings):
    tokenizer = Tokenizer(models.BPE(*_trained(kind), **settings))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    return tokenizer


def _split(pattern, normalizer=None, **settings):
    steps = [
        p.Split(Regex(pattern), "isolated"),
        p.ByteLevel(add_prefix_space=False, use_regex=False),
    ]
    return _bpe("bytes", normalizer, p.Sequence(steps), **settings)


def _clip(pattern):
    normalizer = n.Sequence([n.NFC(), n.Replace(Regex(r"\s+"), " "), n.Lowercase()])
    steps = [p.Split(Regex(pattern), "removed", invert=True), p.ByteLevel(add_prefix_space=False)]
    return _bpe(
        "suffixed", normalizer, p.Sequence(steps), end_of_word_suffix="</w>", unk_token="<unk>"
    )


def _pieces(normalizer, pre_tokenizer):
    settings = {"byte_fallback": True, "fuse_unk": True, "unk_token": "<unk>"}
    return _bpe("characters", normalizer, pre_tokenizer, **settings)


def _unigram(normalizer, pre_tokenizer, byte_fallback=False):
    """Few distinct scores, so that many paths tie or differ only by rounding."""
    rng = random.Random(0)
    pieces = [(piece, -0.1 * rng.randint(1, 9)) for piece in sorted(_trained("characters")[0])]
    tokenizer = Tokenizer(models.Unigram([("<u>", 0.0), *pieces], 0, byte_fallback))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    return tokenizer


_MARK = n.Replace(" ", "▁")
SHAPES = {
    "gpt2": lambda: _bpe("bytes", None, p.ByteLevel(add_prefix_space=False)),
    "gpt2 with a space first": lambda: _bpe("bytes", n.NFKC(), p.ByteLevel(add_prefix_space=True)),
    "llama 3": lambda: _split(patterns.LLAMA3, ignore_merges=True),
    "qwen": lambda: _split(patterns.QWEN, n.NFC()),
    "gpt-oss": lambda: _split(patterns.O200K, ignore_merges=True),
    "clip": lambda: _clip(patterns.CLIP[1]),
    "older clip": lambda: _clip(patterns.CLIP[0]),
    "llama 2": lambda: _pieces(n.Sequence([n.Prepend("▁"), _MARK]), None),
    "gemma": lambda: _pieces(_MARK, p.Split(" ", "merged_with_previous")),
    "metaspace first": lambda: _pieces(None, p.Metaspace(prepend_scheme="first", split=False)),
    "metaspace always": lambda: _pieces(n.NFD(), p.Metaspace(prepend_scheme="always", split=True)),
    "metaspace never": lambda: _pieces(None, p.Metaspace(prepend_scheme="never", split=False)),
    "unigram": lambda: _unigram(n.NFKD(), p.Sequence([p.WhitespaceSplit(), p.Metaspace()])),
    "unigram with spaces": lambda: _unigram(n.Replace(Regex(" {2,}"), " "), p.Metaspace()),
    "unigram with bytes": lambda: _unigram(None, p.Metaspace(), byte_fallback=True),
}


def _engines(data, parse_special_tokens=False):
    definition = Definition.parse(data, parse_special_tokens)
    assert Compiled.fits(definition)
    reference = Reference(definition)
    return Compiled(definition, reference), reference


def _check(engine, reference, texts):
    """Twice, so that the second time comes from the cache."""
    right = reference.encode(texts)
    for ids in (
        engine.encode(texts),
        engine.encode_array(pa.array(["", *texts], pa.large_string())[1:]),
    ):
        for number, text in enumerate(texts):
            assert ids.document(number).tolist() == right.document(number).tolist(), text[:200]


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape(shape):
    engine, reference = _engines(SHAPES[shape]().to_str().encode())
    _check(engine, reference, TEXTS)
    # Otherwise the reference would only be compared with itself.
    plain = pa.array([text for text in _dense(2000, 1) if "<|" not in text], pa.large_string())
    assert len(engine._encoder.encode(plain)[1]) < len(plain) / (1.5 if "clip" in shape else 2)


@pytest.mark.parametrize("parse_special_tokens", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_added_tokens(shape, parse_special_tokens):
    tokenizer = SHAPES[shape]()
    tokenizer.add_special_tokens(["<s>", AddedToken("<|", lstrip=True)])
    plain = ["<x>", "<x>.", "s>", "▁▁", *(["\n\n", "\n\n\n"] if "clip" not in shape else [])]
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in plain])
    tokenizer.add_tokens([AddedToken("Aé", normalized=True), AddedToken("LL", single_word=True)])
    _check(*_engines(tokenizer.to_str().encode(), parse_special_tokens), _dense(5000, 3))


@pytest.mark.parametrize("shape", ["llama 3", "unigram"])
def test_the_cache_stays_right_as_it_forgets(shape, monkeypatch):
    monkeypatch.setattr(encoder, "_SLOTS", 16)
    monkeypatch.setattr(encoder, "_OVERFLOW", 600)
    _check(*_engines(SHAPES[shape]().to_str().encode()), TEXTS)


@pytest.mark.parametrize(
    "make",
    [
        lambda: _split(r"\w+|\W+"),
        lambda: _split(patterns.QWEN, n.Strip()),
        lambda: _pieces(n.NFC(), p.Metaspace(prepend_scheme="first")),
        lambda: _pieces(None, p.Metaspace(replacement="_")),
        lambda: _unigram(None, p.Metaspace(split=False)),
    ],
)
def test_other_shapes_are_left_to_other_engines(make):
    assert "compiled" not in candidates_for(Definition.parse(make().to_str().encode(), False))


@pytest.mark.network
@pytest.mark.parametrize("name", [GPT2, PYTHIA, T5, FLAN, XLMR])
def test_real_tokenizers(name):
    engine, reference = _engines(Path(hub_file(name)).read_bytes())
    _check(engine, reference, TEXTS + probe_texts(Definition.parse(b'{"model": {}}', False)))


@pytest.mark.network
def test_the_command_uses_it_on_a_large_input(tmp_path):
    texts = documents(300) * (1 + 4_000_000 // len(jsonl(documents(300)))) + LONG + ["a " * 200_000]
    source = write(tmp_path / "in.jsonl", jsonl(texts))
    ids, summary = ids_of(source, tmp_path, FLAN, workers=2)
    assert summary.engine == "compiled", summary.engine_reason
    assert ids == plain_ids(hub_file(FLAN), texts, suffix=[1])


@pytest.mark.network
def test_without_numba_the_summary_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setattr(Compiled, "package", "not-numba")
    monkeypatch.setattr(Compiled, "smallest_input", 0)
    _, summary = ids_of(write(tmp_path / "in.jsonl", jsonl(documents(600))), tmp_path, T5)
    assert summary.engine == "word-cache"
    assert "compiled needs the fast extra" in summary.engine_reason


@pytest.mark.slow
def test_machine_code_is_loaded_without_numba_and_made_again_if_damaged(tmp_path):
    def uses_numba():
        code = "import sys, dataprep_kit.models.tokens.engines.compiled.characters as c; "
        code += "c.CharacterMap(str.upper, str.isspace)(c.pa.array(['a'], c.pa.large_string())); "
        environment = os.environ | {"DATAPREP_CACHE": str(tmp_path)}
        command = [sys.executable, "-c", code + "print('numba' in sys.modules)"]
        return subprocess.check_output(command, env=environment, text=True) == "True\n"

    assert uses_numba() and not uses_numba()
    (stored,) = tmp_path.glob("kernels-1/*")
    whole = stored.read_bytes()
    stored.write_bytes(whole[:5000] + bytes(100) + whole[5100:])
    assert uses_numba()


def test_tables_are_built_once_for_a_tokenizer_and_again_if_damaged(tmp_path, monkeypatch):
    _engines(SHAPES["gpt2"]().to_str().encode())  # so that the kernels are loaded
    monkeypatch.setenv("DATAPREP_CACHE", str(tmp_path))
    built, build = [], vocabulary._build
    monkeypatch.setattr(vocabulary, "_build", lambda *given: built.append(1) or build(*given))
    definition = json.loads(SHAPES["llama 3"]().to_str())

    def builds():
        built.clear()
        _check(*_engines(json.dumps(definition).encode()), _dense(500, 4))
        return bool(built)

    assert builds() and not builds()
    (stored,) = tmp_path.glob("vocabularies-1/*")
    stored.write_bytes(stored.read_bytes()[:-1])
    assert builds() and not builds()
    del definition["model"]["merges"][0]
    assert builds()
