"""JSON Lines: one object on each line."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from dataprep_kit.formats.base import BATCH_ROWS, InputFile, Parsed, RawPartition, Reader, Span
from dataprep_kit.formats.json.array import JsonArrayReader, reader_for
from dataprep_kit.formats.json.flat import flat_table
from dataprep_kit.formats.json.one_object import (
    TOO_LARGE,
    OnlyRecord,
    marking_only_record,
    reconsidered,
)
from dataprep_kit.formats.json.records import JsonRecordsReader, holds_values
from dataprep_kit.formats.json.values import decode_record, decode_records
from dataprep_kit.formats.lines import LineReader

_FIRST_LINE = re.compile(rb"\s*+\{[^\n]*+\s*+")


class JsonlReader(LineReader):
    oversized_fix = TOO_LARGE

    def for_content(self, head: bytes) -> Reader:
        other = reader_for(head)
        if self.settings.records or (other is JsonArrayReader and holds_values(head)):
            return JsonRecordsReader(self.settings)
        return other(self.settings) if other else self

    def cut(self, file: InputFile, span: Span | None) -> Iterator[RawPartition]:
        partitions = super().cut(file, span)
        if span and span.start:
            return partitions

        def is_whole_file(first: RawPartition) -> bool:
            is_one_line = not first.context and bool(_FIRST_LINE.fullmatch(first.data))
            return is_one_line and (not span or (file.size or 0) - file.stream.tell() < 3)

        return marking_only_record(partitions, file.name, is_whole_file)

    def parse(self, partition: RawPartition) -> Iterator[Parsed]:
        return reconsidered(partition, super().parse, self.settings)

    def parse_for_arrow(self, partition: RawPartition) -> Iterator[Parsed]:
        table = None if partition.context else flat_table(partition.data, self.settings)
        if table is None:
            return self.parse(partition)
        parts = (table.slice(start, BATCH_ROWS) for start in range(0, len(table), BATCH_ROWS))
        return (replace(Parsed.of_table(part), validated=True) for part in parts)

    def count_lines(self, partition: RawPartition) -> int:
        if isinstance(partition.context, OnlyRecord):
            return Reader.count_lines(self, partition)
        return super().count_lines(partition)

    def record(self, line: bytes) -> dict[str, Any]:
        return decode_record(line, self.settings)

    def records(self, lines: list[bytes]) -> list[dict[str, Any]] | None:
        return decode_records(lines, self.settings)
