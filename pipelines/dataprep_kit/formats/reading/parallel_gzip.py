"""Inflating one gzip file on several threads, with rapidgzip.

That library may take a file which is cut short for a whole one. So it is given one more member
after the file's own, and is believed only if that member's content comes out last.
"""

from __future__ import annotations

import io
import os
from collections.abc import Generator
from contextlib import suppress
from typing import IO, Any

from dataprep_kit.storage.streams import CHUNK


class _Followed(io.RawIOBase):
    """A file, and then some more bytes."""

    def __init__(self, file: IO[bytes], more: bytes) -> None:
        self._file, self._more = file, more
        self._size, self._position = file.seek(0, io.SEEK_END), 0
        self._failed = False

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = (0, self._position, self._size + len(self._more))[whence] + offset
        return self._position

    def read(self, size: int = -1) -> bytes:
        data = b""
        if self._position < self._size and not self._failed:
            try:
                self._file.seek(self._position)
                data = self._file.read(size)
            except Exception:  # it must not reach the library's threads; it will come again
                self._failed = True
        if (start := self._position + len(data) - self._size) >= 0:
            data += self._more[start : None if size < 0 else start + size - len(data)]
        self._position += len(data)
        return data


def inflated(file: IO[bytes], threads: int) -> Generator[bytes | None, None, None]:
    """Yield the start of the content, and then None if that was all of it.

    If not, the usual decoder must read the rest, or say what is wrong.
    """
    import gzip

    from rapidgzip import RapidgzipFile

    mark = os.urandom(16).hex().encode() * 4  # repeated, so that it is not stored as it is
    held = [b""]  # near damage, the last bytes may be wrong
    with suppress(RuntimeError, ValueError):
        reader: Any = RapidgzipFile(_Followed(file, gzip.compress(mark)), parallelization=threads)
        try:
            while chunk := reader.read(CHUNK):
                held.append(chunk)
                if len(held) > 2:
                    yield held.pop(0)
        finally:
            reader.close()
        if (rest := b"".join(held)).endswith(mark):
            yield rest.removesuffix(mark)
            yield None
