"""Writing Parquet. Each block is one row group."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dataprep_kit.core.errors import SourceLocation, bad_data
from dataprep_kit.core.lazy import pa, pc, pq
from dataprep_kit.core.tables.conform import RowOf, reshape
from dataprep_kit.core.tables.rows import Rows
from dataprep_kit.core.tables.schema import Path, is_bytes, is_text, map_schema, spell
from dataprep_kit.formats.arrow_buffers import mean_length
from dataprep_kit.formats.base import (
    Block,
    Encoded,
    Writer,
)
from dataprep_kit.formats.parquet.footer import joined_footer
from dataprep_kit.storage import Sink

_MAGIC = b"PAR1"
_LONG_VALUE = 256  # past this mean size, dictionaries and statistics cost more than they save


@dataclass(frozen=True)
class ParquetWriter(Writer):
    codecs = ("zstd", "snappy", "gzip", "none")
    holds_preferences = True

    @property
    def suffixes(self) -> tuple[str, ...]:
        return (".parquet",)

    def encode(self, rows: Rows, label: str) -> Encoded:
        table = reshape(rows, map_schema(rows.table.schema, _storable), _empty_objects).table
        table = table.combine_chunks()
        out = pa.BufferOutputStream()
        try:
            codec = {"compression": self.compression, "compression_level": self.level}
            pq.write_table(table, out, len(table), **codec, **_tuning(table))
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
            raise _refusal(table, error, rows.place(0)) from None
        data = memoryview(out.getvalue()).cast("B")
        footer = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
        return Encoded(data[len(_MAGIC) : footer], bytes(data[footer:-8]))

    def join(self, blocks: Sequence[Block], schema: pa.Schema, sinks: Sequence[Sink]) -> None:
        (sink,) = sinks
        sink.write(_MAGIC)
        shifts = []
        for block in blocks:
            shifts.append(sink.size - len(_MAGIC))
            block.copy_to(sink)
        footer = joined_footer((block.index(), shift) for block, shift in zip(blocks, shifts))
        sink.write(footer + len(footer).to_bytes(4, "little") + _MAGIC)


def _storable(kind: pa.DataType, _: Path) -> pa.DataType:
    """Parquet has no struct without fields, so `{}` is stored as JSON."""
    return pa.json_() if kind == pa.struct([]) else kind


def _empty_objects(array: pa.Array, kind: pa.DataType, path: Path, row_of: RowOf) -> pa.Array:
    return pa.ExtensionArray.from_storage(kind, pc.if_else(array.is_valid(), "{}", None))


def _tuning(table: pa.Table) -> dict[str, Any]:
    long = {
        name
        for name, column in zip(table.column_names, table.columns)
        if (is_text(column.type) or is_bytes(column.type)) and mean_length(column) > _LONG_VALUE
    }
    # A dictionary makes vectors of floats a third larger, and five times slower to write.
    long |= {
        f"{field.name}.list.element"
        for field in table.schema
        if pa.types.is_fixed_size_list(field.type) and pa.types.is_floating(field.type.value_type)
    }
    if not long:
        return {}
    stored = pa.BufferOutputStream()
    pq.write_metadata(table.schema, stored)
    leaves = pq.read_metadata(pa.BufferReader(stored.getvalue())).schema
    short = [leaf.path for leaf in leaves if leaf.path not in long]
    return {"use_dictionary": short, "write_statistics": short}


def _refusal(table: pa.Table, error: Exception, place: SourceLocation) -> Exception:
    for name in table.column_names:
        try:
            pq.write_table(table.select([name]), pa.MockOutputStream())
        except pa.ArrowException:
            cause = f"Parquet cannot hold column {spell((name,))!r} ({error})"
            return bad_data(cause, "Leave it out with --columns, or use --format arrow.", place)
    return error
