"""How fast the workers can feed an accelerator, with a model that takes no time."""

from collections.abc import Iterator

from harness import embed_setup
from harness.bench import MB, Bench, cores, median
from harness.report import Table

_ROWS_PER_PEER_MB = 20_000


def run(bench: Bench) -> Iterator[Table]:
    rows = _ROWS_PER_PEER_MB * bench.peer_bytes // MB
    source = embed_setup.passages(bench.corpus.with_name("passages.jsonl"), rows, bench.scratch)
    model, _ = embed_setup.model(source, bench.scratch)
    counts = sorted({1, max(1, cores() // 2), cores()})
    # The CPU under this name is placed as an accelerator is.
    script = bench.script("harness/instant_model.py", source, bench.out, model, "cpu:0", "fp32")
    runs = bench.in_turn({f"{count} workers": [*script, count] for count in counts})
    note = (
        f"{rows:,} passages to npy. A model that takes no time stands in for MiniLM, in a process "
        "of its own as on a GPU. That process and the driver use the same cores as the workers. "
        "The time is from a loaded model to the manifest."
    )
    table = Table("Embed: feeding an accelerator", note)
    for count, own in zip(counts, runs.values()):
        speed = rows / median(own, "timed_seconds").said["timed_seconds"]
        first = table.rows[0]["Rows/s"] if table.rows else int(speed)
        table.rows.append({"Workers": count, "Rows/s": int(speed), "Speed-up": int(speed) / first})
    yield table
