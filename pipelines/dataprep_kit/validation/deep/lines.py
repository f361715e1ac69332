"""Measuring and picking the lines of a JSON Lines partition, without parsing them."""

from __future__ import annotations

import io
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from dataprep_kit.core.lazy import np
from dataprep_kit.formats.json.reader import JsonlReader
from dataprep_kit.formats.reading.tasks import Partition

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Numbers = NDArray[np.int64]


def line_sizes(partition: Partition) -> Numbers | None:
    """The bytes in each line. None unless every line that is not blank is one record."""
    if (data := _lines_of(partition)) is None:
        return None
    return np.fromiter(map(len, io.BytesIO(data)), np.int64)


def only_lines(partition: Partition, origins: Numbers) -> Partition:
    """The partition with its other lines made blank, so that these keep their numbers.

    `origins` are sorted. A partition that is not JSON Lines stays whole.
    """
    if (data := _lines_of(partition)) is None:
        return partition
    wanted = set(origins.tolist())
    lines = zip(range(1, int(origins[-1]) + 1), io.BytesIO(data))
    picked = b"".join([line if number in wanted else b"\n" for number, line in lines])
    part = cast(Any, partition)
    return cast(Partition, replace(part, raw=replace(part.raw, data=picked)))


def _lines_of(partition: Partition) -> bytes | None:
    if not isinstance(getattr(partition, "reader", None), JsonlReader):
        return None
    raw = cast(Any, partition).raw
    # A context marks a record that is too large, or a file that may be one table.
    return raw.data if raw.context is None else None
