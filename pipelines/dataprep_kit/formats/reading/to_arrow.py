"""A batch as an Arrow table of the columns that the job needs, with its text checked."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

from dataprep_kit.core.errors import bad_data
from dataprep_kit.core.lazy import np, pa
from dataprep_kit.core.read_settings import ReadSettings
from dataprep_kit.core.tables.conform import conform, plain_schema, unfit_values
from dataprep_kit.core.tables.from_records import TableBuilder, as_json, is_nan, kind_of
from dataprep_kit.core.tables.rows import DropCounts, Origins, Rejection, Rows
from dataprep_kit.core.tables.schema import (
    describe,
    is_all_missing,
    is_bytes,
    is_text,
    single_array,
    too_many_columns,
    walk_types,
)
from dataprep_kit.core.tables.sparse import MOST_EMPTY_CELLS, TooManyEmptyCells
from dataprep_kit.formats.media import FILE, TEXT
from dataprep_kit.formats.reading.batches import Batch
from dataprep_kit.formats.reading.columns import column_in, values_in

_Result = TypeVar("_Result")
_NOT_TEXT_FIX = "Name another with --text-column, or pass --cast {name}=string."


def in_parts(function: Callable[[Batch], _Result], batch: Batch) -> Iterator[_Result]:
    """The function's result for the batch, or for each part of one that is too sparse."""
    try:
        yield function(batch)
        return
    except TooManyEmptyCells as error:
        if len(batch) < 2:
            raise
        size = -(-len(batch) // error.parts)
    while len(batch) > size:
        head, batch = batch.split(size)
        yield from in_parts(function, head)
    yield from in_parts(function, batch)


def typed_rows(batch: Batch, drop_counts: DropCounts, settings: ReadSettings) -> Rows:
    """The batch as typed rows. Its bad records, and any found here, go to `drop_counts`."""
    drop_counts.rejected += batch.rejected
    drop_counts.parsed = (batch.rows, batch.origins)
    locations = settings.location_columns
    if locations and not settings.all_columns:
        settings = replace(settings, columns=(*settings.stored_columns, *locations))
    if isinstance(batch.rows, list):
        rows = _from_records(batch.rows, batch.origins, drop_counts, settings)
    else:
        rows = _from_table(Rows(batch.rows, batch.origins, drop_counts), settings, batch.validated)
    # Files without captions must not give a batch another schema.
    for name in (FILE, TEXT) if settings.reads_media else ():
        if name in rows.table.column_names and rows.table[name].type == pa.null():
            rows = rows.with_column(name, pa.nulls(len(rows), pa.string()))
    borrowed = tuple(name for name in rows.borrowed if name not in locations)
    return replace(rows, borrowed=borrowed, location_columns=locations)


def _from_records(
    records: list[dict[str, Any]], origins: Origins, drop_counts: DropCounts, settings: ReadSettings
) -> Rows:
    name = settings.text_column
    if name is not None and name not in settings.as_text:
        texts = values_in(records, name)
        if not set(map(type, texts)) <= {str, type(None)}:
            good = np.array([text is None or type(text) is str or is_nan(text) for text in texts])
            for index in np.flatnonzero(~good):
                cause = f"column {name!r} holds {kind_of(texts[index])}, not text"
                fix, record = _NOT_TEXT_FIX.format(name=name), as_json(records[index])
                drop_counts.rejected.append(Rejection(int(origins[index]), cause, fix, record))
            records, origins = [r for r, keep in zip(records, good) if keep], origins[good]
    rows = Rows(pa.table({}), origins, drop_counts)
    # One record cannot be cut in parts, so it is allowed more.
    most_empty = MOST_EMPTY_CELLS * (3 if len(records) == 1 else 1)
    builder = TableBuilder(settings.as_text, settings.max_columns, most_empty)
    columns = builder.fields(records, (), rows.place) if settings.all_columns else {}
    borrowed = tuple(name for name in settings.columns if name not in columns)
    for name in borrowed:
        columns[name] = builder.column(values_in(records, name), (name,), rows.place)
    parsed_text = None
    if (name := settings.text_column) and name not in settings.as_text:
        if is_all_missing(columns[name]):
            columns[name] = pa.nulls(len(records))
        elif not columns[name].null_count:
            parsed_text = (columns[name], values_in(records, name))
    return Rows(pa.table(columns), origins, drop_counts, borrowed, parsed_text)


def _from_table(rows: Rows, settings: ReadSettings, validated: bool) -> Rows:
    table = rows.table
    if not len(table):
        return rows.with_table(pa.table({name: pa.nulls(0) for name in settings.columns}))
    names = table.column_names
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise bad_data(f"two columns are named {twice!r}", "Rename one.", rows.place(0))
    borrowed = tuple(name for name in settings.columns if name not in names)
    rows = replace(rows, table=table if settings.all_columns else pa.table({}), borrowed=borrowed)
    for name in settings.columns:
        column = column_in(table, name)
        rows = rows.with_column(name, pa.nulls(len(table)) if column is None else column)
    rows = rows.with_table(rows.table.replace_schema_metadata(table.schema.metadata))
    _check_shape(rows, settings)
    for name in () if validated else rows.table.column_names:
        rows = _with_valid_text(rows, name, settings)
    rows = conform(rows, plain_schema(rows.table.schema))
    name = settings.text_column or ""
    if name and name not in settings.as_text:
        kind = rows.table[name].type
        if is_bytes(kind):
            unchecked = single_array(rows.table[name]).cast(pa.large_binary())
            rows = rows.with_column(name, unchecked.view(pa.large_string()))
            rows = _with_valid_text(rows, name, settings)
        elif not is_text(kind) and is_all_missing(rows.table[name]):
            rows = rows.with_column(name, pa.nulls(len(rows)))
        elif not is_text(kind):
            cause = f"column {name!r} holds {describe(kind)}, not text"
            raise bad_data(cause, _NOT_TEXT_FIX.format(name=name), rows.place(0))
    return rows


def _check_shape(rows: Rows, settings: ReadSettings) -> None:
    paths = [path for path, _ in walk_types(pa.struct(list(rows.table.schema))) if path]
    if sum(path[-1] is not None for path in paths) > settings.max_columns:
        raise too_many_columns((), settings.max_columns, rows.place(0))
    if max(map(len, paths), default=0) > settings.max_depth:
        cause = f"nested more than {settings.max_depth} levels deep"
        raise bad_data(cause, "Raise --max-depth.", rows.place(0))


def _with_valid_text(rows: Rows, name: str, settings: ReadSettings) -> Rows:
    """Binary formats do not check that their strings are UTF-8."""
    column = rows.table[name]
    try:
        column.validate(full=True)
        return rows
    except pa.ArrowException as error:
        if not is_text(column.type) or "UTF8" not in str(error):
            cause = f"column {name!r} is damaged here or in a later row ({error})"
            raise bad_data(cause, "Write the file again.", rows.place(0)) from None
    raw = single_array(column.cast(pa.large_binary()))
    unfit = list(unfit_values(raw, lambda part: part.cast(pa.large_string())))
    texts = [None if data is None else data.decode(errors="replace") for data in raw.to_pylist()]
    rows = rows.with_column(name, pa.array(texts, column.type))
    if settings.replace_invalid:
        return rows
    faults = ((index, f"column {name!r} is not valid UTF-8") for index in unfit)
    return rows.reject(faults, "Pass --replace-invalid to put U+FFFD there.")
