"""Sending blocks to a stream as they arrive, in place of making shards of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import IO

from dataprep_kit.core.errors import SourceLocation, bad_data
from dataprep_kit.core.tables.schema import deserialize
from dataprep_kit.formats.base import Encoded, HeldBlock, Writer
from dataprep_kit.outputs.checkpoints import Checkpoint, SchemaEntry
from dataprep_kit.storage import Sink

_NULL_ROWS = "parts with a row of only commas, which dataprep would read back as a blank line"


class Printer:
    """For JSONL and CSV, whose blocks follow each other with nothing between them."""

    def __init__(self, stream: IO[bytes], has_header: bool) -> None:
        self._stream, self._has_header = stream, has_header
        self._sink = Sink(stream, None)
        self._header_marks_nulls = False
        self.schema: SchemaEntry | None = None  # of the first rows
        self.warnings: Counter[str] = Counter()

    @property
    def size(self) -> int:
        return self._sink.size

    def add(
        self, writer: Writer, checkpoint: Checkpoint, blocks: Sequence[Encoded], label: str
    ) -> None:
        """Print one partition of the file `label`."""
        if not blocks:
            return
        is_first, self.schema = self.schema is None, self.schema or checkpoint.schemas[0]
        names = [column.name for column in self.schema.columns]
        for schema in checkpoint.schemas if self._has_header else ():
            if [column.name for column in schema.columns] != names:
                cause = "its columns change after the header was printed"
                fix = "Name them with --columns, or give -o a folder."
                raise bad_data(cause, fix, SourceLocation(label))
        has_null_row = any(block.index for block in blocks)
        if is_first and self._has_header:
            held = [HeldBlock(block, each.rows) for block, each in zip(blocks, checkpoint.blocks)]
            writer.join(held, deserialize(self.schema.data), [self._sink])
            self._header_marks_nulls = has_null_row
        else:
            for block in blocks:
                self._sink.write(block.body)
            if has_null_row and not self._header_marks_nulls:
                self.warnings[_NULL_ROWS] += 1
        self._stream.flush()
