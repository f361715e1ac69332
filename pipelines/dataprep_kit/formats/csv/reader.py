"""CSV and TSV. Every cell is text; an empty one is null, unless it is written as ""."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import IO, ClassVar, NamedTuple

from dataprep_kit.core.errors import SourceLocation, bad_data
from dataprep_kit.core.lazy import np, pa
from dataprep_kit.core.tables.rows import Rejection, excerpt
from dataprep_kit.core.units import format_size
from dataprep_kit.formats.base import BATCH_ROWS, InputFile, Parsed, RawPartition, Reader, Span
from dataprep_kit.formats.csv.clean import clean_start, read_clean
from dataprep_kit.formats.csv.layout import BACKSLASH_FIX, CsvLayout, read_start, stray_quote
from dataprep_kit.formats.csv.records import Cells, Fault, Record
from dataprep_kit.formats.lines import oversized
from dataprep_kit.formats.reading.decoding import INVALID_TEXT_FIX, invalid_text
from dataprep_kit.storage.streams import CHUNK, chunks_of, peeked, stream_of

_LINE = re.compile(rb"[^\n]+")
_QUOTE, _QUOTE_OR_BACKSLASH = re.compile(b'"'), re.compile(rb'["\\]')
_QUOTES_TRIED = 10_000
_ROWS_OR_CELL = (
    "quotes enclose several lines, each of which could also be a row of its own",
    "If they are rows, pass --quoting none. If they are one cell, pass --quoting double.",
)
_QUOTE_IN_A_CELL = re.compile(rb'[^\t"\n]"[^\t"\r\n]')
_QUOTES_BOTH_WAYS = (
    "some quotes are text, but any that enclose a whole cell were removed; "
    "--quoting none keeps them all"
)


class _WithWarnings(NamedTuple):
    """The context of a file's first rows, if there is something to say about its header."""

    layout: CsvLayout
    warnings: tuple[str, ...]


class CsvReader(Reader):
    """A partition's context is the file's layout or, with no data, a number of lines to skip."""

    has_fixed_columns = True
    usual_delimiter: ClassVar[bytes] = b","

    @property
    def _comment(self) -> bytes:
        return (self.settings.comment or "").encode()

    def cut(self, file: InputFile, span: Span | None) -> Iterator[RawPartition]:
        stream = _with_line_feeds(file.stream)
        start = read_start(stream, self.settings, self.usual_delimiter)
        if start is None:
            return
        layout, limit = start.layout, self.settings.max_record_size
        yield RawPartition.of(b"", start.lines)
        held, more = b"", True
        context = _WithWarnings(layout, start.warnings) if start.warnings else layout
        while more:
            # An open cell is searched again after each read, so reads grow with it.
            size = max(self.settings.partition_size, min(len(held), limit - len(held)))
            kept = len(held)
            held += _whole_lines(start.rest, size, limit)
            more = len(held) > kept
            end, endless = _last_boundary(held, layout, more, self._comment)
            if end:
                data, held = held[:end], held[end:]
                yield RawPartition.of(data, context)
                context = layout
            if endless:
                cause = f"a quote opens a cell that does not end within {format_size(limit)}"
                fix = "Close the quote, pass --quoting none, or raise --max-record-size."
                raise bad_data(cause, fix, SourceLocation(line=1))

    def parse(self, partition: RawPartition) -> Iterator[Parsed]:
        data, layout = partition.data, partition.context
        if not data:
            yield Parsed([], [], partition.context, 0)
            return
        if isinstance(layout, _WithWarnings):
            yield Parsed([], [], 0, 0, warnings=layout.warnings)
            layout = layout.layout
        size, last_lines = clean_start(data, layout.dialect, layout.keeps_empty_rows, self._comment)
        table = read_clean(memoryview(data)[:size], layout.dialect, layout.names) if size else None
        if table is None:
            size = 0
        else:
            boundaries = np.concatenate([[0], last_lines])
            for first in range(0, len(table), BATCH_ROWS):
                rows = table.slice(first, BATCH_ROWS)
                lines = boundaries[first : first + len(rows) + 1] - boundaries[first]
                yield Parsed(rows, (lines[:-1] + 1).tolist(), int(lines[-1]), rows.nbytes)
        while size < len(data):
            parsed, size = self._carefully(data, size, layout)
            yield parsed

    def count_lines(self, partition: RawPartition) -> int:
        data = partition.data
        return int(data.count(b"\n", 0, -1) + 1 if data else partition.context)

    def _carefully(self, data: bytes, start: int, layout: CsvLayout) -> tuple[Parsed, int]:
        """One batch of records, and where the next starts."""
        dialect, errors = layout.dialect, "replace" if self.settings.replace_invalid else "strict"
        rows: list[Cells] = []
        numbers: list[int] = []
        rejected: list[Rejection] = []
        at, line, empty, comments = start, 1, 0, 0
        comment, loose, stray = self._comment, dialect.quoting == "loose", False
        while at < len(data) and len(rows) + len(rejected) < BATCH_ROWS:
            record = dialect.record_at(data, at, comment)
            text, cells = data[at : record.end], record.cells
            if loose and not stray and not record.fault:
                stray = record.stray or (b'"' in text and bool(_QUOTE_IN_A_CELL.search(text)))
            if record.fault is Fault.COMMENT:
                comments += 1
            elif record.fault or not dialect.fits(cells):
                if text.strip(dialect.delimiter + b" \t\r\n"):
                    rejected += self._rejections(record, text, line, layout)
            elif cells.count(None) < len(cells) or layout.keeps_empty_rows:
                try:
                    if not text.isascii() and "\ufffd" in text.decode(errors=errors):
                        cells = [cell and cell.decode(errors=errors).encode() for cell in cells]
                    rows.append(cells)
                    numbers.append(line)
                except UnicodeDecodeError as error:
                    number = line + text.count(b"\n", 0, error.start)
                    cause = invalid_text(error)
                    rejected.append(Rejection(number, cause, INVALID_TEXT_FIX, excerpt(text)))
            else:
                empty += dialect.delimiter in text
            at = record.end
            line += text.count(b"\n", 0, -1) + 1
        columns = {
            name: pa.array(cells, pa.string()) for name, cells in zip(layout.names, zip(*rows))
        }
        table = pa.table(columns) if rows else []
        dropped = {"only separators": empty, "comment": comments}
        warnings = [_QUOTES_BOTH_WAYS] * stray
        return Parsed(table, numbers, line - 1, at - start, rejected, dropped, warnings), at

    def _rejections(
        self, record: Record, text: bytes, line: int, layout: CsvLayout
    ) -> list[Rejection]:
        if record.fault is Fault.ROWS_OR_CELL:
            lines = enumerate(_LINE.findall(text), line)
            return [Rejection(number, *_ROWS_OR_CELL, excerpt(part)) for number, part in lines]
        if record.fault is Fault.STRAY_QUOTE:
            return [Rejection(line, *stray_quote(text, layout.dialect), excerpt(text))]
        if record.fault:
            return [oversized(line, text, self.settings.max_record_size)]
        count, width = len(record.cells), layout.dialect.width
        cause = f"the row has {count} cell{'s' * (count != 1)}, but the header has {width}"
        delimiter, escaped = layout.dialect.delimiter.decode(), b"\\" + layout.dialect.delimiter
        if text.startswith(b"#"):
            fix = "If it is a comment, pass --comment '#'."
        elif layout.dialect.quoting != "backslash" and (b'\\"' in text or escaped in text):
            fix = BACKSLASH_FIX
        elif count < width:
            fix = "Add the missing cells, or put cells that hold a line break in quotes."
        else:
            fix = f"Put cells that hold {delimiter!r} in quotes, or name another --delimiter."
        return [Rejection(line, cause, fix, excerpt(text))]


class TsvReader(CsvReader):
    usual_delimiter = b"\t"


def _with_line_feeds(stream: IO[bytes]) -> IO[bytes]:
    """Excel for Mac ends rows with CR, and lines within a cell with LF."""
    head, stream = peeked(stream, CHUNK)
    unquoted = b"".join(head.split(b'"', _QUOTES_TRIED)[:_QUOTES_TRIED:2])
    if b"\n" in unquoted or b"\r" not in unquoted.rstrip(b"\r"):
        return stream
    return stream_of(_returns_replaced(stream))


def _returns_replaced(stream: IO[bytes]) -> Iterator[bytes]:
    inside = 0
    for chunk in chunks_of(stream):
        parts = chunk.split(b'"')
        parts[inside::2] = [part.replace(b"\r", b"\n") for part in parts[inside::2]]
        inside = (inside + len(parts) - 1) % 2
        yield b'"'.join(parts)


def _whole_lines(stream: IO[bytes], size: int, limit: int) -> bytes:
    """About `size` bytes. A line far past `limit` is shortened, but stays past it."""
    parts = [stream.read(size)]
    last = parts[0]
    length, dropped_quotes = len(last) - last.rfind(b"\n") - 1, 0
    while last and not last.endswith(b"\n"):
        last = stream.readline(CHUNK)
        if length <= limit + CHUNK:
            parts.append(last)
        else:
            dropped_quotes += last.count(b'"')
            if not last or last.endswith(b"\n"):
                parts.append(b'"' * (dropped_quotes % 2) + b"\n")
        length += len(last)
    return b"".join(parts)


def _last_boundary(data: bytes, layout: CsvLayout, more: bool, comment: bytes) -> tuple[int, bool]:
    """Where the last record that is sure to be whole ends, and whether an endless one follows."""
    dialect = layout.dialect
    marks = _QUOTE_OR_BACKSLASH if dialect.quoting == "backslash" else _QUOTE
    if dialect.quoting == "none" or (marks is _QUOTE and b'"' not in data):
        return len(data), False
    at = clean_start(data, dialect, keeps_empty_rows=True, comment=comment).size
    while mark := marks.search(data, at):
        at = max(at, data.rfind(b"\n", at, mark.start()) + 1)
        record = dialect.record_at(data, at, comment)
        if record.fault is Fault.ENDLESS or (record.unclosed and more):
            return at, record.fault is Fault.ENDLESS
        at = record.end
    return len(data), False
