"""What a place that holds files must be able to do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import IO, NamedTuple

from xxhash import xxh3_128

from dataprep_kit.digests import digest_of_stream


class FileInfo(NamedTuple):
    path: str
    size: int
    stamp: str  # differs whenever the content may have changed
    kind: str = "file"  # or "folder", or "pipe" for what can be read only once


class Sink:
    """A file being written, hashed on the way. It is kept only if `path` is set at the end."""

    def __init__(self, file: IO[bytes], path: str | None) -> None:
        self._file = file
        self._hasher = xxh3_128()
        self.path = path
        self.size = 0

    def write(self, data: bytes | memoryview) -> int:
        self._hasher.update(data)
        written = self._file.write(data)
        self.size += written
        return written

    @property
    def digest(self) -> str:
        return self._hasher.hexdigest()


class Store(ABC):
    @abstractmethod
    def info(self, path: str) -> FileInfo | None:
        """None when nothing is there."""

    @abstractmethod
    def children(self, folder: str) -> Iterator[FileInfo]:
        """The folder's direct entries, in any order. Nothing if it does not exist."""

    @abstractmethod
    def glob(self, pattern: str) -> list[str]: ...

    @abstractmethod
    def open(self, path: str) -> IO[bytes]:
        """Open for reading, with seeks."""

    @abstractmethod
    def canonical(self, path: str) -> str:
        """One spelling for all the ways to name a path."""

    def read(self, path: str) -> bytes | None:
        """The whole content, or None when nothing is there."""
        try:
            with self.open(path) as file:
                return file.read()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def digest(self, path: str) -> str:
        with self.open(path) as file:
            return digest_of_stream(file)

    def stamp(self, path: str) -> str | None:
        info = self.info(path)
        return info.stamp if info else None


class WritableStore(Store):
    @abstractmethod
    def create(
        self, path: str | None, scratch: str, *, durable: bool
    ) -> AbstractContextManager[Sink]:
        """Write a file that appears whole or not at all, and survives power loss if `durable`.

        `scratch` is a folder on the same store for unfinished files.
        """

    @abstractmethod
    def append(self, path: str, data: bytes) -> None:
        """Add to a file whose tail may be lost or torn by a crash."""

    @abstractmethod
    def move(self, source: str, target: str) -> None:
        """Put a finished file in place. This need not be a rename."""

    @abstractmethod
    def remove(self, path: str) -> None:
        """Remove a file or an empty folder, if it is there."""

    @abstractmethod
    def make_folder(self, path: str) -> None: ...

    @abstractmethod
    def sync_folder(self, path: str) -> None:
        """Make earlier moves and removals in the folder survive power loss."""

    @abstractmethod
    def free_space(self, folder: str) -> int: ...

    @abstractmethod
    def touch(self, path: str) -> None: ...

    @abstractmethod
    def lock(self, path: str) -> AbstractContextManager[None]:
        """Hold an exclusive lock that a dead process gives up. Raises BlockingIOError if held."""
