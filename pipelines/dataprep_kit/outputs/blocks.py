"""Blocks in workers: encoding rows into a spill file, and reading a block back, checked."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil

import msgspec

from dataprep_kit.core.digests import digest_of
from dataprep_kit.core.funnel import text_bytes
from dataprep_kit.core.lazy import pc
from dataprep_kit.core.tables.rows import Rows
from dataprep_kit.formats.base import LENGTHS_COLUMN, Encoded, Writer
from dataprep_kit.formats.token_rows import count_tokens
from dataprep_kit.outputs.checkpoints import Attachments, BlockEntry, Checkpoint
from dataprep_kit.outputs.workspace import Workspace
from dataprep_kit.storage import Sink


def _digest(body: bytes | memoryview, index: bytes, rows: int) -> str:
    return digest_of(body, index, rows.to_bytes(8))


@dataclass
class BlockWriter:
    """Adds blocks to a spill file, and their entries to its checkpoint."""

    checkpoint: Checkpoint
    attachments: Attachments
    spill: Sink
    label: str

    def write(
        self,
        rows: Rows,
        writer: Writer,
        largest: int | None,
        split: str = "",
        schema: int = 0,
        part: int = 0,
        final: bool = False,
    ) -> None:
        """As one block, or as several if that would be past `largest` bytes.

        `final` says that the rows will not be encoded again with a wider schema.
        """
        blocks, table = self.checkpoint.blocks, rows.table
        warnings = rows.drop_counts.warnings.copy()
        encoded = Encoded(b"")
        if table.num_columns or final:  # else only `{}` so far: it is encoded once it has columns
            encoded = writer.encode(rows, f"{self.label}-{len(blocks):04d}")
        size = len(encoded.body)
        if largest and size > largest and len(rows) > 1:
            del encoded
            # With many columns even one row is large, and each block would repeat that overhead.
            ends = (rows.slice(at, 1) for at in (0, len(rows) - 1))
            overhead = min(len(writer.encode(row, self.label).body) for row in ends)
            largest = max(largest, 2 * overhead)
            rows.drop_counts.warnings = warnings
            step = ceil(len(rows) / ceil(1.2 * size / largest))
            for start in range(0, len(rows), step):
                self.write(rows.slice(start, step), writer, largest, split, schema, part)
            return
        digest = _digest(encoded.body, encoded.index, len(rows))
        entry = BlockEntry(digest, size, len(encoded.index), self.spill.size, len(rows), split)
        entry.schema, entry.part, entry.trace_bytes = schema, part, encoded.trace_bytes
        if not writer.suffixes:  # it is spilled, and will be in no shard
            entry.text_bytes = text_bytes(table, rows.drop_counts.reporting.text_column)
        if writer.tokens and set(table.column_names).issuperset(writer.tokens.id_columns):
            entry.tokens = count_tokens(table, writer.tokens)
            if writer.tokens.seq_len and LENGTHS_COLUMN in table.column_names:
                entry.padding = (
                    entry.tokens - pc.sum(pc.list_flatten(table[LENGTHS_COLUMN])).as_py()
                )
        blocks.append(entry)
        self.attachments.indexes.append(encoded.index)
        self.spill.write(encoded.body)


class BlockLocation(msgspec.Struct, frozen=True, gc=False):
    checkpoint: str
    number: int  # in that checkpoint
    entry: BlockEntry
    path: str  # a spill file, or a shard of an earlier run
    offset: int


class DamagedBlock(Exception):
    """Carries the location of a block that is not what its checkpoint says."""


class StoredBlock:
    def __init__(
        self,
        location: BlockLocation,
        workspace: Workspace,
        attachments: Callable[[str], Attachments | None],
    ) -> None:
        self._location = location
        self._workspace = workspace
        self._attachments = attachments
        self.digest = location.entry.digest
        self.rows = location.entry.rows
        self.size = location.entry.size
        self.offset_in_shard = 0

    def index(self) -> bytes:
        if not self._location.entry.index_size:
            return b""
        attachments = self._attachments(self._location.checkpoint)
        if attachments is None:
            raise DamagedBlock(self._location)
        return attachments.indexes[self._location.number]

    def body(self) -> bytes:
        try:
            location = self._location
            body = self._workspace.store.read_range(location.path, location.offset, self.size)
        except FileNotFoundError:
            raise DamagedBlock(self._location) from None
        if _digest(body, self.index(), self.rows) != self.digest:
            raise DamagedBlock(self._location)
        return body

    def copy_to(self, sink: Sink) -> None:
        self.found_at(sink.size)
        sink.write(self.body())

    def found_at(self, offset: int) -> None:
        self.offset_in_shard = offset
