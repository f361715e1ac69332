"""All file access: a small interface over the local disk and over fsspec's URLs."""

import re

from dataprep_kit.errors import DataprepError, Place
from dataprep_kit.storage.interface import FileInfo, Sink, Store, WritableStore
from dataprep_kit.storage.local import LocalStore

__all__ = ["FileInfo", "Sink", "Store", "WritableStore", "is_url", "store_for", "writable_store"]

_URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_LOCAL = LocalStore()


def is_url(path: str) -> bool:
    return "://" in path and _URL.match(path) is not None


def store_for(path: str) -> Store:
    if not is_url(path):
        return _LOCAL
    from dataprep_kit.storage.remote import RemoteStore

    return RemoteStore(path)


def writable_store(path: str) -> WritableStore:
    if is_url(path):
        fix = "Write to a local folder and copy it."
        raise DataprepError("outputs cannot be written to a URL", fix, Place(path))
    return _LOCAL
