"""The usual sample of a large packed output takes the documents' lengths from its trace."""

import gzip
import shutil
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import dataprep_kit
from dataprep_kit.formats.megatron import checks as megatron
from dataprep_kit.formats.megatron.reader import MegatronReader
from dataprep_kit.models.tokens.encoding import TokenEncoder
from dataprep_kit.stages.filters.length import Length, NotEmpty
from dataprep_kit.stages.tokens import tokenize_setup
from dataprep_kit.validation.deep import derived_rows, traced_index
from support import documents, jsonl, manifest, write
from support.deep_checks import deep, failures

TEXTS = documents(900)


@pytest.fixture
def tokenize(small_tokenizer, tmp_path, monkeypatch):
    monkeypatch.setattr(derived_rows, "_WORTH_THE_TRACE", 0)
    monkeypatch.setattr(derived_rows, "_SAMPLE_ROWS", 12)
    source = write(tmp_path / "in.jsonl", jsonl([*TEXTS, "", *TEXTS[:40]]))

    def run(source=source, **options):
        options = {"seq_len": 64, "shard_size": "40KB", "workers": 0} | options
        dataprep_kit.tokenize(source, tmp_path / "out", tokenizer=small_tokenizer, **options)
        return tmp_path / "out"

    return run


@pytest.mark.parametrize(
    "options",
    [
        {"seq_len": 1000},
        {"shuffle_documents": True, "packing": "best-fit"},
        {"shuffle": True, "format": "webdataset"},
        {"shuffle": True, "dedup": True},
        {"packing": "best-fit", "format": "parquet", "min_chars": 40},
        {"split": "train=0.8,test=0.2", "leftover": "pad"},
        {"seq_len": None, "format": "llmc"},
    ],
    ids=str,
)
def test_few_documents_are_tokenized(options, tokenize, monkeypatch):
    output, counts, add_ids = tokenize(**options), [], TokenEncoder.add_ids
    monkeypatch.setattr(
        TokenEncoder, "add_ids", lambda self, rows: counts.append(len(rows)) or add_ids(self, rows)
    )
    checks = deep(output, sample=None)
    assert failures(checks) == []
    assert "located by its trace" in checks["derived-rows"].note
    assert 0 < sum(counts) < len(TEXTS) / 3


@pytest.mark.parametrize("name", ["lines.jsonl", "lines.jsonl.gz"])
def test_blank_bad_and_empty_lines_do_not_mislead_the_sample(name, tokenize, tmp_path):
    lines = jsonl(documents(3000)).splitlines(keepends=True)
    for at, odd in enumerate(
        [b"\n", b" \r\n", b"{broken\n", b'{"text": null}\n', b'{"text": ""}\n']
    ):
        lines.insert(at * 700, odd)
    data = b"".join(lines).rstrip()
    source = write(tmp_path / name, gzip.compress(data, 0) if name.endswith(".gz") else data)
    output = tokenize(source, on_error="skip")
    checks = deep(output, sample=None)
    assert failures(checks) == [] and "located by its trace" in checks["derived-rows"].note


def _mishandled(rows, fault):
    """The numbers of the rows that a faulty run goes on with."""
    texts, numbers = rows.table["text"].to_pylist(), list(range(len(rows)))
    if fault == "the last are lost":
        return [number for number in numbers if texts[number] not in TEXTS[-30:]]
    if TEXTS[350] in texts:
        at = texts.index(TEXTS[350])
        wrong = {"lost": [at + 1], "doubled": [at, at, at + 1], "swapped": [at + 1, at]}
        numbers[at : at + 2] = wrong[fault]
    return numbers


@pytest.mark.parametrize(
    ("fault", "options"),
    [
        *product(
            ["lost", "the last are lost", "doubled", "swapped"],
            [{}, {"min_chars": 2}, {"seq_len": None, "format": "llmc"}],
        ),
        *product(["lost", "the last are lost"], [{"dedup": True}]),
    ],
    ids=str,
)
def test_documents_that_the_run_mishandled_are_found(fault, options, tokenize, monkeypatch):
    """The trace tells truly what was written, so it agrees with the shards."""
    add_ids = tokenize_setup._add_ids

    def mishandling(encoder, rows):
        numbers = np.array(_mishandled(rows, fault), np.int64)
        rows = replace(rows, table=rows.table.take(numbers), origins=rows.origins[numbers])
        return add_ids(encoder, rows)

    with monkeypatch.context() as patch:
        patch.setattr(tokenize_setup, "_add_ids", mishandling)
        output = tokenize(**options)
    checks = deep(output, sample=None)
    assert checks["derived-row-count"].faults or checks["derived-rows"].faults
    assert "trace" not in checks["derived-rows"].note


@pytest.mark.parametrize("fault", ["lost", "doubled"])
def test_a_shard_that_differs_from_its_trace_is_found(fault, tokenize):
    output = tokenize(shards=2)
    shard = min(output.glob("*.bin"))
    ids = np.fromfile(shard, np.uint16)
    first, end = np.flatnonzero(ids == manifest(output)["tokenizer"]["suffix"][0])[3:5] + 1
    parts = [ids[:first], *[ids[first:end]] * (2 if fault == "doubled" else 0), ids[end:], ids]
    np.concatenate(parts)[: len(ids)].tofile(shard)
    assert deep(output, sample=None)["derived-rows"].faults


@pytest.mark.parametrize(
    ("stage", "options"), [(NotEmpty, {}), (Length, {"min_chars": 12})], ids=["empty", "short"]
)
def test_a_record_that_the_run_should_have_dropped_is_found(stage, options, tokenize, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(stage, "run_rows", lambda self, rows: rows)
        output = tokenize(**options)
    checks = deep(output, sample=None)
    assert checks["derived-row-count"].faults or checks["derived-rows"].faults


def test_a_few_megatron_rows_are_read_alone(tokenize, monkeypatch):
    output = tokenize()
    monkeypatch.setattr(megatron, "_WORTH_A_SEEK", 1)
    monkeypatch.setattr(megatron.flat, "INDEX_ROWS", 7)
    with monkeypatch.context() as patch:
        patch.delattr(MegatronReader, "cut")
        assert failures(deep(output)) == []
    first, second, *_ = sorted(output.glob("*.bin"))
    first.write_bytes(first.read_bytes()[:-2])
    second.write_bytes(b"\7\0" + second.read_bytes()[2:])
    causes = " ".join(cause for _, cause, _ in failures(deep(output)))
    assert "does not match its .idx file" in causes and "token 1 is 7" in causes


@pytest.mark.parametrize("fault", ["missing", "wrong"])
def test_a_sound_output_passes_whatever_its_trace(fault, tokenize, monkeypatch):
    output, take = tokenize(), traced_index.take_lengths

    def wrong(trace, documents, starts):
        take(trace, documents, starts)
        documents["tokens"][3] += 1

    if fault == "missing":
        shutil.rmtree(output / ".dataprep" / "trace")
    monkeypatch.setattr(traced_index, "take_lengths", wrong)
    checks = deep(output, sample=None)
    assert failures(checks) == [] and "trace" not in checks["derived-rows"].note
