"""`datasets`: load into an empty cache, then write Parquet.

usage: datasets_to_parquet.py JSONL OUT
"""

import os
import sys

os.environ["HF_HUB_OFFLINE"] = "1"  # else it waits for a request that counts the download

import datasets
from datasets.io import parquet

source, out = sys.argv[1:]
codec = {"compression": "zstd"}
# Recent versions choose snappy in this function, and fail if `compression` is passed too.
if choose := getattr(parquet, "get_parquet_column_options", None):
    parquet.get_parquet_column_options = lambda *given: choose(*given) | codec
data = datasets.load_dataset("json", data_files=source, split="train", cache_dir=f"{out}/cache")
data.to_parquet(f"{out}/data.parquet", **({} if choose else codec))
