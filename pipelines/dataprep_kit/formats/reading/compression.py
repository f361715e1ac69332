"""Decompressing input, recognised by content. Damage is an error, never a shorter file."""

from __future__ import annotations

import io
import re
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache, partial
from importlib.util import find_spec
from itertools import repeat
from types import ModuleType
from typing import IO, Any

from dataprep_kit.core.errors import bad_data
from dataprep_kit.core.lazy import pa
from dataprep_kit.core.read_settings import ReadSettings
from dataprep_kit.executors.limits import usable_cores
from dataprep_kit.formats.reading import parallel_members
from dataprep_kit.storage.streams import CHUNK, chunks_of, peeked, stream_of
from dataprep_kit.storage.threads import in_threads

_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b\x08)"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"
    rb"|(?P<bzip2>BZh[1-9](?:1AY&SY|\x17rE8P\x90))"
    rb"|(?P<xz>\xfd7zXZ\x00)"
    rb"|(?P<lz4>\x04\x22\x4d\x18)"
)
# The skippable frame in which a .warc.zst file keeps the dictionary for its other frames.
_ZSTD_DICTIONARY = b"\x5d\x2a\x4d\x18"
_LARGEST_DICTIONARY = 1 << 25
# The header of a gzip member that gives its own size, less one.
_BGZIP = re.compile(rb"\x1f\x8b\x08\x04.{6}\x06\0BC\x02\0(..)", re.DOTALL)
_CHUNKS_AHEAD = 16
# One thread feeds about ten workers, and one of rapidgzip is a third as fast as isal.
_WORKERS_PER_THREAD, _FEWEST_THREADS, _MOST_THREADS = 3, 4, 8


def codec_of(head: bytes) -> str | None:
    match = _MAGIC.match(head)
    return match.lastgroup if match else None


def zstd_module() -> ModuleType:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd


def _inflaters() -> tuple[ModuleType, ModuleType]:
    """gzip and zlib, or the faster isal's where it is installed. Both read the same bytes."""
    try:
        from isal import igzip as gzip
        from isal import isal_zlib as zlib
    except ImportError:
        import gzip
        import zlib
    return gzip, zlib


@cache
def inflating_module() -> ModuleType:
    return _inflaters()[1]


def decompressed(raw: IO[bytes], codec: str, settings: ReadSettings) -> io.BufferedReader:
    return stream_of(_checked(raw, codec, settings))


@contextmanager
def decompressed_ahead(
    raw: IO[bytes], codec: str, settings: ReadSettings, workers: int
) -> Iterator[io.BufferedReader]:
    """As `decompressed`, on other threads, for a reader that has this many workers to feed."""
    threads = min(workers // _WORKERS_PER_THREAD, usable_cores(), _MOST_THREADS)
    decoder = None
    if threads >= _FEWEST_THREADS and raw.seekable():
        if codec == "zstd":
            decoder = partial(_zstd, threads=threads)
        elif _BGZIP.match(peeked(raw, 18)[0]):
            decoder = partial(_bgzip, threads)
        elif codec == "gzip" and find_spec("rapidgzip"):
            decoder = partial(_parallel_gzip, threads)
    with (
        closing(_checked(raw, codec, settings, decoder)) as chunks,
        closing(in_threads(_next_chunk, repeat(chunks), 1, _CHUNKS_AHEAD)) as ready,
    ):
        yield stream_of(iter(partial(next, ready), None))


def _next_chunk(chunks: Iterator[bytes]) -> bytes | None:
    return next(chunks, None)


def check_expansion(what: str, size: int, stored_size: int, settings: ReadSettings) -> None:
    """One record of the largest size is let through, however well it compresses."""
    if size > settings.max_record_size + settings.max_expansion * stored_size:
        cause = f"{what} expands more than {settings.max_expansion:,} times"
        raise bad_data(cause, "If that is expected, raise --max-expansion.")


def _checked(
    raw: IO[bytes],
    codec: str,
    settings: ReadSettings,
    decoder: Callable[[IO[bytes]], Decoding] | None = None,
) -> Generator[bytes, None, None]:
    produced = whole = 0
    if raw.seekable():  # how far it has been read depends on the number of threads
        start, whole = raw.tell(), raw.seek(0, io.SEEK_END)
        raw.seek(start)
    chunks, damage = (decoder or _DECODERS[codec])(raw)
    try:
        for chunk in chunks:
            produced += len(chunk)
            check_expansion(f"the {codec} data", produced, whole or raw.tell(), settings)
            yield chunk
    except EOFError:
        cause = f"the {codec} data is cut short"
        raise bad_data(cause, "Download or copy the file again.") from None
    except damage as error:
        if isinstance(error, OSError) and error.errno:
            raise
        cause = f"the {codec} data is damaged ({error})"
        raise bad_data(cause, "Download or copy the file again.") from None


Decoding = tuple[Iterator[bytes], tuple[type[Exception], ...]]


def _gzip(raw: IO[bytes]) -> Decoding:
    gzip, zlib = _inflaters()
    file = gzip.open(raw, "rb")
    return iter(lambda: file.read(CHUNK), b""), (OSError, zlib.error)


def _bgzip(threads: int, raw: IO[bytes]) -> Decoding:
    def block_size(data: memoryview) -> int:
        header = _BGZIP.match(data)
        size = int.from_bytes(header[1], "little") + 1 if header else 0
        # The last block stays with what follows it, since a file cannot start with padding.
        return size if _BGZIP.match(data, size) else 0

    chunks = parallel_members.decoded(raw, lambda file: _gzip(file)[0], block_size, threads)
    return chunks, (OSError, _inflaters()[1].error)


def _parallel_gzip(threads: int, raw: IO[bytes]) -> Decoding:
    from dataprep_kit.formats.reading.parallel_gzip import inflated

    usual, damage = _gzip(raw)

    def chunks() -> Iterator[bytes]:
        given = 0
        with closing(inflated(raw, threads)) as parts:
            for chunk in parts:
                if chunk is None:
                    return
                given += len(chunk)
                yield chunk
        raw.seek(0)
        for chunk in usual:
            yield chunk[given:]
            given = max(0, given - len(chunk))

    return chunks(), damage


def _zstd(raw: IO[bytes], threads: int = 1) -> Decoding:
    zstd = zstd_module()
    window = zstd.DecompressionParameter.window_log_max
    options = {window: window.bounds()[1]}

    def frame_size(data: memoryview) -> int:
        with suppress(zstd.ZstdError):
            return int(zstd.get_frame_size(data))
        return 0

    def chunks() -> Iterator[bytes]:
        head, stream = peeked(raw, 8)
        dictionary = None
        if head.startswith(_ZSTD_DICTIONARY):
            size = min(int.from_bytes(head[4:], "little"), _LARGEST_DICTIONARY)
            frame, stream = peeked(stream, 8 + size)
            content = frame[8:]
            if codec_of(content) == "zstd":
                content = zstd.ZstdDecompressor().decompress(content, _LARGEST_DICTIONARY)
            with suppress(ValueError):  # the frame holds something else
                dictionary = zstd.ZstdDict(content)
        new = partial(zstd.ZstdDecompressor, dictionary, options)
        decode = partial(_members, new_decompressor=new)
        if threads > 1:
            yield from parallel_members.decoded(stream, decode, frame_size, threads)
        else:
            yield from decode(stream)

    return chunks(), (zstd.ZstdError,)


def _lz4(raw: IO[bytes]) -> Decoding:
    # PyArrow closes the stream that it is given.
    return chunks_of(pa.CompressedInputStream(stream_of(chunks_of(raw)), "lz4")), (OSError,)


def _bzip2(raw: IO[bytes]) -> Decoding:
    import bz2

    return _members(raw, bz2.BZ2Decompressor), (OSError,)


def _xz(raw: IO[bytes]) -> Decoding:
    import lzma

    return _members(raw, lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ)), (lzma.LZMAError,)


def _members(raw: IO[bytes], new_decompressor: Callable[[], Any]) -> Iterator[bytes]:
    """Every member in turn. The standard file classes stop silently at a damaged one."""
    data = b""
    while data or (data := raw.read(CHUNK // 8)):
        if not (data := data.lstrip(b"\0")):  # padding between members
            continue
        decompressor = new_decompressor()
        while not decompressor.eof:
            if not data and decompressor.needs_input and not (data := raw.read(CHUNK // 8)):
                raise EOFError
            yield decompressor.decompress(data, CHUNK)
            data = b""
        data = decompressor.unused_data


_DECODERS = {"gzip": _gzip, "zstd": _zstd, "bzip2": _bzip2, "xz": _xz, "lz4": _lz4}
