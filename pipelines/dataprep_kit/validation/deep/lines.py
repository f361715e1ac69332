"""Picking the lines of a JSON Lines partition, without parsing them."""

from __future__ import annotations

import io
from dataclasses import replace
from typing import TYPE_CHECKING, TypeGuard

from dataprep_kit.formats.json.reader import JsonlReader
from dataprep_kit.formats.reading.tasks import FilePart, Partition

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Numbers = NDArray[np.int64]


def only_lines(partition: Partition, origins: Numbers) -> Partition:
    """The partition with its other lines made blank, so that these keep their numbers.

    `origins` are sorted. A partition that is not JSON Lines stays whole.
    """
    if not _is_json_lines(partition):
        return partition
    wanted = set(origins.tolist())
    lines = zip(range(1, int(origins[-1]) + 1), io.BytesIO(partition.raw.data))
    picked = b"".join([line if number in wanted else b"\n" for number, line in lines])
    return replace(partition, unjoined=replace(partition.raw, data=picked))


def _is_json_lines(partition: Partition) -> TypeGuard[FilePart]:
    if not (isinstance(partition, FilePart) and isinstance(partition.reader, JsonlReader)):
        return False
    # A context marks a record that is too large, or a file that may be one table.
    return partition.raw.context is None
