"""The default check of an output, against only reading and hashing its files."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from harness.bench import DATAPREP, MB, Bench, cores, median
from harness.inputs import multiplied
from harness.measure import BenchError, Measurement
from harness.models import locate
from harness.report import Table, at_least

_SHARE_OF_HASHING = 0.5
_COPIES = 10
_PACKED = ("--seq-len", 2048)


def run(bench: Bench) -> Iterator[Table]:
    tokenize = ("tokenize", "--tokenizer", locate("gpt2", bench.corpus)[0])
    large = multiplied(bench.corpus, _COPIES, bench.scratch)
    cases = [
        ("megatron", bench.corpus, tokenize),
        ("megatron", large, tokenize),
        ("mds, packed", large, (*tokenize, "--format", "mds", *_PACKED)),
        ("parquet text", large, ("convert",)),
        ("parquet ids", bench.corpus, (*tokenize, "--format", "parquet")),
        ("webdataset, packed", bench.corpus, (*tokenize, "--format", "webdataset", *_PACKED)),
    ]
    note = (
        "Whole processes, so start-up counts. The script only reads and hashes the files, on one "
        "thread as `xxhsum` does, and then on every core; the target is against the first. verify "
        "also checks every id, for which Parquet and WebDataset must be decompressed and decoded. "
        '"Disk" drops the files from the page cache before each run.'
    )
    table = Table("Verify: the default check", note)
    for name, source, (command, *options) in cases:
        bench.run(f"writing {name}", bench.dataprep(str(command), source, *options))
        row = {"Output": name, "Corpus times": _COPIES if source == large else 1}
        for place in ("Memory", "Disk")[: 1 + hasattr(os, "posix_fadvise")]:
            table.rows.append(row | {"From": place} | _compared(bench, bench.out, place == "Disk"))
        shutil.rmtree(bench.out)
    yield table


def _evict(folder: Path) -> None:
    for path in filter(Path.is_file, folder.iterdir()):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _compared(bench: Bench, folder: Path, cold: bool) -> dict[str, object]:
    commands = {
        "verify": [DATAPREP, "verify", folder, "--json"],
        "hashing": bench.script("peers/hash_files.py", folder, 1),
        "hashing on every core": bench.script("peers/hash_files.py", folder, cores()),
    }

    def timed(label: str) -> Measurement:
        if cold:
            _evict(folder)
        else:  # the system may have dropped some of it
            bench.run("reading", commands["hashing on every core"], fresh=False)
        return bench.run(label, commands[label], fresh=False)

    rounds = [list(map(timed, commands)) for _ in range(bench.repeat)]
    ours, one, every = map(median, zip(*rounds))
    if ours.said["bytes"] != one.said["bytes"]:
        raise BenchError(f"verify read {ours.said['bytes']:,} bytes of {one.said['bytes']:,}")
    share = one.seconds / ours.seconds
    return {
        "MB": one.said["bytes"] / MB,
        "Seconds": ours.seconds,
        "Peak MB": ours.peak_bytes // MB,
        "Hashing s": one.seconds,
        "On every core s": every.seconds,
        "Share of its speed": share,
        "Target": at_least(share, _SHARE_OF_HASHING),
    }
