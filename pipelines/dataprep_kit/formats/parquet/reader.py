"""Reading Parquet."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from dataprep_kit.core.digests import digest_of, digest_of_stream, digest_of_value
from dataprep_kit.core.lazy import pa, pq
from dataprep_kit.core.tables.schema import serialize
from dataprep_kit.formats.base import (
    BATCH_ROWS,
    InputFile,
    Parsed,
    RawPartition,
    Reader,
    Span,
)
from dataprep_kit.formats.damage import explaining_damage
from dataprep_kit.formats.oversized import within_limit
from dataprep_kit.formats.parquet.huge_rows import may_hold_huge_rows
from dataprep_kit.formats.parquet.int96 import int96_unit
from dataprep_kit.storage.streams import CHUNK

_FIRST_BATCH_ROWS = 16


class ParquetReader(Reader):
    unit = "row"
    needs_seeks = True
    has_fixed_columns = True

    def spans(self, file: InputFile) -> Iterator[Span]:
        with explaining_damage("Parquet"):
            metadata = pq.read_metadata(file.stream)
        return self._spans(metadata)

    def _spans(self, metadata: pq.FileMetaData) -> Iterator[Span]:
        first, size, bounds = 0, 0, []
        for number in range(metadata.num_row_groups):
            group = metadata.row_group(number)
            for chunk in map(group.column, range(group.num_columns)):
                start = chunk.dictionary_page_offset or chunk.data_page_offset
                bounds += [start, start + chunk.total_compressed_size]
            size += group.total_byte_size
            if size >= self.settings.partition_size or number + 1 == metadata.num_row_groups:
                start, end = min(bounds, default=0), max(bounds, default=0)
                rows = sum(metadata.row_group(n).num_rows for n in range(first, number + 1))
                yield Span(max(0, start), end, size, (first, number + 1), rows)
                first, size, bounds = number + 1, 0, []

    def cut(self, file: InputFile, span: Span | None) -> Iterator[RawPartition]:
        with explaining_damage("Parquet"):
            parquet = _opened(file, None, "ns")
            for each in [span] if span else self._spans(parquet.metadata):
                # Decoded buffers may hold arbitrary padding, so the stored bytes are hashed.
                file.stream.seek(each.start)
                stored = digest_of_stream(file.stream, max(0, each.end - each.start))
                schema = digest_of(serialize(parquet.schema_arrow))
                columns = self._columns(parquet)
                unit = int96_unit(file.stream, parquet.metadata, range(*each.detail), columns)
                source = parquet if unit == "ns" else _opened(file, parquet.metadata, unit)
                for number, table in enumerate(self._tables(source, each, columns)):
                    yield RawPartition(table, digest_of_value(stored, schema, number))

    def _columns(self, parquet: pq.ParquetFile) -> list[str] | None:
        """Those to read, or None for all."""
        names = parquet.schema_arrow.names
        wanted = [name for name in names if self.settings.wants(name)]
        named = all(
            any(column == name or column.startswith(f"{name}.") for name in wanted)
            for column in self.settings.stored_columns
        )
        # With a column missing, all are read so that the error can list them.
        return wanted if named and 0 < len(wanted) < len(names) else None

    def _tables(
        self, parquet: pq.ParquetFile, span: Span, columns: list[str] | None
    ) -> Iterator[pa.Table]:
        groups = map(parquet.metadata.row_group, range(*span.detail))
        one_at_a_time = [may_hold_huge_rows(group, columns, self.settings) for group in groups]
        most = 1 if any(one_at_a_time) else BATCH_ROWS // 8
        target, step = self.settings.partition_size, min(_FIRST_BATCH_ROWS, most)
        held: list[pa.RecordBatch] = []
        size = rows = 0
        for batch in parquet.iter_batches(step, range(*span.detail), columns, use_threads=False):
            held.append(batch)
            size += batch.nbytes
            rows += len(batch)
            # Stored sizes say little of decoded ones, so the batch size is found by reading.
            fitting = len(batch) * (target // 8) // max(1, batch.nbytes)
            step = max(1, min(4 * step, fitting, most))
            parquet.reader.set_batch_size(step)
            if size >= target or rows + step > BATCH_ROWS:
                yield pa.Table.from_batches(held)
                held, size, rows = [], 0, 0
        if held:
            yield pa.Table.from_batches(held)

    def parse(self, partition: RawPartition) -> Iterator[Parsed]:
        return within_limit(partition.data, self.settings.max_record_size)

    def first_rows(self, file: InputFile) -> Parsed:
        """No row is read, since the footer has the columns."""
        with explaining_damage("Parquet"):
            return Parsed.of_table(pa.Table.from_batches([], pq.read_schema(file.stream)))

    def inner_codec(self, file: InputFile) -> str | None:
        with suppress(pa.ArrowException, OSError, UnicodeDecodeError):  # reading it will say why
            footer = pq.read_metadata(file.stream)
            if footer.num_row_groups and footer.num_columns:
                codec: str = footer.row_group(0).column(0).compression.lower()
                return None if codec == "uncompressed" else codec
        return None


def _opened(file: InputFile, metadata: pq.FileMetaData | None, int96: str) -> pq.ParquetFile:
    return pq.ParquetFile(
        file.stream,
        metadata=metadata,
        buffer_size=CHUNK,
        pre_buffer=False,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit=int96,
    )
