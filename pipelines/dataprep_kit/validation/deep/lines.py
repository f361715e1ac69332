"""Measuring and picking the lines of a JSON Lines partition, without parsing them."""

from __future__ import annotations

import io
from dataclasses import replace
from typing import TYPE_CHECKING, TypeGuard

from dataprep_kit.core.lazy import np
from dataprep_kit.formats.json.reader import JsonlReader
from dataprep_kit.formats.reading.tasks import FilePart, Partition

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Numbers = NDArray[np.int64]


def line_sizes(partition: Partition) -> Numbers | None:
    """The bytes in each line. None unless every line that is not blank is one record."""
    if not _is_json_lines(partition):
        return None
    return np.fromiter(map(len, io.BytesIO(partition.raw.data)), np.int64)


def only_lines(partition: Partition, origins: Numbers) -> Partition:
    """The partition with its other lines made blank, so that these keep their numbers.

    `origins` are sorted. A partition that is not JSON Lines stays whole.
    """
    if not _is_json_lines(partition):
        return partition
    wanted = set(origins.tolist())
    lines = zip(range(1, int(origins[-1]) + 1), io.BytesIO(partition.raw.data))
    picked = b"".join([line if number in wanted else b"\n" for number, line in lines])
    return replace(partition, cut=replace(partition.raw, data=picked))


def _is_json_lines(partition: Partition) -> TypeGuard[FilePart]:
    if not (isinstance(partition, FilePart) and isinstance(partition.reader, JsonlReader)):
        return False
    # A context marks a record that is too large, or a file that may be one table.
    return partition.raw.context is None
