"""JSON Lines straight to Arrow, at twice the speed, when every record has the same plain fields.

PyArrow's reader accepts more than JSON Lines, and converts some numbers with a loss. So this gives
up unless the table is sure to be the one that `TableBuilder` would make of each batch.
"""

from __future__ import annotations

import io
from itertools import islice

from dataprep_kit.core.lazy import np, pa
from dataprep_kit.core.read_settings import ReadSettings
from dataprep_kit.core.tables.schema import EXACT_IN_FLOAT
from dataprep_kit.core.units import MB
from dataprep_kit.formats.base import BATCH_ROWS
from dataprep_kit.formats.json.values import decode_records

_TYPES = {str: "string", int: "int64", float: "float64", bool: "bool"}
_RECORDS_TRIED = 16
_SIZES = range(MB // 4, 1000 * MB)  # less is not worth it, and Arrow's strings end at 2 GB
_ENDINGS = (b"}\n", b"}\r\n", b"}")


def flat_table(data: bytes, settings: ReadSettings) -> pa.Table | None:
    """A row for each line, or None."""
    if len(data) not in _SIZES or settings.as_text or not (schema := _schema(data, settings)):
        return None
    from pyarrow import json

    reading = json.ReadOptions(use_threads=False, block_size=len(data))
    parsing = json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error")
    try:
        table = json.read_json(pa.BufferReader(data), reading, parsing)
        table.validate(full=True)  # that the text is UTF-8
    except pa.ArrowInvalid:
        return None
    is_exact = all(map(_is_exact, table.columns))
    return table if is_exact and _closed_lines(data, schema, settings) == len(table) else None


def _schema(data: bytes, settings: ReadSettings) -> pa.Schema | None:
    records = decode_records(islice(io.BytesIO(data), _RECORDS_TRIED), settings) or []
    shapes = {tuple((name, type(value)) for name, value in each.items()) for each in records}
    if len(shapes) != 1:
        return None
    kinds = dict(shapes.pop())
    has_text = kinds.get(settings.text_column or "", str) is str
    if has_text and len(kinds) <= settings.max_columns and set(kinds.values()) <= _TYPES.keys():
        return pa.schema({name: _TYPES[kind] for name, kind in kinds.items()})
    return None


def _is_exact(column: pa.ChunkedArray) -> bool:
    """Among floats, a large number or -0 may have been an integer, and NaN may be misspelt."""
    if column.null_count or not pa.types.is_floating(column.type):
        return not column.null_count
    values = column.to_numpy()
    return bool((abs(values) < EXACT_IN_FLOAT).all() and not np.signbit(values[values == 0]).any())


def _closed_lines(data: bytes, schema: pa.Schema, settings: ReadSettings) -> int | None:
    """The number of lines, if each ends an object. With as many objects, none spans two."""
    if b"\0" in data:  # the reader would stop there
        return None
    count = start = 0
    while start < len(data):
        end = data.find(b"\n", start) + 1 or len(data)
        if end - start > settings.max_record_size or not data.endswith(_ENDINGS, start, end):
            return None
        # As records, each batch gets its types and its order of columns from its own rows.
        if not count % BATCH_ROWS and _schema(data[start:end], settings) != schema:
            return None
        count, start = count + 1, end
    return count
