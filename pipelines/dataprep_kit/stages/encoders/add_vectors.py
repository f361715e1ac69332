"""What a worker does for `embed`: it adds each row's vector."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from dataprep_kit.core.ids import Ids
from dataprep_kit.core.lazy import np, pa
from dataprep_kit.core.manifest import Vectors
from dataprep_kit.core.tables.rows import Rows
from dataprep_kit.core.tables.schema import single_array
from dataprep_kit.formats import vectors as stored
from dataprep_kit.models.embedding.cache import EmbeddingCache
from dataprep_kit.models.embedding.spec import EmbedderSpec
from dataprep_kit.models.embedding.texts import Texts
from dataprep_kit.stages.cached_rows import cached
from dataprep_kit.stages.filters.length import NotEmpty

if TYPE_CHECKING:
    from numpy.typing import NDArray

EMBEDDED, REUSED, REDONE = "embedded", "reused", "redone in fp32"
TRUNCATED = "texts past the maximum length, which were truncated"
CLIPPED = "vectors with a value past the range of int8, which was clipped"
NOT_FINITE = "its vector has numbers that are not finite"
_WINDOW = 4096  # rows that are sorted together, and stored together
_LARGEST_FP16 = 65504


@dataclass(frozen=True)
class AddVectors:
    column: str
    texts: Texts
    model: EmbedderSpec
    vectors: Vectors
    normalize: bool  # after the cut to fewer dimensions
    cache: EmbeddingCache | None

    def run_rows(self, rows: Rows) -> Rows:
        rows, ids, cut = with_tokens(self.column, self.texts, rows)
        if not len(rows):
            return rows
        rows, good = with_vectors(rows, self._windows(ids, rows), self.vectors)
        _warn(rows, TRUNCATED, cut[good])
        return rows

    def _windows(self, ids: Ids, rows: Rows) -> Iterator[NDArray[Any]]:
        for start in range(0, len(rows), _WINDOW):
            offsets = ids.offsets[start : start + _WINDOW + 1]
            window = Ids(ids.values[offsets[0] : offsets[-1]], offsets - offsets[0])
            yield self._floats(window, rows.slice(start, _WINDOW))

    def _floats(self, ids: Ids, rows: Rows) -> NDArray[Any]:
        events = rows.drop_counts.events

        def compute(missing: Ids) -> Any:
            vectors, redone = self.model.placement.call(partial(self.model.vectors, missing))
            events.update({EMBEDDED: len(vectors), REUSED: -len(vectors), REDONE: redone})
            return vectors

        def vectors_of(new: Rows) -> pa.Table:
            lists = single_array(new.table["ids"])
            own = Ids(lists.values.to_numpy(), lists.offsets.to_numpy())
            model = self.model.fingerprint
            found = self.cache.vectors(own, model, compute) if self.cache else compute(own)
            return pa.table(
                [pa.FixedSizeListArray.from_arrays(found.ravel(), found.shape[1])], ["v"]
            )

        events[REUSED] += len(rows)
        table = pa.table({"ids": pa.LargeListArray.from_arrays(ids.offsets, ids.values)})
        vectors = cached(vectors_of, rows.with_table(table), depends_on=self.model.fingerprint)[0]
        floats = single_array(vectors).flatten().to_numpy().reshape(len(rows), -1)
        with np.errstate(invalid="ignore", over="ignore"):
            return stored.shaped(floats, self.vectors.dimensions, self.normalize)


def with_vectors(
    rows: Rows, windows: Iterable[NDArray[Any]], vectors: Vectors
) -> tuple[Rows, NDArray[np.bool_]]:
    """Add the column, from the floats of a few rows at a time. Also returns which rows stay."""
    parts, fitting = [], []
    for floats in windows:
        largest = np.maximum(floats.max(axis=1), -floats.min(axis=1))
        fits = largest <= _LARGEST_FP16 if vectors.dtype == "fp16" else largest < np.inf
        fitting.append(fits)
        if scale := vectors.scale:
            _warn(rows, CLIPPED, largest[fits] > scale * (stored.INT8_LIMIT + 0.5))
        parts.append(stored.as_stored(floats if fits.all() else floats[fits], vectors))
    good, cause = np.concatenate(fitting), f"{NOT_FINITE} in {vectors.dtype}"
    fix = "Check the model's weights, or use --normalize or another --dtype."
    rows = rows.reject(((int(index), cause) for index in np.flatnonzero(~good)), fix)
    if stored.COLUMN in rows.table.column_names:
        _warn(rows, f"rows whose own {stored.COLUMN!r} column was replaced", good)
        rows = rows.with_table(rows.table.drop_columns(stored.COLUMN))
    joined = np.concatenate(parts) if len(parts) > 1 else parts[0]
    return rows.with_new_column(stored.COLUMN, stored.to_column(joined)), good


def with_null_vectors(rows: Rows) -> Rows:
    if stored.COLUMN in rows.table.column_names:
        rows = rows.with_table(rows.table.drop_columns(stored.COLUMN))
    return rows.with_new_column(stored.COLUMN, pa.nulls(len(rows)))


def with_tokens(column: str, texts: Texts, rows: Rows) -> tuple[Rows, Ids, NDArray[np.bool_]]:
    """The rows whose text has tokens, their ids, and which of them were truncated."""
    if not len(rows := NotEmpty(column).run_rows(rows)):
        return rows, Ids.of_lengths(np.empty(0, np.int32), []), np.empty(0, bool)
    ids, cut = texts.ids(rows.strings(column), rows)
    if not (has_tokens := np.diff(ids.offsets) > 0).all():
        rows = rows.keep(has_tokens, "text with no tokens")
        ids, cut = ids.take(np.flatnonzero(has_tokens)), cut[has_tokens]
    return rows, ids, cut


def _warn(rows: Rows, what: str, marked: NDArray[np.bool_]) -> None:
    if count := int(marked.sum()):
        rows.drop_counts.warnings[what] += count
