"""Ray Data's `map_batches` with `tokenizers`, from JSONL to Parquet, on a private Ray.

usage: ray_data_tokenize.py WARM_UP_FOLDER FOLDER TOKENIZER_JSON OUT

The first folder starts Ray's workers and loads the tokenizer. Only the second is timed.
"""

import json
import os
import sys
import time

import ray

warm_up, folder, tokenizer_file, out = sys.argv[1:]


def tokenize(batch):
    import builtins

    import pyarrow as pa
    from tokenizers import Tokenizer

    if not hasattr(builtins, "loaded"):  # this function's own globals are new in each task
        builtins.loaded = Tokenizer.from_file(tokenizer_file)
    encodings = builtins.loaded.encode_batch_fast(batch["text"].to_pylist())
    return pa.table({"input_ids": pa.array([each.ids for each in encodings], pa.list_(pa.int32()))})


def run(source, name):
    rows = ray.data.read_json(source).map_batches(tokenize, batch_format="pyarrow", batch_size=256)
    rows.write_parquet(os.path.join(out, name))


ray.init("local", include_dashboard=False, log_to_driver=False)
ray.data.DataContext.get_current().enable_progress_bars = False
run(warm_up, "warm-up")
start = time.perf_counter()
run(folder, "timed")
seconds = time.perf_counter() - start
ray.shutdown()
print(json.dumps({"timed_seconds": seconds}))
