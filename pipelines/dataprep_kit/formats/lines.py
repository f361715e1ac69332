"""Reading the formats in which every line end is also the end of a record."""

from __future__ import annotations

import io
from abc import abstractmethod
from collections.abc import Generator, Iterator, Sequence
from itertools import islice
from typing import Any, ClassVar

from dataprep_kit.core.tables.rows import Rejection, excerpt
from dataprep_kit.core.units import format_size
from dataprep_kit.formats.base import (
    BATCH_ROWS,
    InputFile,
    Parsed,
    RawPartition,
    Reader,
    Span,
    Unjoined,
)
from dataprep_kit.storage.streams import CHUNK, read_chunks

_OVERSIZED = "oversized"


class BadRecord(Exception):
    """Raised with a cause and a way out by code that parses one record."""


def oversized(line: int, start: bytes, limit: int, fix: str = "") -> Rejection:
    cause = f"the record is larger than {format_size(limit)}"
    return Rejection(line, cause, fix or "Raise --max-record-size.", excerpt(start[:200]))


class LineReader(Reader):
    oversized_fix: ClassVar[str] = ""

    @abstractmethod
    def record(self, line: bytes) -> dict[str, Any]:
        """Parse a line that is not blank, or raise BadRecord."""

    def records(self, lines: list[bytes]) -> list[dict[str, Any]] | None:
        """A shortcut for lines that are all good records. None if they might not be."""
        return None

    def spans(self, file: InputFile) -> Iterator[Span] | None:
        assert file.size is not None
        step, size = self.settings.partition_size, file.size
        return (Span(start, min(start + step, size), step) for start in range(0, size, step))

    def cut(self, file: InputFile, span: Span | None) -> Iterator[RawPartition]:
        stream = file.stream
        if span is None:
            may_defer = False  # the first partition is looked at here
            while chunks := read_chunks(stream, self.settings.partition_size):
                if not may_defer or b"\n" not in chunks[-1]:
                    chunks = [b"".join(chunks)]
                unfinished = yield from self._to_line_end(file, chunks[-1], chunks[:-1])
                may_defer = file.dealt_out
                while unfinished and (rest := stream.readline(CHUNK)):
                    unfinished = not rest.endswith(b"\n")
            return
        # A span owns the lines that start within it.
        if span.start:
            stream.seek(span.start - 1)
            stream.readline(span.end - span.start + 1)
        if data := stream.read(max(0, span.end - stream.tell())):
            yield from self._to_line_end(file, data)

    def _to_line_end(
        self, file: InputFile, data: bytes, before: Sequence[bytes] = ()
    ) -> Generator[RawPartition, None, bool]:
        """Yield `data` with its last line completed. True if that line was too long to finish.

        Only if `data` holds a line end may chunks come `before` it.
        """
        limit = self.settings.max_record_size
        start = data.rfind(b"\n") + 1
        parts, length = [data], len(data) - start
        while not parts[-1].endswith(b"\n") and length <= limit:
            if not (more := file.stream.readline(CHUNK)):
                break
            parts.append(more)
            length += len(more)
        if length <= limit or parts[-1].endswith(b"\n"):
            data = b"".join(parts)
            parts.clear()
            yield Unjoined([*before, data]) if before else RawPartition.of(data)
            return False
        parts.clear()
        if start:
            yield RawPartition.of(b"".join([*before, data[:start]]))
        yield RawPartition.of(data[start : start + 200], _OVERSIZED)
        return True

    def parse(self, partition: RawPartition) -> Iterator[Parsed]:
        limit = self.settings.max_record_size
        if partition.context == _OVERSIZED:
            yield Parsed([], [], 1, 0, [oversized(1, partition.data, limit, self.oversized_fix)])
            return
        if partition.data.isspace():
            yield Parsed([], [], partition.data.count(b"\n"), 0)
            return
        source = io.BytesIO(partition.data)
        while lines := list(islice(source, BATCH_ROWS)):
            size = sum(map(len, lines))
            rows = self.records(lines) if size <= limit else None
            if rows is None:
                parsed = self._line_by_line(lines, size)
            else:
                parsed = Parsed(rows, range(1, len(lines) + 1), len(lines), size)
            del lines
            yield parsed

    def count_lines(self, partition: RawPartition) -> int:
        data: bytes = partition.data
        if partition.context == _OVERSIZED:
            return 1
        return data.count(b"\n") + (not data.endswith(b"\n") and not data.isspace())

    def _line_by_line(self, lines: list[bytes], size: int) -> Parsed:
        limit = self.settings.max_record_size
        rows, numbers, rejected = [], [], []
        for number, line in enumerate(lines, 1):
            if line.isspace():
                continue
            if len(line) > limit and len(line.rstrip(b"\r\n")) > limit:
                rejected.append(oversized(number, line, limit, self.oversized_fix))
                continue
            try:
                rows.append(self.record(line))
                numbers.append(number)
            except BadRecord as fault:
                cause, fix = fault.args
                rejected.append(Rejection(number, cause, fix, excerpt(line)))
        return Parsed(rows, numbers, len(lines), size, rejected)
