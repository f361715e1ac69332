"""`FormatChecks`: what a format tells `verify` about its shards.

A format's checks never import its writer, so that a fault in the writer cannot hide itself.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from dataprep_kit.core.lazy import pa
from dataprep_kit.core.tables.schema import is_list, is_text, walk_types

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from dataprep_kit.core.manifest import Manifest
    from dataprep_kit.formats.checks.scan import Scan
    from dataprep_kit.formats.checks.shards import Expected

# Yields the ids of some rows at a time, by row number. Returns how many rows the shard has.
IdRows = Generator[dict[int, "NDArray[Any]"], None, int]
IDS_AT_ONCE = 1 << 20


class IndexContents(NamedTuple):
    """What a format's own index lists, beside what it would list if it matched the manifest."""

    file: str
    listed: object
    expected: Sequence[object]
    entries: Mapping[str, Any] = {}  # by file name; each becomes a shard's `index_entry`


class WantedRows(NamedTuple):
    """The rows of a shard of tokens that `--deep` compares."""

    numbers: NDArray[Any]  # sorted
    dtype: str
    # The length that every row of the shard must have. Only for a format that marks no rows.
    lengths: NDArray[Any] | None
    path: str  # of the shard's first file


class FormatChecks(ABC):
    """Only `check_shard` is required. For tokens, it passes the rows to `TokenChecks`."""

    @abstractmethod
    def check_shard(self, scan: Scan) -> None:
        """Read the whole shard and count its rows. Raise `Damage` if it cannot be read further."""

    def is_quick(self, expected: Expected) -> bool:
        """Whether a shard is checked about as fast as it is hashed. Workers may then not pay."""
        return False

    def read_index(self, folder: str, manifest: Manifest) -> IndexContents | None:
        """None if the output has no file that lists its shards for the format's own readers."""
        return None

    def read_ids(self, file: IO[bytes], size: int, wanted: WantedRows) -> IdRows | None:
        """For `--deep`. None leaves it to the format's reader, which decodes every row."""
        return None

    def is_exact(self, kind: pa.DataType) -> bool:
        """For `--deep`: whether values of this type are read back just as they were given."""
        types = pa.types
        plain = (is_text, is_list, types.is_integer, types.is_boolean, types.is_null)
        return all(
            any(test(inner) for test in (*plain, types.is_float64))
            or (types.is_struct(inner) and inner.num_fields)
            for _, inner in walk_types(kind)
        )
