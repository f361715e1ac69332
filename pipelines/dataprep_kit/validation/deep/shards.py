"""Reading chosen rows of a shard, from its bytes and through no index of ours."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, TYPE_CHECKING, Any

from dataprep_kit.core.errors import SourceLocation, bad_data
from dataprep_kit.core.ids import Ids
from dataprep_kit.core.lazy import np, pa, pc
from dataprep_kit.core.manifest import Vectors
from dataprep_kit.core.tables.schema import spell, walk_types
from dataprep_kit.formats import FORMATS
from dataprep_kit.formats.access.base import SETTINGS
from dataprep_kit.formats.base import TOKEN_COLUMN, Parsed
from dataprep_kit.formats.checks.base import IdRows, WantedRows
from dataprep_kit.formats.reading.opening import opened
from dataprep_kit.formats.reading.sources import Source
from dataprep_kit.formats.vectors import COLUMN, NUMPY_TYPES, as_floats, width
from dataprep_kit.storage import store_for
from dataprep_kit.validation.deep.floats import take_floats
from dataprep_kit.validation.deep.row_values import RowValues, as_ids, as_records

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from dataprep_kit.validation.deep.row_schema import RowSchema

    Numbers = NDArray[np.int64]

# Yields the wanted rows, and returns how many rows there are in all.
Reading = Generator[RowValues, None, int]


@dataclass(frozen=True)
class ShardRows:
    schema: RowSchema
    path: str
    wanted: Numbers  # sorted
    lengths: Numbers | None = None  # that all its rows must have, in a format that marks none

    def read(self) -> Reading:
        store, entry = store_for(self.path), FORMATS[self.schema.format]
        if (info := store.info(self.path)) is None:
            raise bad_data("it is missing")
        with ExitStack() as stack:
            path, array = self.path, None
            file = stack.enter_context(store.open(path))
            if entry.columns_suffix:
                path = os.path.splitext(path)[0] + entry.columns_suffix
                array = partial(entry.load(entry.vector_reader), file)
                if store.info(path) is None:
                    raise bad_data(f"its {entry.columns_suffix} file is missing")
                file = stack.enter_context(store.open(path))
            wanted = WantedRows(self.wanted, self.schema.dtype, self.lengths, path)
            if self.schema.lists and (ids := entry.load_checks().read_ids(file, info.size, wanted)):
                return (yield from _token_values(ids))
            count = 0
            for parsed in parse(self.schema, Source(path, "", path, info.size, ""), file):
                if parsed.rejected:
                    place = SourceLocation(line=count + parsed.rejected[0].line, unit="row")
                    raise bad_data(parsed.rejected[0].cause, place=place)
                first, end = np.searchsorted(self.wanted, [count, count + len(parsed.lines)])
                if end > first:
                    yield self._values(parsed, self.wanted[first:end], count, array)
                count += len(parsed.lines)
            return count

    def _values(
        self, parsed: Parsed, numbers: Numbers, first: int, array: Callable[[int, int], Any] | None
    ) -> RowValues:
        schema, rows, lists = self.schema, parsed.rows, {}
        vectors, needed = None, [*schema.lists, *[COLUMN] * bool(schema.vectors and not array)]
        if isinstance(rows, list):
            rows = [rows[number] for number in numbers - first]
        else:
            if absent := [name for name in needed if name not in rows.column_names]:
                raise bad_data(f"it has no column {absent[0]!r}")
            rows = rows.take(numbers - first)
            lists = {name: as_ids(rows[name]) for name in schema.lists}
            if schema.vectors:
                vectors = _vectors(schema.vectors, array or rows[COLUMN], numbers)
            rows = rows.drop_columns(needed)
        records = as_records(rows) if isinstance(rows, list) or rows.num_columns else None
        if records and schema.key_column and not schema.has_keys:
            for record in records:
                del record[schema.key_column]  # the writer made it up
        floats = take_floats(records, schema.inexact)
        return RowValues(numbers, np.zeros_like(numbers), lists, records, vectors, floats)


def _vectors(vectors: Vectors, source: Any, numbers: Numbers) -> NDArray[np.float32]:
    """From a column that has just these rows, or from a function that reads a range of rows."""
    if isinstance(source, pa.ChunkedArray):
        values = pc.list_flatten(source).to_numpy()
    else:
        values = np.concatenate([source(row, row + 1) for row in numbers.tolist()])
    if values.size != len(numbers) * width(vectors) or values.dtype != NUMPY_TYPES[vectors.dtype]:
        raise bad_data("its vectors are not of the number, size and type that its manifest gives")
    return as_floats(values.reshape(len(numbers), -1), vectors)


def _token_values(reading: IdRows) -> Reading:
    while True:
        try:
            rows = next(reading)
        except StopIteration as end:
            return int(end.value)
        ids = Ids.of_lengths(np.concatenate(list(rows.values())), list(map(len, rows.values())))
        numbers = np.array(list(rows))
        yield RowValues(numbers, np.zeros_like(numbers), {TOKEN_COLUMN: ids})


def parse(schema: RowSchema, source: Source, file: IO[bytes]) -> Iterator[Parsed]:
    # MDS cannot mark a field as JSON, whose values may be of different kinds.
    fields = walk_types(pa.struct(list(schema.others)))
    as_json = {spell(path): "json" for path, kind in fields if isinstance(kind, pa.JsonType)}
    with opened(source, file, replace(SETTINGS, as_text=as_json)) as (_, _, reader, stream):
        for partition in reader.cut(stream, None):
            yield from reader.parse(partition)
