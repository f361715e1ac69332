"""The driver's memory under each global stage, as the number of spill blocks grows."""

import io
import json
import random
from collections.abc import Iterator
from pathlib import Path

from harness.bench import DATAPREP, MB, Bench
from harness.driver_records import lists
from harness.models import locate
from harness.report import Table, under

_ROWS = (200, 50_000)
_MOST_GROWTH = 1.25


def run(bench: Bench) -> Iterator[Table]:
    tokenizer, _ = locate("gpt2", bench.corpus)
    sources = [_source(bench, rows, tokenizer) for rows in _ROWS]
    note = (
        f"{_ROWS[0]:,} and {_ROWS[1]:,} rows in steps of 32 kB, so that a small input has the "
        "blocks of a large one. MB is the driver's own peak RSS."
    )
    table = Table("The driver's memory and the number of spill blocks", note)
    for name in [*lists(tokenizer), "blend"]:
        commands = (
            bench.script("harness/driver_records.py", source, bench.out, name, tokenizer)
            for source in sources
        )
        few, many = (bench.run(name, command).said for command in commands)
        table.rows.append(
            {
                "Stages": name,
                "Few blocks": few["blocks"],
                "MB": few["peak"] // MB,
                "Many blocks": many["blocks"],
                "Their steps": many["steps"],
                "MB then": many["peak"] // MB,
                "Target": under(many["peak"] / few["peak"], _MOST_GROWTH, "times"),
            }
        )
    yield table


def _source(bench: Bench, rows: int, tokenizer: str) -> Path:
    """A tenth of the rows repeat another. Beside the file are images, and two outputs to blend."""
    path = bench.scratch / f"{rows}.jsonl"
    with path.open("w") as file:
        for number in range(rows):
            rng = random.Random(number - (number % 10 == 9))
            lines = (" ".join(f"{rng.getrandbits(20):x}" for _ in range(8)) for _ in range(6))
            row = {"text": "\n".join(lines), "vector": [round(rng.gauss(), 2) for _ in range(32)]}
            file.write(json.dumps({"id": number // 2, **row}) + "\n")
    _images(rows, f"{path}.parquet")
    for name in "ab":
        command = [DATAPREP, "tokenize", path, "-o", f"{path}-{name}", "--tokenizer", tokenizer]
        bench.run("a source to blend", [*command, "--shard-size", "64kB"])
    return path


def _images(rows: int, path: str) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq
    from PIL import Image

    files = []
    for number in range(rows):
        pixels = random.Random(number - (number % 10 == 9)).randbytes(16 * 16)
        Image.frombytes("L", (16, 16), pixels).save(file := io.BytesIO(), "PNG")
        files.append(file.getvalue())
    pq.write_table(pa.table({"image": files}), path, row_group_size=100)
