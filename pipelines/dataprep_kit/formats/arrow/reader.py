"""Reading Arrow IPC files (Feather v2) and streams."""

from __future__ import annotations

import io
import mmap
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

from dataprep_kit.core.digests import digest_of, digest_of_stream, digest_of_value
from dataprep_kit.core.errors import bad_data
from dataprep_kit.core.lazy import np, pa, pc
from dataprep_kit.core.tables.schema import serialize
from dataprep_kit.formats.arrow import framing
from dataprep_kit.formats.arrow_buffers import offsets_of, row_sizes
from dataprep_kit.formats.base import (
    BATCH_ROWS,
    InputFile,
    Parsed,
    RawPartition,
    Reader,
    Span,
)
from dataprep_kit.formats.damage import explaining_damage
from dataprep_kit.formats.lines import oversized

# A file with a batch of more partitions than this is mapped, so that the batch is never held whole.
_PARTITIONS_HELD = 8


class ArrowReader(Reader):
    unit = "row"
    needs_seeks = True
    has_fixed_columns = True

    def cut(self, file: InputFile, span: Span | None) -> Iterator[RawPartition]:
        start = file.stream.read(len(framing.FILE_START))
        if start.startswith(b"FEA1"):
            fix = "Save it again with pyarrow.feather.write_feather, which writes version 2."
            raise bad_data("is Feather version 1, which is not Arrow IPC", fix)
        has_footer = start == framing.FILE_START
        with explaining_damage("Arrow"):
            messages = self._messages(file, has_footer)
            mapped = self._mapped(file.stream, messages)
            file.stream.seek(0)
            source = pa.BufferReader(pa.py_buffer(mapped)) if mapped else file.stream
            for digest, batch in _batches(source, has_footer, file.stream, messages):
                for number, table in enumerate(self._slices(batch)):
                    yield RawPartition(table, digest_of_value(digest, number))
                    if mapped:  # otherwise the pages read so far count as this process's memory
                        mapped.madvise(mmap.MADV_DONTNEED)

    def parse(self, partition: RawPartition) -> Iterator[Parsed]:
        if partition.data is None:
            yield Parsed([], [], 1, 0, [oversized(1, b"", self.settings.max_record_size)])
        else:
            yield Parsed.of_table(partition.data)

    def _messages(self, file: InputFile, has_footer: bool) -> list[framing.Message]:
        assert file.size is not None
        walk = framing.file_messages if has_footer else framing.stream_messages
        try:
            messages = walk(file.stream, file.size)
        except framing.Damage as damage:
            raise pa.ArrowInvalid(str(damage)) from None
        # Rows count too: a column of nulls takes no bytes, however long it claims to be.
        claimed = sum(max(message.decoded, message.rows or 0) for message in messages)
        if claimed > self.settings.max_record_size + self.settings.max_expansion * file.size:
            cause = f"the Arrow data expands more than {self.settings.max_expansion:,} times"
            raise bad_data(cause, "If that is expected, raise --max-expansion.")
        return messages

    def _mapped(self, stream: IO[bytes], messages: list[framing.Message]) -> mmap.mmap | None:
        largest = max((message.end - message.start for message in messages), default=0)
        if largest > _PARTITIONS_HELD * self.settings.partition_size:
            with suppress(io.UnsupportedOperation):  # not on a local disk
                return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        return None

    def _slices(self, batch: pa.RecordBatch) -> Iterator[pa.Table | None]:
        """Tables that share no buffers with the batch, and None for each row that is too large."""
        _validate(batch)
        wanted = [i for i, name in enumerate(batch.schema.names) if self.settings.wants(name)]
        tops = {batch.schema.names[index] for index in wanted}
        # With a column missing, all are kept so that the error can list them.
        named = self.settings.stored_columns
        if wanted and all({name, name.partition(".")[0]} & tops for name in named):
            batch = batch.select(wanted)
        for start in range(0, batch.num_rows, BATCH_ROWS):
            window = batch.slice(start, min(BATCH_ROWS, batch.num_rows - start))
            sizes = sum(map(row_sizes, window.columns), np.zeros(window.num_rows, np.int64))
            huge = sizes > self.settings.max_record_size
            partitions = offsets_of(sizes)[:-1] // self.settings.partition_size
            boundaries = np.flatnonzero((np.diff(partitions) > 0) | huge[1:] | huge[:-1]) + 1
            for first, end in zip([0, *boundaries], [*boundaries, len(sizes)]):
                yield None if huge[first] else _detached(window.slice(first, end - first))


def _batches(
    source: Any, has_footer: bool, stream: IO[bytes], messages: list[framing.Message]
) -> Iterator[tuple[str, pa.RecordBatch]]:
    """Yield each batch with a digest of its bytes, and of the schema and dictionaries before it."""
    options = pa.ipc.IpcReadOptions(use_threads=False)
    if has_footer:
        reader = pa.ipc.open_file(source, options=options)
        batches = map(reader.get_batch, range(reader.num_record_batches))
    else:
        batches = reader = pa.ipc.open_stream(source, options=options)
    shared = digest_of(serialize(reader.schema))
    for message in messages:
        position = stream.tell()  # the reader may be using this same stream
        stream.seek(message.start)
        digest = digest_of_value(shared, digest_of_stream(stream, message.end - message.start))
        stream.seek(position)
        if message.rows is None:
            shared = digest
        elif (batch := next(batches, None)) is None or batch.num_rows != message.rows:
            raise pa.ArrowInvalid("its metadata is damaged")
        else:
            yield digest, batch
    if next(batches, None) is not None:
        raise pa.ArrowInvalid("its metadata is damaged")


def _validate(batch: pa.RecordBatch) -> None:
    """Check offsets, which Arrow's kernels trust. UTF-8 is checked later, with row numbers."""
    batch.validate()
    if batch.schema.names.count("") > 1:
        raise pa.ArrowInvalid("several columns have no name")
    unchecked = {"string": pa.binary(), "large_string": pa.large_binary()}
    for name, column in zip(batch.schema.names, batch.columns):
        kind = unchecked.get(str(column.type))
        try:
            (column if kind is None else column.view(kind)).validate(full=True)
            _validate_rest(column)
        except pa.ArrowException as error:
            raise pa.ArrowInvalid(f"column {name!r}: {error}") from None


def _validate_rest(array: pa.Array) -> None:
    """What `validate` leaves out: that names are UTF-8, and the views under nulls."""
    kind, types = array.type, pa.types
    _ = [kind.field(index).name for index in range(kind.num_fields)], getattr(kind, "tz", None)
    if isinstance(array, pa.ExtensionArray):
        _validate_rest(array.storage)
    elif types.is_dictionary(kind):
        _validate_rest(array.dictionary)
    elif types.is_struct(kind) or types.is_union(kind):
        for index in range(kind.num_fields):
            _validate_rest(array.field(index))
    elif kind.num_fields:
        _validate_rest(array.values)
    elif array.null_count and kind in (pa.string_view(), pa.binary_view()):
        # A cast reads their lengths, and crashes on a false one.
        buffers = [None, *array.buffers()[1:]]
        views = pa.Array.from_buffers(pa.binary_view(), len(array), buffers, offset=array.offset)
        views.validate(full=True)


def _detached(batch: pa.RecordBatch) -> pa.Table:
    """Copy a slice, which would otherwise be sent to a worker with all of its buffers."""
    if not batch.num_columns:
        return pa.Table.from_batches([batch])
    columns = []
    for column in batch.columns:
        if pa.types.is_run_end_encoded(column.type):
            column = pc.run_end_decode(column)
        if pa.types.is_dictionary(column.type):
            column = _without_views(column.dictionary).take(column.indices)
        columns.append(pa.concat_arrays([_without_views(column)]))
    return pa.Table.from_arrays(columns, batch.schema.names, metadata=batch.schema.metadata)


def _without_views(array: pa.Array) -> pa.Array:
    if pa.types.is_string_view(array.type):
        return array.cast(pa.large_string())
    return array.cast(pa.large_binary()) if pa.types.is_binary_view(array.type) else array
