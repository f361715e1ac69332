"""Content hashes. Everything stored is identified by XXH3-128, as `xxhsum -H2` prints it."""

from typing import IO, Any

import msgspec
from xxhash import xxh3_128

ALGORITHM = "xxh3-128"
READ_SIZE = 1 << 20
_HEX_DIGITS = 32


def digest_of(*parts: bytes | memoryview) -> str:
    hasher = xxh3_128()
    for part in parts:
        hasher.update(part)
    return hasher.hexdigest()


def digest_of_value(*values: Any) -> str:
    """The digest of the values' canonical JSON."""
    return digest_of(msgspec.json.encode(values, order="sorted"))


def digest_of_stream(stream: IO[bytes], length: int | None = None) -> str:
    """The digest of the next `length` bytes, or of all that remain."""
    hasher = xxh3_128()
    while data := stream.read(READ_SIZE if length is None else min(READ_SIZE, length)):
        hasher.update(data)
        if length is not None:
            length -= len(data)
    return hasher.hexdigest()


def with_digest(data: bytes) -> bytes:
    """For a file that is not synced, and so may be found damaged."""
    return digest_of(data).encode() + data


def after_digest(stored: bytes | memoryview) -> memoryview | None:
    """What `with_digest` was given. None if it has changed since."""
    digest, data = stored[:_HEX_DIGITS], memoryview(stored)[_HEX_DIGITS:]
    return data if digest == digest_of(data).encode() else None
