"""Values that are slow to work out, kept in the user's cache folder. Losing one costs only time."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import msgspec

from dataprep_kit.core.digests import after_digest, with_digest
from dataprep_kit.storage import writable_store
from dataprep_kit.storage.local import user_cache

_Value = TypeVar("_Value")


def remembered(kind: str, key: str, value_type: type[_Value], make: Callable[[], _Value]) -> _Value:
    """The value under `key` in the folder `kind`. If it is absent or damaged, `make` is called."""
    folder = user_cache(kind)
    store, path = writable_store(folder), os.path.join(folder, key)
    with suppress(OSError):
        if (data := after_digest(store.read(path) or b"")) is not None:
            return msgspec.msgpack.decode(data, type=value_type)
    value = make()
    with suppress(OSError):  # with a read-only home, each process works it out
        store.make_folder(folder)
        with store.create(path, folder, durable=False) as sink:
            sink.write(with_digest(msgspec.msgpack.encode(value)))
    return value
