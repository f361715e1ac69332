"""Opening one input: its compression, its encoding and the reader for its format."""

from __future__ import annotations

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import IO, NamedTuple

from dataprep_kit.core.errors import DataprepError, SourceLocation, bad_data
from dataprep_kit.core.read_settings import ReadSettings
from dataprep_kit.formats import (
    FORMATS,
    PLUGIN_INPUT,
    Format,
    archive,
    documents,
    format_by_name,
    named_compressed,
    workbook,
)
from dataprep_kit.formats.base import InputFile, Reader
from dataprep_kit.formats.reading.compression import codec_of, decompressed, decompressed_ahead
from dataprep_kit.formats.reading.decoding import as_utf8
from dataprep_kit.formats.reading.finder import companion_of
from dataprep_kit.formats.reading.sources import Source
from dataprep_kit.formats.webdataset import TAR_MAGIC
from dataprep_kit.storage import is_url, store_for
from dataprep_kit.storage.streams import CHUNK, chunks_of, peeked, stream_of

_HEAD = 1 << 16
_WIDE_HEAD = 256
_CONTROL = re.compile(rb"[\x00-\x1f]")
_NOT_A_SEPARATOR = re.compile(rb"[\x02-\x08\x0b\x0e-\x1a]")
_JSON_START = re.compile(rb'\s*(\[\s*)?\{\s*("|\})|\s*\[\s*\]\s*\Z')
_JSON_LINES = re.compile(rb'\s*\{\s*"[^\n]*\}\s*\n\s*\{\s*"')
_NOT_READ = (
    (b"7z\xbc\xaf\x27\x1c", "is a 7z archive", "Unpack it, and name the folder."),
    (b"Rar!\x1a\x07", "is a RAR archive", "Unpack it, and name the folder."),
    (b"version https://git-lfs", "is a Git LFS pointer, not the data", "Run `git lfs pull`."),
)


class Opened(NamedTuple):
    format: Format
    codec: str | None
    reader: Reader
    file: InputFile


@contextmanager
def naming(source: Source, unit: str = "line", lines_before: int = 0) -> Iterator[None]:
    """Readers know nothing of files, so their errors get the file's name here."""
    try:
        yield
    except DataprepError as error:
        if error.place is None or not error.place.file:
            named = SourceLocation(source.label, None, unit)
            error.place = replace(named, line=error.place.line) if error.place else named
            error.other = error.other and replace(named, line=error.other.line)
            error.shift(lines_before)
        raise


@contextmanager
def opened(
    source: Source, raw: IO[bytes], settings: ReadSettings, workers: int = 0
) -> Iterator[Opened]:
    """`workers` is how many others wait for what is read."""
    if settings.reads_media:
        with _opened_media(source, raw, settings) as media:
            yield media
        return
    with ExitStack() as stack:
        with naming(source):
            head, stream = peeked(raw, _HEAD)
            entry = None if settings.plugin else _headless_format(source)
            codec = None if entry else codec_of(head)
            stored = raw if raw.seekable() else stream
            if codec and workers:
                # Several threads would read a remote file out of order, in many small requests.
                ahead = stack.enter_context(
                    decompressed_ahead(raw, codec, settings, 1 if is_url(source.path) else workers)
                )
                head, stream = peeked(ahead, _HEAD)
            elif codec:
                head, stream = peeked(decompressed(stored, codec, settings), _HEAD)
            elif len(head) in range(1, 10) and named_compressed(source.name):
                raise bad_data("the compressed data is cut short", "Download or copy it again.")
            if _is_document(source, head, settings):
                entry = documents.FORMAT
            else:
                if not entry and not settings.plugin:
                    entry, stream = _container_format(source, head, stream, settings)
                entry = (head and entry) or _binary_format(source, head, settings)
            if entry is None:
                head, stream = peeked(_text(stream, head, settings), _HEAD)
                entry = _text_format(source, head, settings)
            reader = entry.reader_class(settings).for_content(head)
            size = source.size if stream is raw else None
            if size is None and reader.needs_seeks:
                copy = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(stream, copy)
                stream, size = copy, copy.tell()
                copy.seek(0)
        file = InputFile(stream, source.path, size, source.relative_path, source.label, source.size)
        yield Opened(entry, codec, reader, replace(file, dealt_out=bool(workers)))


@contextmanager
def _opened_media(source: Source, raw: IO[bytes], settings: ReadSettings) -> Iterator[Opened]:
    from dataprep_kit.formats.media.packed import PackedMediaReader, table_settings
    from dataprep_kit.formats.media.reader import MediaFileReader

    if source.listing:
        name, size = source.relative_path, source.size
        file = InputFile(raw, source.path, size, name, source.label, size)
        entry = FORMATS[str(settings.input_format)]
        yield Opened(entry, None, MediaFileReader(settings, source.listing), file)
        return
    with opened(source, raw, table_settings(settings)) as table:
        if table.format is archive.FORMAT:  # whose members come here in their turn
            yield table._replace(reader=table.format.reader_class(settings))
        else:
            yield table._replace(reader=PackedMediaReader(settings, table.reader))


def _text(stream: IO[bytes], head: bytes, settings: ReadSettings) -> IO[bytes]:
    """As readers of text take it: in UTF-8, with lines that end in LF."""
    text = as_utf8(stream, head, settings.encoding, settings.replace_invalid)
    if text is stream and settings.encoding is None:
        _refuse_wide_characters(head[:_WIDE_HEAD])
    if b"\r" in head[:-4] and b"\n" not in head:  # classic Mac line ends
        return stream_of(chunk.replace(b"\r", b"\n") for chunk in chunks_of(text))
    return text


def _refuse_wide_characters(head: bytes) -> None:
    """Most alphabets in UTF-16 are valid UTF-8 too, where every other byte is a control code."""
    even, odd = (len(_CONTROL.findall(head[start::2])) for start in (0, 1))
    most, pairs = max(even, odd), len(head) // 2
    # Tabs and other separators may alternate with short cells, but those come with no zero byte.
    has_zeros = b"\0" in head and 2 * most > pairs
    if has_zeros or (most >= pairs > 1 and _NOT_A_SEPARATOR.search(head)):
        name = "utf-16-le" if odd > even else "utf-16-be"
        fix = f"If it is UTF-16 without a byte order mark, pass --encoding {name}."
        raise bad_data("this is not UTF-8 text: it is full of control characters", fix)


def _headless_format(source: Source) -> Format | None:
    """Raw ids, or an MDS shard's sample count, can spell any magic number."""
    entry = format_by_name(source.name)
    if entry and entry.companion:
        companion = companion_of(source.path, entry.companion)
        return entry if store_for(companion).info(companion) else None
    return (
        entry
        if entry and entry.headless and source.name.lower().endswith(entry.extensions)
        else None
    )


def _is_document(source: Source, head: bytes, settings: ReadSettings) -> bool:
    """It is asked first, since a DOCX file starts as an archive or a workbook does."""
    if not documents.reads_as_document(source.name, settings):
        return False
    if settings.input_format:
        return format_by_name(source.name) is not archive.FORMAT and not re.match(
            TAR_MAGIC, head, re.DOTALL
        )
    return not _JSON_START.match(head)


def _container_format(
    source: Source, head: bytes, stream: IO[bytes], settings: ReadSettings
) -> tuple[Format | None, IO[bytes]]:
    """An archive or a workbook, whatever --input-format says, which is then about members."""
    if re.match(workbook.MAGIC, head, re.DOTALL):
        return workbook.FORMAT, stream
    if head.startswith(archive.ZIP_MAGIC):
        is_workbook = format_by_name(source.name) is workbook.FORMAT
        return workbook.FORMAT if is_workbook else archive.FORMAT, stream
    if not re.match(TAR_MAGIC, head, re.DOTALL) or settings.input_format == "webdataset":
        return None, stream
    if settings.input_format or settings.members or settings.records:
        return archive.FORMAT, stream
    from dataprep_kit.formats.archive.detection import holds_data_files

    head, stream = peeked(stream, CHUNK)
    return archive.FORMAT if holds_data_files(head, source.path) else None, stream


def _binary_format(source: Source, head: bytes, settings: ReadSettings) -> Format | None:
    """Content outranks the name."""
    if not head:
        return None
    if settings.plugin:
        return PLUGIN_INPUT
    for start, cause, fix in _NOT_READ:
        if head.startswith(start):
            raise bad_data(cause, fix)
    if settings.input_format:
        entry: Format | None = FORMATS[settings.input_format]
    else:
        by_content = (f for f in FORMATS.values() if f.magic and re.match(f.magic, head, re.DOTALL))
        entry = next(by_content, None) or format_by_name(source.name)
        if entry and not entry.text and _JSON_LINES.match(head):
            return None
    return entry if entry and not entry.text else None


def _text_format(source: Source, head: bytes, settings: ReadSettings) -> Format:
    if not head:
        return FORMATS["jsonl"]  # an empty file has no rows, whatever it is called
    if settings.input_format:
        return FORMATS[settings.input_format]
    entry = format_by_name(source.name)
    if settings.delimiter and entry in (None, FORMATS["text"]):
        return FORMATS["tsv" if settings.delimiter == "\t" else "csv"]
    if entry is FORMATS["text"]:
        if _JSON_LINES.match(head):
            cause = "is named as plain text but looks like JSON Lines"
            raise bad_data(cause, "Pass --input-format jsonl or --input-format text.")
        return entry
    if _JSON_START.match(head) or head.isspace():
        return FORMATS["jsonl"]
    if entry is None:
        readable = ", ".join(name for name, known in FORMATS.items() if known.reader)
        cause = "its name and content do not show its format"
        raise DataprepError(cause, f"Pass --input-format with one of: {readable}.")
    return entry
