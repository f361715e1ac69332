"""What packing and shuffling add to `tokenize`: time, padding and memory."""

import json
from collections.abc import Iterator
from typing import Any

from harness.bench import MB, Bench, median
from harness.inputs import multiplied
from harness.measure import BenchError
from harness.models import locate
from harness.report import Check, Table, under

_TIMES_PLAIN = 2
_PADDING_PERCENT = 0.1
_LIMIT_MB = 1000
_PACKED = ["--seq-len", 2048, "--shuffle", "--packing"]
_OPTIONS = {"plain": [], "concat": [*_PACKED, "concat"], "best-fit": [*_PACKED, "best-fit"]}


def run(bench: Bench) -> Iterator[Table]:
    tokenizer, _ = locate("gpt2", bench.corpus)
    yield _time_and_padding(bench, tokenizer)
    if bench.long:
        yield _memory(bench, tokenizer)


def _time_and_padding(bench: Bench, tokenizer: str) -> Table:
    counts: dict[str, dict[str, Any]] = {}

    def note_counts(label: str) -> None:
        counts[label] = json.loads((bench.out / "_manifest.json").read_text())["counts"]

    commands = {
        label: bench.dataprep("tokenize", bench.corpus, "--tokenizer", tokenizer, *options)
        for label, options in _OPTIONS.items()
    }
    bench.run("probing the engine", [*commands["plain"], "--limit", 1])
    results = {label: median(runs) for label, runs in bench.in_turn(commands, note_counts).items()}
    note = "Whole commands, gpt2 to megatron. The packed ones add `--seq-len 2048 --shuffle`."
    table = Table("Tokenize, pack and shuffle", note)
    for label, result in results.items():
        tokens, padding = counts[label]["tokens"], counts[label]["padding"]
        made = tokens - padding + sum(counts[label]["dropped_tokens"].values())
        if made != counts["plain"]["tokens"]:
            raise BenchError(
                f"{label} accounts for {made:,} of {counts['plain']['tokens']:,} tokens"
            )
        row = {"Packing": label, "Rows": counts[label]["rows"], "Seconds": result.seconds}
        if label != "plain":
            ratio = result.seconds / results["plain"].seconds
            check = Check(f"at most {_TIMES_PLAIN}×", ratio <= _TIMES_PLAIN)
            row |= {"Times plain": ratio, "Time": check}
        if label == "best-fit":
            percent = 100 * padding / tokens
            row |= {"Padding %": f"{percent:.4f}", "Padding": under(percent, _PADDING_PERCENT, "%")}
        table.rows.append(row)
    return table


def _memory(bench: Bench, tokenizer: str) -> Table:
    source = multiplied(bench.corpus, 10, bench.scratch)
    options = ["--tokenizer", tokenizer, "--memory", "1GB", *_OPTIONS["best-fit"]]
    command = bench.dataprep("tokenize", source, *options)
    result = bench.run("best-fit, 10× the corpus", command, dense=True)
    row = {
        "Input MB": source.stat().st_size / MB,
        "Rows": result.said["rows"],
        "Seconds": result.seconds,
        "Peak MB": result.peak_bytes // MB,
        "Target": under(result.peak_bytes / MB, _LIMIT_MB, "MB"),
    }
    note = "One run of best-fit and shuffle at ten times the corpus, sampled about every 20 ms."
    return Table("Packing within `--memory 1GB`", note, [row])
