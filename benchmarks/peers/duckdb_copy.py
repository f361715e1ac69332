"""DuckDB's COPY on all cores. Like dataprep, it keeps the rows in order.

usage: duckdb_copy.py JSONL OUT
"""

import sys
from pathlib import Path

import duckdb

source, out = sys.argv[1:]
Path(out).mkdir()
# Bound parameters would make DuckDB import pandas, which takes a good part of a second.
source, target = (path.replace("'", "''") for path in (source, f"{out}/data.parquet"))
duckdb.execute(
    f"COPY (FROM read_json('{source}', format = 'newline_delimited')) "
    f"TO '{target}' (FORMAT parquet, COMPRESSION zstd)"
)
