"""Shuffled reading of local MDS shards, against `mosaicml-streaming` on the same ones."""

from collections.abc import Iterator

from harness.bench import Bench, median
from harness.measure import BenchError
from harness.models import locate
from harness.report import Table, at_least

_TIMES_MOSAIC = 3
_PEERS = ("StreamingDataset", "LocalDataset")


def run(bench: Bench) -> Iterator[Table]:
    tokenizer, _ = locate("gpt2", bench.corpus)
    options = ["--tokenizer", tokenizer, "--format", "mds", "--seq-len", 2048, "--shards", 8]
    rows = bench.run("writing shards", bench.dataprep("tokenize", bench.corpus, *options)).said[
        "rows"
    ]
    shards = bench.out.rename(bench.scratch / "shards")
    commands = {"open_dataset": bench.script("harness/shuffled_reading.py", shards)} | {
        peer: bench.script("peers/mosaic_reading.py", shards, peer) for peer in _PEERS
    }
    results = {t: median(runs, "timed_seconds").said for t, runs in bench.in_turn(commands).items()}
    ours = results["open_dataset"]
    note = (
        "One epoch of 2,048-token samples in one process, from the page cache, timed from the "
        "first sample on. StreamingDataset is mosaicml-streaming's shuffling reader. LocalDataset "
        "is its bare one, which has no order of its own and is given a stored permutation. "
        "open_dataset's time includes computing the order and widening the ids to int64."
    )
    table = Table("Shuffled local reading", note)
    for tool, said in results.items():
        if (said["samples"], said["sum"]) != (rows, ours["sum"]):
            raise BenchError(f"{tool} read other samples: {said}, where open_dataset said {ours}")
        row = {"Tool": tool, "Samples": rows, "Samples/s": int((rows - 1) / said["timed_seconds"])}
        if tool in _PEERS:
            ratio = said["timed_seconds"] / ours["timed_seconds"]
            row |= {"Speed-up": ratio, "Target": at_least(ratio, _TIMES_MOSAIC)}
        table.rows.append(row)
    yield table
