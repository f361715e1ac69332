"""The local disk, through `os` directly: importing fsspec would double an up-to-date rerun."""

import errno
import glob
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO

from dataprep_kit.storage.interface import MISSING, FileInfo, Sink, WritableStore
from dataprep_kit.storage.locks import file_lock

_SECOND = 10**9

_CAN_ADVISE = hasattr(os, "posix_fadvise")
_WORTH_STARTING = 1 << 22


def user_cache(name: str) -> str:
    """The path of a folder in the user's cache, for files that can be made again."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.join(os.environ.get("DATAPREP_CACHE") or os.path.join(cache, "dataprep"), name)


def is_descriptor(path: str) -> bool:
    """Whether a path that exists leads to one of this process's own, as /dev/stdin does."""
    while os.path.realpath(os.path.dirname(path)) != os.path.realpath("/dev/fd"):
        if not os.path.islink(path):
            return False
        path = os.path.join(os.path.dirname(path), os.readlink(path))
    return True


class _WrittenAhead:
    """Has the disk start on large writes at once, which leaves less for `fsync` to wait for."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._started = 0

    def write(self, data: bytes | memoryview) -> int:
        written, end = self._file.write(data), self._file.tell()
        if end - self._started >= _WORTH_STARTING:
            # Linux starts to write these pages, and keeps them, since they are not clean yet.
            os.posix_fadvise(
                self._file.fileno(), self._started, end - self._started, os.POSIX_FADV_DONTNEED
            )
            self._started = end
        return written


def _describe(path: str, status: os.stat_result) -> FileInfo:
    file_stat = f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}-{status.st_ino}"
    mode = status.st_mode
    kind = "file" if stat.S_ISREG(mode) else "folder" if stat.S_ISDIR(mode) else "pipe"
    return FileInfo(path, status.st_size, file_stat, kind)


def _stable_stat(path: str) -> os.stat_result:
    """Stat a file so that any later edit changes the result.

    Where the file system keeps times in whole seconds, that means waiting out the current one.
    """
    status = os.stat(path)
    age = time.time_ns() - status.st_ctime_ns
    if status.st_ctime_ns % _SECOND == 0 and 0 <= age < _SECOND and stat.S_ISREG(status.st_mode):
        time.sleep(1 - age / _SECOND)
        return os.stat(path)
    return status


class LocalStore(WritableStore):
    def info(self, path: str) -> FileInfo | None:
        try:
            return _describe(path, _stable_stat(path))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def children(self, folder: str) -> Iterator[FileInfo]:
        try:
            names = os.listdir(folder)
        except (FileNotFoundError, NotADirectoryError):
            return
        start = os.path.join(folder, "")
        for name in names:
            path = start + name
            # A dangling link is listed, so that reading it fails instead of leaving a gap.
            yield self.info(path) or FileInfo(path, 0, MISSING)

    def glob(self, pattern: str) -> list[str]:
        return glob.glob(pattern, recursive=True)

    def open(self, path: str) -> IO[bytes]:
        return open(path, "rb")

    def canonical(self, path: str) -> str:
        return os.path.realpath(path)

    @contextmanager
    def create(self, path: str | None, scratch: str, *, durable: bool) -> Iterator[Sink]:
        temporary = os.path.join(scratch, f"{os.getpid()}-{os.urandom(8).hex()}.tmp")
        try:
            with open(temporary, "xb") as file:
                sink = Sink(_WrittenAhead(file) if durable and _CAN_ADVISE else file, path)
                yield sink
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            if sink.path is not None:
                os.replace(temporary, sink.path)
                return
        except BaseException as error:
            if isinstance(error, OSError) and error.errno and not error.filename:
                error.filename = scratch
            self.remove(temporary)
            raise
        self.remove(temporary)

    def move_all(self, moves: Iterable[tuple[str, str]], scratch: str) -> None:
        for source, target in moves:
            os.replace(source, target)

    def remove(self, path: str) -> None:
        if os.path.isdir(path) and not os.path.islink(path):
            with suppress(OSError):  # it is not empty
                os.rmdir(path)
        else:
            with suppress(FileNotFoundError, NotADirectoryError):
                os.remove(path)

    def make_folder(self, path: str) -> None:
        os.makedirs(path, exist_ok=True)

    def sync_folder(self, path: str) -> None:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network file systems
                raise
        finally:
            os.close(descriptor)

    def free_space(self, folder: str) -> int:
        status = os.statvfs(folder)
        return status.f_bavail * status.f_frsize

    def touch(self, path: str) -> None:
        os.utime(path)

    @contextmanager
    def lock(self, path: str) -> Iterator[Callable[[], None]]:
        with file_lock(path, wait=False):
            yield lambda: None
