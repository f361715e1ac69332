"""The usual sample of a large packed output takes the documents' lengths from its trace."""

import shutil

import numpy as np
import pytest

import dataprep_kit
from dataprep_kit.models.tokens.encoding import TokenEncoder
from dataprep_kit.stages.filters.length import NotEmpty
from dataprep_kit.validation.deep import derived_rows, index
from support import documents, jsonl, write
from support.deep_checks import deep, failures

TEXTS = documents(900)


@pytest.fixture
def tokenize(small_tokenizer, tmp_path, monkeypatch):
    monkeypatch.setattr(derived_rows, "_WORTH_THE_TRACE", 0)
    monkeypatch.setattr(derived_rows, "_SAMPLE_ROWS", 12)
    source = write(tmp_path / "in.jsonl", jsonl([*TEXTS, "", *TEXTS[:40]]))

    def run(**options):
        options = {"seq_len": 64, "shard_size": "40KB", "workers": 0} | options
        dataprep_kit.tokenize(source, tmp_path / "out", tokenizer=small_tokenizer, **options)
        return tmp_path / "out"

    return run


@pytest.mark.parametrize(
    "options",
    [
        {"seq_len": 1000},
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


@pytest.mark.parametrize("lost", [TEXTS[300:301], TEXTS[-30:]], ids=["one", "the last"])
def test_documents_that_the_run_lost_are_found(lost, tokenize, monkeypatch):
    keep = NotEmpty.run_rows

    def losing(self, rows):
        return keep(
            self, rows.where(np.array([t not in lost for t in rows.table["text"].to_pylist()]))
        )

    with monkeypatch.context() as patch:
        patch.setattr(NotEmpty, "run_rows", losing)
        output = tokenize(dedup=True)
    checks = deep(output, sample=None)
    assert checks["derived-row-count"].faults or checks["derived-rows"].faults
    assert "trace" not in checks["derived-rows"].note


@pytest.mark.parametrize("fault", ["missing", "wrong"])
def test_a_sound_output_passes_whatever_its_trace(fault, tokenize, monkeypatch):
    output, take = tokenize(), index.take_lengths

    def wrong(trace, documents, starts):
        take(trace, documents, starts)
        documents["tokens"][3] += 1

    if fault == "missing":
        shutil.rmtree(output / ".dataprep" / "trace")
    monkeypatch.setattr(index, "take_lengths", wrong)
    checks = deep(output, sample=None)
    assert failures(checks) == [] and "trace" not in checks["derived-rows"].note
