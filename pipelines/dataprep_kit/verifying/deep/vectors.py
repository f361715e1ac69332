"""Stored vectors against those of the fp32 model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from dataprep_kit.embedding.reference import least_cosine
from dataprep_kit.embedding.stored import as_floats, as_stored
from dataprep_kit.embedding.texts import Texts
from dataprep_kit.lazy import np
from dataprep_kit.output.manifest import Vectors
from dataprep_kit.stages import Transform
from dataprep_kit.tables.rows import Rows
from dataprep_kit.verifying.deep.disk import chunks, zeros

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Floats = NDArray[np.float32]

_VECTORS_AT_ONCE = 4096


@dataclass(frozen=True)
class HasTokens:
    """Leaves out the rows that `Embed` would, without the model."""

    column: str
    texts: Texts

    def load(self) -> Transform:
        return self._keep

    def _keep(self, rows: Rows) -> Rows:
        if self.texts.ends.prefix or self.texts.ends.suffix:
            return rows
        return rows.where(np.diff(self.texts.ids(rows.strings(self.column), rows)[0].offsets) > 0)


class ExpectedVectors:
    """One for each slot, after the same rounding as the stored ones."""

    def __init__(self, vectors: Vectors, count: int) -> None:
        self._vectors, self._least = vectors, least_cosine(vectors)
        self._floats = zeros(count * vectors.dimensions, np.float32).reshape(-1, vectors.dimensions)

    def put(self, slots: NDArray[np.int64], floats: Floats) -> None:
        self._floats[slots] = as_floats(as_stored(floats, self._vectors), self._vectors)

    def differ(self, slots: NDArray[np.int64], found: Floats) -> NDArray[np.bool_]:
        return ~(_agreement(self._floats[slots], found) >= self._least)

    def describe(self, slot: int, found: Floats) -> str:
        right = self._floats[slot]
        with np.errstate(all="ignore"):
            length, rightful = np.linalg.norm(found), np.linalg.norm(right)
            cosine = found @ right / (length * rightful)
        if cosine >= self._least:
            return (
                f"its vector has the length {length:.5g}, and the fp32 model gives {rightful:.5g}"
            )
        needed = f"{self._least:.5g} is needed"
        return f"its vector has a cosine of {cosine:.5f} with the fp32 model's, and {needed}"

    def owner(self, found: Floats) -> int | None:
        """The slot whose vector this is."""
        best, owner = self._least, None
        for part in chunks(len(self._floats), _VECTORS_AT_ONCE):
            agreement = np.nan_to_num(_agreement(self._floats[part], found[None]), nan=-1)
            if agreement.max() >= best:
                best, owner = agreement.max(), part.start + int(agreement.argmax())
        return owner


def _agreement(right: Floats, found: Floats) -> NDArray[np.float64]:
    """The cosine of vectors that have one length, and less if their lengths differ."""
    with np.errstate(all="ignore"):
        lengths = np.linalg.norm(right, axis=1) * np.linalg.norm(found, axis=1)
        squares = np.square(right - found, dtype=np.float64).sum(axis=1)
        agreement: NDArray[np.float64] = 1 - squares / (2 * lengths.clip(1e-30))
    return agreement
