"""The default engine against the reference, on the whole corpus. It takes minutes a tokenizer."""

import json
from collections.abc import Iterator
from typing import Any

from harness.bench import Bench
from harness.measure import BenchError
from harness.models import locate
from harness.report import Check, Table


def run(bench: Bench) -> Iterator[Table]:
    note = "Names, sizes, checksums and counts of all shards, against `--engine reference`."
    table = Table("Exactness", note)
    for name in bench.tokenizers:
        tokenizer, _ = locate(name, bench.corpus)
        fast, shards = _tokenize(bench, name, tokenizer, "auto")
        reference, expected = _tokenize(bench, name, tokenizer, "reference")
        table.rows.append(
            {
                "Tokenizer": name,
                "Engine": fast["engine"],
                "Tokens": fast["tokens"],
                "Reference's tokens": reference["tokens"],
                "Shards": len(shards),
                "Target": Check("identical", shards == expected),
            }
        )
    yield table
    if differing := [row["Tokenizer"] for row in table.rows if not row["Target"].met]:
        raise BenchError(f"ids differ from the reference's for {', '.join(differing)}")


def _tokenize(bench: Bench, name: str, tokenizer: str, engine: str) -> tuple[Any, Any]:
    command = bench.dataprep("tokenize", bench.corpus, "--tokenizer", tokenizer, "--engine", engine)
    summary = bench.run(f"{name} {engine}", command).said
    return summary, json.loads((bench.out / "_manifest.json").read_text())["shards"]
