"""How fast the workers can feed an accelerator, with a model that takes next to no time."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from harness import embed_setup
from harness.bench import MB, Bench, cores, median
from harness.models import locate
from harness.report import Table

_ROWS_PER_PEER_MB = 10_000
_DIMENSIONS = 384


def run(bench: Bench) -> Iterator[Table]:
    rows = _ROWS_PER_PEER_MB * bench.peer_bytes // MB
    source = embed_setup.passages(bench.corpus.with_name("passages.jsonl"), rows, bench.scratch)
    model, counts = _static_model(bench), sorted({1, max(1, cores() // 2), cores()})
    # The CPU under this name is placed as an accelerator is.
    script = bench.script("harness/embed_work.py", source, bench.out, model, "cpu:0", "fp32")
    runs = bench.in_turn({f"{count} workers": [*script, count] for count in counts})
    note = (
        f"{rows:,} passages. The model only averages random vectors of {_DIMENSIONS} numbers, in a "
        "process of its own, as on a GPU. That process and the driver use the same cores as the "
        "workers. The time is from a loaded model to the manifest."
    )
    table = Table("Embed: feeding an accelerator", note)
    for count, own in zip(counts, runs.values()):
        speed = rows / median(own, "timed_seconds").said["timed_seconds"]
        first = table.rows[0]["Rows/s"] if table.rows else int(speed)
        table.rows.append({"Workers": count, "Rows/s": int(speed), "Speed-up": int(speed) / first})
    yield table


def _static_model(bench: Bench) -> Path:
    """In model2vec's layout, with BERT's tokenizer."""
    from safetensors.numpy import save_file
    from tokenizers import Tokenizer

    folder, (_, file) = bench.scratch / "model", locate("bert", bench.corpus)
    folder.mkdir()
    shutil.copy(file, folder / "tokenizer.json")
    shape = (Tokenizer.from_file(str(file)).get_vocab_size(), _DIMENSIONS)
    vectors = np.random.default_rng(0).standard_normal(shape, np.float32)
    save_file({"embeddings": vectors}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"model_type": "model2vec", "normalize": True}))
    return folder
