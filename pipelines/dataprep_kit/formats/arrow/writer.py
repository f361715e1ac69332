"""Writing Arrow IPC files. Each block is one record batch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from dataprep_kit.core.errors import bad_data
from dataprep_kit.core.lazy import pa
from dataprep_kit.core.tables.rows import Rows
from dataprep_kit.core.tables.schema import serialize, single_array
from dataprep_kit.formats.arrow import framing
from dataprep_kit.formats.arrow_buffers import canonical
from dataprep_kit.formats.base import (
    Block,
    Encoded,
    Writer,
)
from dataprep_kit.storage import Sink


def batch_message(rows: Rows, compression: str, level: int | None = None) -> memoryview:
    """The rows as one record batch, which depends on their values and nothing else."""
    for field in rows.table.schema:
        if _has_dictionary(field.type):  # it would differ from block to block
            cause = f"column {field.name!r} holds a dictionary within a {field.type}"
            raise bad_data(cause, "Use --format parquet.", rows.place(0))
    columns = [canonical(single_array(column)) for column in rows.table.columns]
    batch = pa.RecordBatch.from_arrays(columns, schema=rows.table.schema)
    codec = None if compression == "none" else pa.Codec(compression, level)
    options = pa.ipc.IpcWriteOptions(compression=codec, use_threads=False)
    out = pa.BufferOutputStream()
    with pa.ipc.new_stream(out, batch.schema, options=options) as writer:
        writer.write_batch(batch)
    stream = memoryview(out.getvalue()).cast("B")
    return stream[framing.metadata_length(stream) : -len(framing.END_OF_STREAM)]


def _has_dictionary(kind: pa.DataType) -> bool:
    kind = getattr(kind, "storage_type", kind)
    children = (kind.field(index).type for index in range(kind.num_fields))
    return pa.types.is_dictionary(kind) or any(map(_has_dictionary, children))


@dataclass(frozen=True)
class ArrowWriter(Writer):
    codecs = ("none", "zstd")

    @property
    def suffixes(self) -> tuple[str, ...]:
        return (".arrow",)

    def encode(self, rows: Rows, label: str) -> Encoded:
        message = batch_message(rows, self.compression, self.level)
        return Encoded(message, bytes(message[:8]))

    def join(self, blocks: Sequence[Block], schema: pa.Schema, sinks: Sequence[Sink]) -> None:
        (sink,) = sinks
        schema_message = serialize(schema)
        sink.write(framing.FILE_START + schema_message)
        listed = []
        for block in blocks:
            metadata = framing.metadata_length(block.index())
            listed.append((sink.size, metadata, block.size - metadata))
            block.copy_to(sink)
        sink.write(framing.file_ending(schema_message, listed))
