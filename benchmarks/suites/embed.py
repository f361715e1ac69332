"""`embed` beside sentence-transformers: on the CPU, on a GPU if there is one, and its memory."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dataprep_kit.models.devices import count_gpus, is_native
from harness import embed_setup
from harness.bench import MB, Bench, median
from harness.report import Check, Table, at_least

_ROWS_PER_PEER_MB, _GPU_ROWS_PER_PEER_MB = 200, 20_000
_TIMES_IN_FP32, _TIMES_AT_BEST = 2.5, 6  # the second is for a CPU with VNNI or bf16
_PEER, _SCRIPT = "sentence-transformers", "peers/sentence_encode.py"
_BACK_ENDS = ("onnx fp32", "onnx int8", "openvino fp32", "openvino int8")
# What its search found, its label, and the command for its best mode and batch size.
_Peer = tuple[Mapping[str, Any], str, list[object]]
_HOW = (
    "Work is from a loaded model to the last vector: for dataprep with reading, writing and "
    f"syncing, and for {_PEER} only `encode`, at the best batch size of a search. Whole is the "
    f"process, with imports and loading. Cosines are against {_PEER} in fp32."
)


def run(bench: Bench) -> Iterator[Table]:
    rows = _ROWS_PER_PEER_MB * bench.peer_bytes // MB
    source = _passages(bench, rows)
    folder, name = embed_setup.model(source, bench.scratch)
    yield _on_cpu(bench, source, rows, folder, name)
    if bench.long:
        yield _memory(bench, rows, folder)
    if count_gpus():
        yield on_gpu(bench)


def _passages(bench: Bench, rows: int) -> Path:
    return embed_setup.passages(bench.corpus.with_name("passages.jsonl"), rows, bench.scratch)


def _on_cpu(bench: Bench, source: Path, rows: int, folder: Path, name: str) -> Table:
    peers = [_peer(bench, source, folder, "cpu", ["torch fp32"])]
    note = f"{rows:,} passages, with {name}. {_HOW}"
    if bench.long:
        peers.append(_peer(bench, source, folder, "cpu", _BACK_ENDS, embed_setup.back_end_python()))
        found = peers[1][0]
        tried = ", ".join(f"{mode}: {speed:.0f}" for mode, speed in found["speeds"].items())
        note += f" The back ends are those of version {found['version']}; rows a second: {tried}."
    precisions = ["fp32", *["bf16"] * is_native("bf16", "cpu"), "int8"]
    results = _race(bench, source, rows, folder, "cpu", peers, precisions)
    ours = results[len(peers) :]
    ours[0]["Target"] = at_least(ours[0]["Whole speed-up"], _TIMES_IN_FP32)
    close = [row for row in ours if row["Mean cosine"] >= 0.99]
    best = max(close, key=lambda row: row["Whole speed-up"], default=ours[0])
    best["Fastest at 0.99"] = at_least(best["Whole speed-up"], _TIMES_AT_BEST)
    for back_end in results[1 : len(peers)]:
        ahead = all(best[key] > back_end[key] for key in ("Work speed-up", "Whole speed-up"))
        best["Back ends"] = Check("ahead of the best", ahead)
    return Table("Embed on the CPU", note, _shown(results))


def on_gpu(bench: Bench) -> Table:
    rows = _GPU_ROWS_PER_PEER_MB * bench.peer_bytes // MB
    source, scratch = _passages(bench, rows), bench.scratch / "gpu"
    folder, name = embed_setup.model(source, scratch)
    peers = [_peer(bench, source, folder, "cuda", [f"torch {each}"]) for each in ("fp32", "fp16")]
    *_, peer, ours = results = _race(bench, source, rows, folder, "cuda", peers, ["fp16"])
    ours["Target"] = at_least(ours["Work speed-up"] / peer["Work speed-up"], 2)
    note = (
        f"{rows:,} passages, with {name}, on one GPU. {_HOW} The target is for the work, against "
        "its fp16."
    )
    return Table("Embed on a GPU", note, _shown(results))


def _peer(
    bench: Bench,
    source: Path,
    folder: Path,
    device: str,
    modes: Sequence[str],
    python: Path | None = None,
) -> _Peer:
    """With a `python` that has the back ends, the model is first exported for them."""

    def command(action: str, *more: object) -> list[object]:
        own, *words = bench.script(_SCRIPT, action, source, folder, device, *more)
        return [python or own, *words]

    action = "export" if python else "search"
    said = bench.run(f"{action} {', '.join(modes)}", command(action, *modes)).said
    mode, size = said["mode"], said["batch_size"]
    return said, f"{_PEER} {mode}, batch {size}", command("encode", mode, size, bench.out)


def _race(
    bench: Bench,
    source: Path,
    rows: int,
    folder: Path,
    device: str,
    peers: Sequence[_Peer],
    precisions: Sequence[str],
) -> list[dict[str, Any]]:
    """A row for each peer, then for each precision. The first peer is the baseline."""
    commands = {label: command for _, label, command in peers}
    one_gpu = ["env", "CUDA_VISIBLE_DEVICES=0"] * (device == "cuda" and count_gpus() > 1)
    for precision in precisions:
        script = bench.script("harness/embed_work.py", source, bench.out, folder, device, precision)
        commands[f"dataprep {precision}"] = [*one_gpu, *script]
    probe = ["--model", folder, "--limit", 1, "--device", "cpu"]
    bench.run("embed, to probe the engine", bench.dataprep("embed", source, *probe))
    right: list[Any] = []
    cosines: dict[str, Any] = {}

    def compare(label: str) -> None:
        vectors = np.concatenate([np.load(path) for path in sorted(bench.out.glob("*.npy"))])
        vectors = vectors.astype(np.float32)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        right[:] = right or [vectors]
        cosines[label] = (vectors * right[0]).sum(axis=1)

    results: list[dict[str, Any]] = []
    for label, runs in bench.in_turn(commands, compare).items():
        work, whole = median(runs, "timed_seconds").said["timed_seconds"], median(runs)
        row = {"Tool": label, "Work s": work, "Rows/s": int(rows / work), "Whole s": whole.seconds}
        first = results[0] if results else row
        row["Work speed-up"] = first["Work s"] / work
        row["Whole speed-up"] = first["Whole s"] / whole.seconds
        row["CPU s"] = whole.cpu_seconds
        row["Mean cosine"], row["Worst cosine"] = cosines[label].mean(), cosines[label].min()
        results.append(row)
    return results


def _shown(results: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    return [{k: f"{v:.5f}" if "cosine" in k else v for k, v in row.items()} for row in results]


def _memory(bench: Bench, rows: int, folder: Path) -> Table:
    note = "One run each, with 2 workers and `--max-length 12`, which makes the runs shorter."
    table, peaks = Table("Embed: memory", note), []
    options = ["--model", folder, "--workers", 2, "--max-length", 12, "--device", "cpu"]
    for count in (rows, 10 * rows):
        command = bench.dataprep("embed", _passages(bench, count), *options)
        peaks.append(bench.run(f"embed {count:,} rows", command, dense=True).peak_bytes)
        table.rows.append({"Rows": count, "Peak MB": peaks[-1] // MB})
    growth = peaks[1] / peaks[0]
    table.rows[-1] |= {"Growth": growth, "Target": Check("within a tenth", growth < 1.1)}
    return table
