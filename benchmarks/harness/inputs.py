"""Inputs derived from the corpus."""

import gzip
import heapq
import shutil
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import msgspec

from dataprep_kit.formats.reading.compression import zstd_module


def lines(source: Path, size: int | None = None) -> Iterator[bytes]:
    """The records, up to and including the one that reaches `size` bytes."""
    taken = 0
    with source.open("rb") as file:
        for line in file:
            if line.strip():
                yield line if line.endswith(b"\n") else line + b"\n"
                taken += len(line)
                if size is not None and taken >= size:
                    return


def leading_part(source: Path, size: int, folder: Path) -> Path:
    if size >= source.stat().st_size:
        return source
    part = folder / f"first-{size}.jsonl"
    with part.open("wb") as file:
        file.writelines(lines(source, size))
    return part


def sampled(source: Path, size: int, folder: Path) -> Path:
    """Every nth record, for about `size` bytes, since a file's start may be unlike the rest."""
    part = folder / f"sample-{size}.jsonl"
    step = max(1, round(source.stat().st_size / size))
    with part.open("wb") as file:
        file.writelines(islice(lines(source), 0, None, step))
    return part


def split_evenly(source: Path, count: int, folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    sizes = [(0, folder / f"{number:04d}.jsonl") for number in range(count)]  # a heap
    for _, path in sizes:
        path.write_bytes(b"")
    for line in lines(source):
        size, path = sizes[0]
        with path.open("ab") as file:  # there may be more files than can be open
            file.write(line)
        heapq.heapreplace(sizes, (size + len(line), path))
    return folder


def multiplied(source: Path, copies: int, folder: Path) -> Path:
    """Each copy has its own ids, since dataprep does not redo work for bytes that it has seen."""
    path = folder / f"times-{copies}.jsonl"
    with path.open("wb") as file:
        for copy in range(copies):
            for line in lines(source):
                row = msgspec.json.decode(line)
                row["id"] = f"{copy}-{row.get('id', '')}"
                file.write(msgspec.json.encode(row) + b"\n")
    return path


def gzipped(source: Path, folder: Path) -> Path:
    path = folder / f"{source.name}.gz"
    with source.open("rb") as plain, gzip.open(path, "wb", compresslevel=6) as packed:
        shutil.copyfileobj(plain, packed)
    return path


def in_zstd_frames(source: Path, folder: Path) -> Path:
    """A frame for each 8 MiB, as `pzstd` writes."""
    path = folder / f"frames-{source.name}.zst"
    with source.open("rb") as plain, path.open("wb") as packed:
        while data := plain.read(8 << 20):
            packed.write(zstd_module().compress(data))
    return path


def in_zstd(source: Path, folder: Path) -> Path:
    """One frame, as the `zstd` command writes."""
    path = folder / f"{source.name}.zst"
    with source.open("rb") as plain, zstd_module().open(path, "wb") as packed:
        shutil.copyfileobj(plain, packed)
    return path
