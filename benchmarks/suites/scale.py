"""The driver's memory, on real jobs that have as many parts as very large ones."""

import json
from collections.abc import Iterator

from harness.bench import MB, Bench
from harness.measure import BenchError
from harness.models import locate
from harness.report import Table, under

_SHARDS = 250_000
_LIMIT_MB = 1000


def run(bench: Bench) -> Iterator[Table]:
    tokenizer, _ = locate("gpt2", bench.corpus)
    packed = {"tokenizer": tokenizer, "shuffle": True, "seq_len": 32}
    jobs = {
        "The usual sizes": packed,
        f"{_SHARDS:,} shards": packed | {"format": "llmc", "shards": _SHARDS},
    }
    note = (
        "The corpus, packed and shuffled, once each. Every shard is really written and published. "
        "Peak MB is the driver's own RSS."
    )
    table = Table("The driver at scale", note)
    for label, options in jobs.items():
        command = bench.script(
            "harness/driver_peak.py", bench.corpus, bench.out, json.dumps(options)
        )
        result = bench.run(label, command)
        if result.said["shards"] != options.get("shards", result.said["shards"]):
            raise BenchError(f"{label} made {result.said['shards']:,} shards")
        row = {
            "Job": label,
            "Input tasks": result.said["tasks"],
            "Shards": result.said["shards"],
            "Seconds": result.seconds,
            "Manifest MB": (bench.out / "_manifest.json").stat().st_size / MB,
            "Peak MB": result.said["peak"] // MB,
            "Target": under(result.said["peak"] / MB, _LIMIT_MB, "MB"),
        }
        table.rows.append(row)
    yield table
