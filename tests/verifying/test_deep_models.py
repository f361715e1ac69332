"""Vectors and cached states against the fp32 model."""

import shutil

import pytest

import dataprep_kit
from dataprep_kit.caching.model import Model
from dataprep_kit.caching.padding import Padding
from dataprep_kit.embedding.embedder import Embedder
from deep_checks import (
    assert_right,
    chat_tokenizer,
    chats,
    deep,
    failures,
    miswriting,
    origin,
    tiny_model,
)
from support import documents, jsonl, write

TEXTS = documents(30, words=10)


@pytest.fixture(scope="module")
def model(tmp_path_factory, small_tokenizer):
    return tiny_model(tmp_path_factory.mktemp("models") / "tiny", small_tokenizer)


@pytest.fixture
def source(tmp_path):
    rows = [{"id": n, "text": text * (n != 3)} for n, text in enumerate(TEXTS + TEXTS[:2])]
    return write(tmp_path / "in.jsonl", jsonl(rows))


@pytest.fixture
def embed(source, model, tmp_path):
    def run(**options):
        options = {"model": model, "workers": 0, "max_length": 24, "device": "cpu"} | options
        dataprep_kit.embed(source, tmp_path / "out", **options)
        return tmp_path / "out"

    return run


@pytest.fixture
def cache(source, small_tokenizer, tmp_path):
    def run(**options):
        options = {"tokenizer": small_tokenizer, "max_length": 24, "workers": 0} | options
        dataprep_kit.cache(source, tmp_path / "out", **options)
        return tmp_path / "out"

    return run


@pytest.mark.parametrize(
    "options",
    [
        {"shuffle": True, "dedup": True, "limit": 20},
        {"format": "npy", "dtype": "fp16", "shards": 2, "columns": "id"},
        {"dtype": "int8", "dimensions": 32, "split": "a=0.5,b=0.5"},
        {"dtype": "bits", "format": "npy", "prompt": "query: "},
        {"precision": "bf16", "normalize": True, "pooling": "first"},
        {"chunk": True, "overlap": 4, "shuffle": True},
    ],
    ids=str,
)
def test_right_vectors(embed, options):
    output = embed(**options)
    assert_right(output)
    assert failures(deep(output, sample=0.3)) == []


@pytest.mark.parametrize(
    "options", [{}, {"format": "npy", "dtype": "int8"}, {"dtype": "bits"}], ids=str
)
def test_a_vector_from_another_row(embed, options):
    with miswriting(lambda rows: rows[5].update(embedding=rows[9]["embedding"])):
        output = embed(**options)
    (finding,) = deep(output)["derived-rows"].findings
    assert (finding.place.line, finding.source.line) == (6, 7)
    assert finding.cause.startswith("its vector has a cosine of ")
    assert ", row 10, from " in finding.cause and finding.cause.endswith("line 11")


def test_vectors_that_are_too_long_or_not_numbers(embed):
    def change(rows):
        rows[0]["embedding"] = [1.1 * value for value in rows[0]["embedding"]]
        rows[1]["embedding"][0] = float("nan")

    with miswriting(change):
        longer, lost = deep(embed())["derived-rows"].findings
    assert "its vector has the length" in longer.cause and "cosine of nan" in lost.cause


def test_only_the_sampled_chunks_reach_the_model(embed, monkeypatch):
    output, counts, call = embed(chunk=True, max_length=6), [], Embedder.__call__
    monkeypatch.setattr(
        Embedder, "__call__", lambda s, ids: counts.append(len(ids.offsets) - 1) or call(s, ids)
    )
    rows = deep(output, sample=None)["derived-rows"]
    assert rows.status == "passed" and sum(counts) == rows.examined == 100 < rows.total


def test_which_model_made_it(embed, cache, model, small_tokenizer, tmp_path):
    same = shutil.copytree(model, tmp_path / "same")
    other = tiny_model(tmp_path / "other", small_tokenizer, seed=1)
    for make in (embed, cache):
        output = make(model=model, overwrite=True)
        assert origin(output, model=same)[0]["same-model"].status == "passed"
        (finding,) = origin(output, model=other)[0]["same-model"].findings
        assert "was made with the model 'tiny'" in finding.cause


def test_right_caches(cache, source, model, small_tokenizer, tmp_path):
    output = cache(variation="{id} {text}", columns="id", shuffle=True, store=tmp_path / "store")
    assert_right(output)
    for precision in ("fp32", "bf16"):
        options = {"precision": precision, "pooling": "mean", "padding_side": "left"}
        assert_right(cache(model=model, overwrite=True, **options))
    both = {
        "tokenizer": [small_tokenizer, chat_tokenizer(tmp_path / "t")],
        "model": [model, "none"],
    }
    output = cache(**both, chat_prompt=["no", "yes"], split="a=0.5,b=0.5", overwrite=True)
    assert_right(output, model=both["model"])
    write(source, jsonl(chats(6)))
    assert_right(cache(tokenizer=tmp_path / "t", chat=True, overwrite=True))


def test_wrong_entries_with_right_checksums(cache, model, monkeypatch):
    apply, call = Padding.apply, Model.__call__

    def wrong_id(*arguments):
        ids, masks, cut = apply(*arguments)
        ids[4, 2] = 399
        return ids, masks, cut

    with monkeypatch.context() as patch:
        patch.setattr(Padding, "apply", wrong_id)
        output = cache(model=model)
    (finding,) = deep(output)["derived-rows"].findings
    assert finding.cause.startswith("its entry in the store has input_ids 399 at token 3, and ")
    assert (finding.place.line, finding.source.line) == (5, 6)

    shutil.rmtree(output)
    with monkeypatch.context() as patch:
        patch.setattr(Model, "__call__", lambda *arguments: call(*arguments)[::-1])
        cache(model=model)
    finding = deep(output)["derived-rows"].findings[0]
    assert (
        "has hidden_states at token" in finding.cause and "off those of the fp32" in finding.cause
    )


def test_keys_of_another_row(cache):
    with miswriting(lambda rows: rows[1].update(rows[2])):
        output = cache()
    (finding,) = deep(output)["derived-rows"].findings
    assert finding.cause.startswith("column 'cache_keys' is ") and finding.place.line == 2
