"""The whole `dataprep tokenize` command against datatrove, `tokenizers` and gigatoken."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.bench import MB, Bench, cores, median
from harness.inputs import leading_part, split_evenly
from harness.measure import Measurement
from harness.models import MODELS, locate
from harness.report import Table, at_least

_TIMES_DATATROVE = 40
_TIMES_GIGATOKEN = 1
_NOTE = (
    "Speed-up is dataprep's warm MB/s of JSONL over the row's. dataprep's time is the whole "
    "command, with start-up, Hub look-up, checksums and sync; its cold run, made once, also probes "
    "the engine. Slow peers get a leading part of the corpus, and their start-up is not timed: "
    "datatrove's time is its longest task's, after the tokenizer is loaded. gigatoken writes "
    "nothing, and it and `encode_batch` add no EOS. CPU and memory cover whole processes."
)


def run(bench: Bench) -> Iterator[Table]:
    for number, name in enumerate(bench.tokenizers):
        table = _compare(bench, name)
        if number == 0:
            table.note += f"\n\n{_NOTE}"
        yield table


def _compare(bench: Bench, name: str) -> Table:
    model = MODELS[name]
    tokenizer, file = locate(name, bench.corpus)
    source = bench.corpus
    if model.part_bytes and not bench.whole_corpus:
        source = leading_part(source, model.part_bytes, bench.scratch)
    part = leading_part(bench.corpus, bench.peer_bytes, bench.scratch)

    ours = bench.dataprep("tokenize", source, "--tokenizer", tokenizer)
    commands = {"dataprep": ours, "encode_batch": bench.script("peers/encode_batch.py", part, file)}
    if model.all_peers:
        files = split_evenly(part, cores(), bench.scratch / "split")
        commands["datatrove"] = bench.script("peers/datatrove_tokenize.py", files, file, bench.out)
        commands["gigatoken"] = bench.script("peers/gigatoken_files.py", source, file)

    bench.run(f"{name} download", [*ours, "--dry-run"])
    shutil.rmtree(bench.verdicts, ignore_errors=True)
    cold = bench.run(f"{name} dataprep, cold", ours)
    labelled = bench.in_turn({f"{name} {tool}": command for tool, command in commands.items()})
    runs = dict(zip(commands, labelled.values()))
    warm = median(runs["dataprep"])
    rows = [_row("dataprep", source, warm), _row("dataprep, cold verdict cache", source, cold)]

    def against(
        label: str, given: Path, peer: Measurement, target: float | None, timed: bool
    ) -> None:
        row = _row(label, given, peer, peer.said["timed_seconds"] if timed else None)
        ratio = rows[0]["MB/s"] / row["MB/s"]
        rows.append(row | {"Speed-up": ratio, "Target": target and at_least(ratio, target)})

    bare = median(runs["encode_batch"], "timed_seconds")
    against("`encode_batch`, the calls alone", part, bare, model.times_encode_batch, timed=True)
    if model.all_peers:
        datatrove = median(runs["datatrove"], "timed_seconds")
        against("datatrove, the step alone", part, datatrove, _TIMES_DATATROVE, timed=True)
        whole, call = median(runs["gigatoken"]), median(runs["gigatoken"], "timed_seconds")
        against("gigatoken, whole process", source, whole, _TIMES_GIGATOKEN, timed=False)
        against("gigatoken, `encode_files` alone", source, call, _TIMES_GIGATOKEN, timed=True)

    note = f"Engine: {warm.said['engine']} ({warm.said['engine_reason']})."
    if not model.repository:
        from tokenizers import Tokenizer

        ids = Tokenizer.from_file(str(file)).get_vocab_size()
        note += f" The tokenizer has {ids:,} ids, trained on the start of this corpus."
    return Table(f"Tokenize: {model.repository or name}", note, rows)


def _row(
    label: str, source: Path, run: Measurement, seconds: float | None = None
) -> dict[str, Any]:
    size, seconds = source.stat().st_size / MB, seconds or run.seconds
    return {
        "Tool": label,
        "Input MB": size,
        "Tokens": run.said["tokens"],
        "Seconds": seconds,
        "MB/s": size / seconds,
        "CPU s": run.cpu_seconds,
        "Peak MB": run.peak_bytes // MB,
    }
