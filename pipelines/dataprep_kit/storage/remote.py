"""Reading from any URL that fsspec knows."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, cast

import fsspec

from dataprep_kit.errors import DataprepError, Place, missing_extra
from dataprep_kit.storage.interface import FileInfo, Store
from dataprep_kit.storage.urls import without_secrets

# What the common stores call the value that changes with a file's content.
_VERSION_KEYS = ("ETag", "etag", "blob_id", "generation", "md5Hash", "mtime", "LastModified")
_FIX = "Check the URL, the network and your credentials."


class RemoteStore(Store):
    def __init__(self, url: str) -> None:
        try:
            self._files, _ = fsspec.core.url_to_fs(url)
        except (ImportError, ValueError) as error:
            if url.startswith("s3://"):
                raise missing_extra("Reading from S3", "s3") from error
            fix = "Install the fsspec package for this kind of URL."
            raise DataprepError(str(error), fix, Place(without_secrets(url))) from error

    @contextmanager
    def _explained(self, url: str) -> Iterator[None]:
        """Each store's client has its own exception types."""
        try:
            yield
        except FileNotFoundError:
            raise
        except Exception as error:
            cause = str(error).replace(url, without_secrets(url))
            cause = f"cannot be read ({type(error).__name__}: {cause})"
            raise DataprepError(cause, _FIX, Place(without_secrets(url))) from error

    def _describe(self, url: str, details: dict[str, Any]) -> FileInfo:
        size = details.get("size")
        if details["type"] == "directory":
            return FileInfo(url, 0, "", "folder")
        # Without a version, nothing says that the file is unchanged: it is read again.
        version = next((details[key] for key in _VERSION_KEYS if details.get(key)), None)
        if size is None or version is None or details.get("partial") is False:
            return FileInfo(url, size or 0, os.urandom(8).hex(), "pipe")
        return FileInfo(url, size, f"{size}-{version}")

    def info(self, path: str) -> FileInfo | None:
        try:
            with self._explained(path):
                self._files.invalidate_cache()
                return self._describe(path, self._files.info(path))
        except FileNotFoundError:
            return None

    def children(self, folder: str) -> Iterator[FileInfo]:
        try:
            with self._explained(folder):
                listing = self._files.ls(folder, detail=True)
        except FileNotFoundError:
            return
        for details in listing:
            name = details["name"].rstrip("/").rpartition("/")[2]
            yield self._describe(f"{folder.rstrip('/')}/{name}", details)

    def glob(self, pattern: str) -> list[str]:
        with self._explained(pattern):
            return [self._files.unstrip_protocol(path) for path in self._files.glob(pattern)]

    def open(self, path: str) -> IO[bytes]:
        with self._explained(path):
            return cast(IO[bytes], self._files.open(path, "rb"))

    def canonical(self, path: str) -> str:
        return path.rstrip("/")
