"""Writing JSON Lines: one object on each line."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from dataprep_kit.core.errors import bad_data
from dataprep_kit.core.lazy import pa, pc
from dataprep_kit.core.tables.conform import unfit_values
from dataprep_kit.core.tables.rows import Rows
from dataprep_kit.core.tables.schema import is_list, single_array
from dataprep_kit.core.tables.to_text import json_values
from dataprep_kit.formats.base import Block, Encoded
from dataprep_kit.formats.text_writer import TextWriter, refuse_bytes
from dataprep_kit.storage import Sink


@dataclass(frozen=True)
class JsonlWriter(TextWriter):
    extension = ".jsonl"

    def encode(self, rows: Rows, label: str) -> Encoded:
        refuse_bytes(rows, "JSON")
        names = rows.table.column_names
        columns = [_values(rows, name) for name in names]
        records = [dict(zip(names, row)) for row in zip(*columns)]
        records = records if names else [{}] * len(rows)
        return Encoded(self.compressed(msgspec.json.Encoder().encode_lines(records)))

    def join(self, blocks: Sequence[Block], schema: pa.Schema, sinks: Sequence[Sink]) -> None:
        (sink,) = sinks
        for block in blocks:
            block.copy_to(sink)


def _values(rows: Rows, name: str) -> list[Any]:
    def exact(array: pa.Array) -> list[Any]:
        if not _all_finite(array):
            raise pa.ArrowInvalid("NaN or infinity, which JSON cannot")
        return json_values(array, name, rows.place, _embedded)

    column = single_array(rows.table[name])
    try:
        return exact(column)
    except pa.ArrowInvalid as error:
        fix = f"Pass --cast {name}=string to write it as text, or use --format parquet."
        place = rows.place(next(unfit_values(column, exact)))
        raise bad_data(f"column {name!r} holds {error}", fix, place) from None


def _embedded(text: str) -> msgspec.Raw:
    """Check a JSON text and put it on one line, keeping the spelling of its numbers."""
    try:
        return msgspec.Raw(msgspec.json.format(text, indent=-1))
    except (msgspec.DecodeError, RecursionError):
        raise pa.ArrowInvalid(f"{text[:60]!r}, which is not valid JSON") from None


def _all_finite(array: pa.Array) -> bool:
    kind = array.type
    if isinstance(array, pa.ExtensionArray):
        return _all_finite(array.storage)
    if pa.types.is_struct(kind):
        return all(map(_all_finite, array.flatten()))
    if pa.types.is_map(kind):
        return _all_finite(array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
    if is_list(kind):
        return _all_finite(array.flatten())
    if pa.types.is_floating(kind):
        return bool(pc.all(pc.is_finite(array.cast(pa.float64())), min_count=0).as_py())
    return True
