"""JSONL to Parquet against DuckDB and `datasets`."""

from collections.abc import Iterator
from pathlib import Path

from harness.bench import MB, Bench, median
from harness.inputs import lines
from harness.measure import BenchError
from harness.report import Table, at_least

_TIMES_PEERS = 2
_DUCKDBS_LEVEL = 3


def run(bench: Bench) -> Iterator[Table]:
    rows = sum(1 for _ in lines(bench.corpus))
    sizes: dict[str, int] = {}

    def check(tool: str) -> None:
        sizes[tool] = _checked_size(tool, bench.out, rows)

    commands = {
        "dataprep": bench.dataprep("convert", bench.corpus, "--compression", "zstd"),
        f"dataprep at level {_DUCKDBS_LEVEL}": bench.dataprep(
            "convert", bench.corpus, "--compression-level", _DUCKDBS_LEVEL
        ),
        "DuckDB": bench.script("peers/duckdb_copy.py", bench.corpus, bench.out),
        "datasets": bench.script("peers/datasets_to_parquet.py", bench.corpus, bench.out),
    }
    results = {tool: median(runs) for tool, runs in bench.in_turn(commands, check).items()}
    note = (
        "Whole processes. All write zstd at their own default level, but for the second row, which "
        "has DuckDB's and so about its size. Speed-ups are the first row's. The codec and the row "
        "count are read back from the files. `datasets` starts with an empty cache, and since it "
        "has no working option for the codec, its choice of snappy is overridden."
    )
    table = Table("Convert: JSONL to Parquet", note)
    for tool, result in results.items():
        row = {
            "Tool": tool,
            "Rows": rows,
            "Output MB": sizes[tool] / MB,
            "Seconds": result.seconds,
            "MB/s": bench.corpus.stat().st_size / MB / result.seconds,
            "CPU s": result.cpu_seconds,
            "Peak MB": result.peak_bytes // MB,
        }
        if not tool.startswith("dataprep"):
            ratio = result.seconds / results["dataprep"].seconds
            row |= {"Speed-up": ratio, "Target": at_least(ratio, _TIMES_PEERS)}
        table.rows.append(row)
    yield table


def _checked_size(tool: str, folder: Path, rows: int) -> int:
    from pyarrow.parquet import read_metadata

    files = list(folder.glob("*.parquet"))
    footers = [read_metadata(file) for file in files]
    if (written := sum(footer.num_rows for footer in footers)) != rows:
        raise BenchError(f"{tool} wrote {written:,} rows of {rows:,}")
    codecs = {
        footer.row_group(0).column(number).compression
        for footer in footers
        for number in range(footer.num_columns)
    }
    if codecs != {"ZSTD"}:
        raise BenchError(f"{tool} wrote {', '.join(sorted(codecs))}, not zstd")
    return sum(file.stat().st_size for file in files)
