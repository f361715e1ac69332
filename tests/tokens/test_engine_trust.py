"""A fast engine is probed, sampled, and dropped with all its work when it differs."""

import re
import sys

import pytest

from dataprep_kit.models.tokens import loaded
from dataprep_kit.models.tokens.engines import Fastokens, word_cache
from support import documents, jsonl, write
from support.tokenizing import T5, awkward_texts, hub_file, ids_of, plain_ids

TEXTS = documents(600)


@pytest.fixture(autouse=True)
def no_verdicts(tmp_path, monkeypatch):
    monkeypatch.setenv("DATAPREP_CACHE", str(tmp_path / "cache"))
    loaded.load.cache_clear()


@pytest.fixture
def run(small_tokenizer, tmp_path):
    def tokenize(texts=TEXTS):
        source = write(tmp_path / "in.jsonl", jsonl(texts))
        ids, summary = ids_of(source, tmp_path, small_tokenizer, shard_size="30KB")
        assert ids == plain_ids(small_tokenizer / "tokenizer.json", texts, suffix=[1])
        return summary

    return tokenize


def spoil(monkeypatch, change):
    encode = Fastokens.encode_trusted
    monkeypatch.setattr(
        Fastokens, "encode_trusted", lambda self, texts: encode(self, list(map(change, texts)))
    )


@pytest.mark.slow
def test_an_engine_that_fails_the_probe_is_not_used_and_the_verdict_is_kept(run, monkeypatch):
    with monkeypatch.context() as patch:
        spoil(patch, lambda text: text.replace("\u0888", "?"))
        summary = run()
    assert summary.engine == "reference"
    assert "fastokens differs from the reference" in summary.engine_reason
    assert run().engine_reason == summary.engine_reason


def test_a_passed_probe_is_not_repeated(run, monkeypatch):
    assert run().engine == "fastokens"
    monkeypatch.setattr(loaded, "probe_texts", lambda definition: pytest.fail("probed again"))
    assert run().engine == "fastokens"


@pytest.mark.slow
def test_one_mismatch_in_the_sample_discards_all_of_the_engines_work(run, monkeypatch):
    # The one early fault escapes the sample; the late ones cannot.
    spoil(monkeypatch, lambda text: text.replace("QZQ", "?").replace("ZQZ", "?"))
    summary = run([*TEXTS[:5], "QZQ", *TEXTS, *(f"ZQZ {text}" for text in TEXTS)])
    assert summary.engine == "reference"
    assert re.search(
        "differed from the reference on a document that starts .ZQZ", summary.engine_reason
    )
    assert run().engine == "reference"


@pytest.mark.slow
def test_an_engine_that_raises_is_dropped(run, monkeypatch):
    spoil(monkeypatch, lambda text: 1 / 0 if "QZQ" in text else text)
    assert "fastokens failed on this data" in run([*TEXTS, "QZQ"]).engine_reason


def test_a_platform_without_the_engine_still_works(run, monkeypatch):
    monkeypatch.setattr(Fastokens, "package", "not-fastokens")
    monkeypatch.setitem(sys.modules, "fastokens", None)
    assert run().engine_reason == "fastokens is not installed"


@pytest.mark.network
def test_the_word_cache_stays_right_as_it_forgets(tmp_path, monkeypatch):
    monkeypatch.setattr(word_cache, "_REMEMBERED_WORDS", 90)
    texts = awkward_texts(1500, seed=5) + TEXTS
    ids, summary = ids_of(
        write(tmp_path / "in.jsonl", jsonl(texts)), tmp_path, T5, shard_size="20KB"
    )
    assert summary.engine == "word-cache"
    assert ids == plain_ids(hub_file(T5), texts, suffix=[1])


def test_a_small_input_loads_no_fast_engine(run, monkeypatch):
    monkeypatch.undo()  # the usual threshold
    summary = run(TEXTS[:3])
    assert summary.engine == "reference" and "too small" in summary.engine_reason
