"""Decompressing a file of many members on several threads: zstd's frames, or bgzip's blocks.

Their headers show where each ends, so they can be told apart without being decompressed.
"""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import IO, TypeAlias

from dataprep_kit.storage.streams import CHUNK
from dataprep_kit.storage.threads import in_threads

Decode: TypeAlias = Callable[[IO[bytes]], Iterator[bytes]]
SizeOf: TypeAlias = Callable[[memoryview], int]  # of the first member, or 0 if it is not all there
# A thread holds all that it decodes. pzstd's frames are this large at level 19.
_MOST_DECODED = 32 * CHUNK
_LARGEST_MEMBER = 16 * CHUNK  # as it is stored


def decoded(file: IO[bytes], decode: Decode, size_of: SizeOf, threads: int) -> Iterator[bytes]:
    """What `decode(file)` gives. That call takes over at a member that is too large or damaged."""
    done = file.tell()
    runs = in_threads(partial(_whole, decode), _runs(file, size_of), threads, ahead=threads)
    with closing(runs):
        for size, chunks in runs:
            if chunks is None:
                break
            yield from chunks
            done += size
    file.seek(done)
    yield from decode(file)


def _runs(file: IO[bytes], size_of: SizeOf) -> Iterator[bytes]:
    """Runs of whole members."""
    held = bytearray()
    while len(held) < _LARGEST_MEMBER and (more := file.read(CHUNK)):
        held += more
        end = 0
        with memoryview(held) as view:
            while size := size_of(view[end:]):
                end += size
            run = bytes(view[:end])
        if run:
            del held[:end]
            yield run


def _whole(decode: Decode, run: bytes) -> tuple[int, list[bytes] | None]:
    chunks, size = [], 0
    try:
        for chunk in decode(io.BytesIO(run)):
            chunks.append(chunk)
            if (size := size + len(chunk)) > _MOST_DECODED:
                return len(run), None
    except Exception:  # it will come again, after the bytes that precede it
        return len(run), None
    return len(run), chunks
