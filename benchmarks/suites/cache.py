"""`cache`: filling against a file for each row, warm against cold, and a million entries."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from harness.bench import MB, Bench, cores, median
from harness.inputs import lines
from harness.measure import BenchError
from harness.report import Table, at_least, under

_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
_CAPTION = 200  # characters
_ROWS, _PEER_ROWS, _MODEL_ROWS = 100_000, 10_000, 2000


def run(bench: Bench) -> Iterator[Table]:
    from huggingface_hub import hf_hub_download

    folder = [Path(hf_hub_download(_MODEL, name)).parent for name in _FILES][-1]
    yield _filling(bench, folder)
    yield _warm(bench, folder)
    yield _many(bench)


def _captions(bench: Bench, count: int) -> tuple[Path, int]:
    """Pieces of the corpus, each numbered so that none repeats."""
    texts = (json.loads(line)["text"] for line in lines(bench.corpus))
    pieces = (text[at : at + _CAPTION] for text in texts for at in range(0, len(text), _CAPTION))
    rows = [json.dumps({"text": f"{n} {piece}"}) for n, piece in enumerate(islice(pieces, count))]
    path = bench.scratch / f"captions-{count}.jsonl"
    path.write_text("\n".join(rows) + "\n")
    return path, len(rows)


def _filling(bench: Bench, folder: Path) -> Table:
    (source, rows), (part, peer_rows) = _captions(bench, _ROWS), _captions(bench, _PEER_ROWS)
    options = ["--tokenizer", folder, "--max-length", 77]
    bench.run("cache, to probe the engine", bench.dataprep("cache", part, *options))
    peer = "a lock and torch.save"
    runs = bench.in_turn(
        {
            "dataprep": bench.dataprep("cache", source, *options),
            peer: bench.script("peers/torch_save_rows.py", part, bench.out, folder, 77, cores()),
        }
    )
    ours, theirs = median(runs["dataprep"]), median(runs[peer], "timed_seconds")
    if ours.said["misses"] != rows:
        raise BenchError(f"cache computed {ours.said['misses']:,} of {rows:,} rows")
    seconds = theirs.said["timed_seconds"]
    ratio = (rows / ours.seconds) / (peer_rows / seconds)
    note = (
        f"Ids and masks of {_CAPTION}-character texts, padded to 77, with the tokenizer of "
        f"{_MODEL}. dataprep is timed as a whole process, and syncs. The baseline has a thread for "
        "each core, calls transformers' tokenizer under one lock, and writes one `torch.save` file "
        "for each row; its imports are not timed, and it does not sync."
    )
    table = Table("Cache: filling", note)
    for tool, count, time in (("dataprep", rows, ours.seconds), (peer, peer_rows, seconds)):
        table.rows.append(
            {"Tool": tool, "Rows": count, "Seconds": time, "Rows/s": int(count / time)}
        )
    table.rows[-1] |= {"Speed-up": ratio, "Target": at_least(ratio, 5)}
    return table


def _warm(bench: Bench, folder: Path) -> Table:
    source, rows = _captions(bench, _MODEL_ROWS)
    options = ["--tokenizer", folder, "--model", folder, "--max-length", 128]
    command = bench.dataprep("cache", source, *options)
    cold = bench.run("cache, cold", command)
    warm = median(bench.run("cache, warm", command, fresh=False) for _ in range(bench.repeat))
    if (cold.said["misses"], warm.said["hits"]) != (rows, rows):
        raise BenchError("the cold run of cache had hits, or the warm one misses")
    note = (
        f"Whole processes, with {_MODEL} from a local folder at 128 tokens in fp32. One cold run. "
        "A warm run reads every entry and checks its checksum, here from the page cache."
    )
    table = Table("Cache: cold and warm", note)
    for name, result in (("cold", cold), ("warm", warm)):
        stored = result.said["store_bytes"] // MB
        table.rows.append(
            {"Run": name, "Rows": rows, "Store MB": stored, "Seconds": result.seconds}
        )
    ratio = cold.seconds / warm.seconds
    table.rows[-1] |= {"Speed-up": ratio, "Target": at_least(ratio, 20)}
    return table


def _many(bench: Bench) -> Table:
    note = (
        "A new process opens a `DiskCache` and gets one entry, then 20,000 at random, one at a "
        "time. Its memory is RSS after those, of which SQLite's page cache takes up to 32 MB."
    )
    table = Table("Cache: many entries", note)
    for count in (10_000, 1_000_000):
        fill, read = (
            bench.script("harness/many_entries.py", action, bench.out, count)
            for action in ("fill", "read")
        )
        filled = bench.run(f"fill {count:,} entries", fill)
        said = bench.run(f"read among {count:,} entries", read, fresh=False).said
        memory = said["memory"] // MB
        table.rows.append(
            {
                "Entries": count,
                "Fill s": filled.seconds,
                "Open ms": said["open_seconds"] * 1000,
                "Reads/s": int(said["reads_per_second"]),
                "Memory MB": memory,
                "Open": under(said["open_seconds"] * 1000, 50, "ms"),
                "Memory": under(memory, 100, "MB"),
            }
        )
    return table
