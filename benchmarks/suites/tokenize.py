"""The whole `dataprep tokenize` command against `tokenizers`, datatrove and gigatoken."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.bench import MB, Bench, cores, log, median
from harness.inputs import leading_part, multiplied, split_evenly
from harness.measure import Measurement
from harness.models import MODELS, is_at_hand, locate
from harness.report import Table, at_least, under

_TIMES_DATATROVE = 40
_TIMES_GIGATOKEN = 1
_LIMIT_MB = 1000
_PARTS = 3
_ENOUGH_FOR_ANY_ENGINE = 5 * MB


def run(bench: Bench) -> Iterator[Table]:
    yield _each_tokenizer(bench)
    if "gpt2" in bench.tokenizers:
        yield _other_tools(bench)


def _each_tokenizer(bench: Bench) -> Table:
    part = leading_part(bench.corpus, bench.peer_bytes // 2, bench.scratch)
    note = (
        "dataprep's time is the whole command on the corpus, with start-up, checksums and sync, "
        "after a first use has probed the engine. `encode_batch` of `tokenizers` has all cores and "
        f"the first {part.stat().st_size / MB:.0f} MB, and only its calls are timed. Llama 2's "
        "file is as transformers 5 writes it. CLIP's shape has a vocabulary trained on the corpus."
    )
    table = Table("Tokenize", note)
    for name in bench.tokenizers:
        if not is_at_hand(name):
            log(f"  {name} is left out, since fetching it needs npm")
            continue
        tokenizer, file = locate(name, bench.corpus)
        start = leading_part(bench.corpus, _ENOUGH_FOR_ANY_ENGINE, bench.scratch)
        start = bench.corpus if name == "gpt2" else start  # its engine changes at a larger size
        bench.run(f"{name} probe", bench.dataprep("tokenize", start, "--tokenizer", tokenizer))
        commands = {
            f"{name} dataprep": bench.dataprep("tokenize", bench.corpus, "--tokenizer", tokenizer),
            f"{name} encode_batch": bench.script("peers/encode_batch.py", part, file),
        }
        own_runs, peer_runs = bench.in_turn(commands).values()
        ours, peer = median(own_runs), median(peer_runs, "timed_seconds")
        speed, peer_speed = (
            _speed(bench.corpus, ours.seconds),
            _speed(part, peer.said["timed_seconds"]),
        )
        target = MODELS[name].times_encode_batch
        table.rows.append(
            {
                "Tokenizer": MODELS[name].title,
                "Engine": ours.said["engine"],
                "Seconds": ours.seconds,
                "MB/s": speed,
                "Peak MB": ours.peak_bytes // MB,
                "`encode_batch` MB/s": peer_speed,
                "Speed-up": speed / peer_speed,
                "Target": target and at_least(speed / peer_speed, target),
                "Memory": under(ours.peak_bytes / MB, _LIMIT_MB, "MB") if target == 6 else None,
            }
        )
    return table


def _other_tools(bench: Bench) -> Table:
    tokenizer, file = locate("gpt2", bench.corpus)
    part = leading_part(bench.corpus, bench.peer_bytes, bench.scratch)
    files = split_evenly(part, cores(), bench.scratch / "split")

    def commands(source: Path, *parts: Path) -> dict[str, list[object]]:
        return {
            "dataprep": bench.dataprep("tokenize", source, "--tokenizer", tokenizer),
            "gigatoken": bench.script("peers/gigatoken_files.py", file, *(parts or [source])),
        }

    datatrove = bench.script("peers/datatrove_tokenize.py", files, file, bench.out)
    runs = bench.in_turn(commands(bench.corpus) | {"datatrove": datatrove})
    rows = [_row(tool, bench.corpus, median(runs[tool])) for tool in ("dataprep", "gigatoken")]
    slowest = median(runs["datatrove"], "timed_seconds")
    rows.append(_row("datatrove", part, slowest, slowest.said["timed_seconds"]))
    large = multiplied(bench.corpus, 10, bench.scratch)
    parts = sorted(split_evenly(large, _PARTS, bench.scratch / "parts").iterdir())
    for tool, command in commands(large, *parts).items():
        rows.append(_row(tool, large, bench.run(f"{tool}, 10×", command)))
    for row in rows:
        if row["Tool"] == "dataprep":
            ours = row["MB/s"]
            continue
        target = _TIMES_DATATROVE if row["Tool"] == "datatrove" else _TIMES_GIGATOKEN
        row |= {"Speed-up": ours / row["MB/s"], "Target": at_least(ours / row["MB/s"], target)}
    note = (
        "gigatoken is timed as a whole process. It keeps all ids in memory, and writes nothing. "
        "datatrove has a task for each core, and its time is the longest task's, after the "
        "tokenizer is loaded. At ten times the corpus there is one run of each, and gigatoken "
        f"gets it in {_PARTS} parts, since at once it would need 10 GB."
    )
    return Table("Tokenize: GPT-2 in other tools", note, rows)


def _speed(source: Path, seconds: float) -> float:
    return source.stat().st_size / MB / seconds


def _row(tool: str, source: Path, run: Measurement, seconds: float | None = None) -> dict[str, Any]:
    return {
        "Tool": tool,
        "Input MB": round(source.stat().st_size / MB),
        "Seconds": seconds or run.seconds,
        "MB/s": _speed(source, seconds or run.seconds),
        "CPU s": run.cpu_seconds,
        "Peak MB": run.peak_bytes // MB,
    }
