"""Turning documents into the values that stored rows must have. Workers do this."""

from __future__ import annotations

import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from dataprep_kit.core.errors import DataprepError, SourceLocation
from dataprep_kit.core.ids import Ids
from dataprep_kit.core.lazy import np, pa
from dataprep_kit.core.tables.rows import DropCounts, Rows
from dataprep_kit.formats import FORMATS
from dataprep_kit.formats.base import LABEL_COLUMN, LENGTHS_COLUMN, NOT_TRAINED, HeldBlock, Writer
from dataprep_kit.formats.reading.sources import Source
from dataprep_kit.formats.vectors import COLUMN, as_floats, from_column
from dataprep_kit.storage import Sink
from dataprep_kit.validation.deep.documents import DocumentReader, widened, without_bookkeeping
from dataprep_kit.validation.deep.floats import take_floats
from dataprep_kit.validation.deep.row_order import counting_up
from dataprep_kit.validation.deep.row_schema import RowSchema
from dataprep_kit.validation.deep.row_values import Record, RowValues, as_ids, as_records
from dataprep_kit.validation.deep.shards import parse

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Numbers = NDArray[np.int64]


@dataclass(frozen=True)
class Derivation:
    """Some rows of the output, or segments of them, as their source gives them."""

    reader: DocumentReader
    schema: RowSchema
    writer: Writer

    def read(self) -> Iterator[RowValues]:
        for table, segments in self.reader.read():
            yield self._values(without_bookkeeping(table), segments)

    def _values(self, table: pa.Table, segments: NDArray[Any]) -> RowValues:
        schema, documents = self.schema, segments["document"]
        lists: dict[str, Ids] = {}
        for name in schema.lists:
            if name == LENGTHS_COLUMN and schema.seq_len:
                lists[name] = Ids(segments["length"].copy(), np.arange(len(segments) + 1))
                continue
            whole = as_ids(table[name])
            lengths = segments["length"] if schema.seq_len else np.diff(whole.offsets)[documents]
            starts = whole.offsets[documents] + segments["start"]
            lists[name] = ids = Ids.of_lengths(whole.values[counting_up(starts, lengths)], lengths)
            if name == LABEL_COLUMN and schema.seq_len:  # a chat does not follow from its neighbour
                ids.values[ids.offsets[:-1]] = NOT_TRAINED
        records = vectors = None
        if schema.vectors:
            vectors, table = from_column(table[COLUMN])[documents], table.drop_columns(COLUMN)
            if schema.vectors.made_by:  # they are as the input stored them
                vectors = as_floats(vectors, schema.vectors)
        if not schema.lists or len(schema.others):
            records = self._records(table.drop_columns(list(schema.lists)), documents)
        rows, positions = segments["row"].copy(), segments["position"].copy()
        floats = take_floats(records, schema.inexact)
        return RowValues(rows, positions, lists, records, vectors, floats)

    def _records(self, table: pa.Table, documents: Numbers) -> list[Record]:
        """The values as the format gives them back, which for most types is as they are."""
        schema, count = self.schema, len(documents)
        table = table.take(documents) if table.num_columns else table
        rows = Rows(table, np.zeros(count, np.int64), DropCounts([SourceLocation()]))
        table = widened(rows, schema.others).table
        key = schema.key_column
        keyed = key in table.column_names
        if keyed:
            table = table.set_column(
                table.column_names.index(key), key, table[key].cast(pa.string())
            )
        exact = [field.name for field in table.schema if self._is_exact(field.type)]
        records = as_records(table.select(exact)) if exact else [{} for _ in range(count)]
        if len(exact) < table.num_columns:
            # Chosen rows that are neighbours here may share a key, which the writer refuses.
            stored = self._written_and_read(rows.with_table(table.drop_columns([key] * keyed)))
            settled = {*exact, key}
            for record, values in zip(records, stored, strict=True):
                record.update((name, v) for name, v in values.items() if name not in settled)
        return records

    def _is_exact(self, kind: pa.DataType) -> bool:
        if getattr(self.writer, "escape_formulas", False):
            return False
        return FORMATS[self.schema.format].load_checks().is_exact(kind)

    def _written_and_read(self, rows: Rows) -> Iterator[Record]:
        writer = self.writer
        if writer.tokens or self.schema.vectors:
            name = "parquet" if FORMATS[self.schema.format].columns_suffix else self.schema.format
            writer = FORMATS[name].writer_class(tokens=False)(writer.compression)
        file = io.BytesIO()
        block = HeldBlock(writer.encode(rows, "rows"), len(rows))
        writer.join([block], rows.table.schema, [Sink(file, None)])
        source = Source("", "", f"rows{writer.suffixes[0]}", file.tell(), "")
        file.seek(0)
        for parsed in parse(self.schema, source, file):
            if parsed.rejected:
                raise DataprepError(f"a row cannot be read back: {parsed.rejected[0].cause}")
            yield from as_records(parsed.rows)
