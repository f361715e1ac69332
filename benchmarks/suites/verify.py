"""`verify` against the least that any check must do, and `--deep` against tokenizing."""

from collections.abc import Iterator
from pathlib import Path

from harness.bench import DATAPREP, MB, Bench, cores, median
from harness.inputs import multiplied
from harness.measure import BenchError
from harness.models import locate
from harness.report import Table, at_least, under

_SHARE_OF_HASHING, _SHARE_OF_DECODING, _DEEP_PERCENT = 0.5, 0.7, 10
_PACKED = ("--seq-len", 2048)
# Each output's flags, and how many copies of the corpus make 2 GB of it.
_OUTPUTS = {
    "Megatron, packed": (_PACKED, 10),
    "Parquet ids": (("--format", "parquet"), 16),
    "WebDataset, packed": (("--format", "webdataset", *_PACKED), 12),
}


def run(bench: Bench) -> Iterator[Table]:
    tokenizer, _ = locate("gpt2", bench.corpus)
    note = (
        "Whole processes, from the page cache. verify checks every id as well as the checksums. "
        "Hashing is a script that only reads the files and hashes them on one thread, as `xxhsum` "
        "does. Decoding is one that only decompresses and decodes the ids, on every core."
    )
    table, deep = Table("Verify", note), []
    for name, (options, copies) in _OUTPUTS.items():
        is_plain = "--format" not in options
        source = multiplied(bench.corpus, copies if is_plain or bench.long else 1, bench.scratch)
        command = bench.dataprep("tokenize", source, "--tokenizer", tokenizer, *options)
        writing = bench.run(f"writing {name}", command)
        table.rows.append({"Output": name} | _compared(bench, writing.said, is_plain))
        if is_plain:
            deep.append(_deep(bench, source, writing.seconds))
        source.unlink()
    yield table
    note = "One run each, on packed GPT-2 tokens. It parses all the input, and tokenizes little."
    yield Table("Verify: the usual sample of `--deep`", note, deep)


def _compared(bench: Bench, written: dict[str, int], is_plain: bool) -> dict[str, object]:
    hashing = bench.script("peers/hash_files.py", bench.out, 1)
    bare = hashing if is_plain else bench.script("peers/decode_ids.py", bench.out, cores())
    commands = {"verify": [DATAPREP, "verify", bench.out, "--json"], "bare": bare}
    size = bench.run("reading it into the page cache", hashing, fresh=False).said["bytes"]
    rounds = [
        [bench.run(label, command, fresh=False) for label, command in commands.items()]
        for _ in range(bench.repeat)
    ]
    ours, peer = map(median, zip(*rounds))
    if ours.said["bytes"] != size or peer.said.get("tokens") not in (None, written["tokens"]):
        raise BenchError(f"of {size:,} bytes, verify read {ours.said['bytes']:,}: {peer.said}")
    share = peer.seconds / ours.seconds
    return {
        "MB": size // MB,
        "Seconds": ours.seconds,
        "Peak MB": ours.peak_bytes // MB,
        "Beside": "hashing" if is_plain else "decoding",
        "Its seconds": peer.seconds,
        "Share of its speed": share,
        "Target": at_least(share, _SHARE_OF_HASHING if is_plain else _SHARE_OF_DECODING),
    }


def _deep(bench: Bench, source: Path, tokenizing: float) -> dict[str, object]:
    seconds = bench.run("deep", [DATAPREP, "verify", bench.out, "--deep"], fresh=False).seconds
    percent = 100 * seconds / tokenizing
    return {
        "Input MB": source.stat().st_size // MB,
        "Tokenizing s": tokenizing,
        "`verify --deep` s": seconds,
        "%": round(percent),
        "Target": under(percent, _DEEP_PERCENT, "%"),
    }
