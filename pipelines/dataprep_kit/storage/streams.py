"""Converting between binary files and iterators of chunks."""

import io
import sys
from collections.abc import Iterator
from itertools import chain
from typing import IO, Any

CHUNK = 1 << 20


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes | memoryview]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")
        self._position = 0

    def tell(self) -> int:
        return self._position

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        piece = self.take(len(buffer))
        buffer[: len(piece)] = piece
        return len(piece)

    def take(self, most: int = sys.maxsize) -> memoryview:
        """The next bytes, up to the end of their chunk, without a copy."""
        rest = self._rest or memoryview(next(self._chunks, b""))
        piece, self._rest = rest[:most], rest[most:]
        self._position += len(piece)
        return piece


def stream_of(chunks: Iterator[bytes | memoryview]) -> io.BufferedReader:
    return io.BufferedReader(_Chunks(chunks), 1 << 16)


def chunks_of(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: stream.read(CHUNK), b"")


def read_chunks(stream: IO[bytes], size: int) -> list[bytes]:
    """What `read` gives, in parts. Whole chunks of a `stream_of` are not copied."""
    if not isinstance(raw := getattr(stream, "raw", None), _Chunks):
        return list(filter(None, [stream.read(size)]))
    parts = [stream.read(min(size, raw.tell() - stream.tell()))]  # from its buffer
    size -= len(parts[0])
    while size and (piece := raw.take(size)):
        whole = piece.obj
        parts.append(whole if type(whole) is bytes and len(whole) == len(piece) else bytes(piece))
        size -= len(piece)
    return list(filter(None, parts))


def peeked(stream: IO[bytes], size: int) -> tuple[bytes, IO[bytes]]:
    """The next `size` bytes, and a stream that still starts with them."""
    head = stream.read(size)
    if stream.seekable():
        stream.seek(-len(head), io.SEEK_CUR)
        return head, stream
    if isinstance(raw := getattr(stream, "raw", None), _Chunks):
        buffered = stream.read(raw.tell() - stream.tell())
        return head, stream_of(chain([head, buffered], iter(raw.take, b"")))
    return head, stream_of(chain([head], chunks_of(stream)))
