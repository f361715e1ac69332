"""The checks of Megatron shards: the `.idx` file against itself, and against the `.bin` file."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from dataprep_kit.formats.checks import flat
from dataprep_kit.formats.checks.base import IDS_AT_ONCE, FormatChecks, IdRows, WantedRows
from dataprep_kit.formats.checks.scan import Scan
from dataprep_kit.formats.checks.shards import Expected
from dataprep_kit.formats.checks.tally import Damage
from dataprep_kit.formats.checks.tokens import Numbers, TokenChecks
from dataprep_kit.storage import store_for

_INDEX = ".idx"
# Stated again here, so that a mistake in the header that the writer uses would show.
_HEADER, _MAGIC = struct.Struct("<9sQBQQ"), b"MMIDIDX\0\0"
_DTYPES = dict(enumerate(("u1", "i1", "i2", "i4", "i8", "f8", "f4", "u2"), 1))
_WORTH_A_SEEK = 1 << 18  # bytes of the shard for each wanted row


class MegatronChecks(FormatChecks):
    def check_shard(self, scan: Scan) -> None:
        index = _Index(scan)
        scan.seen.tally.count("indexes")
        index.check_sequences()
        one_each = index.check_documents()
        if index.dtype.kind == "f":  # not ids
            scan.seen.rows = index.sequences
            return
        checks = TokenChecks(scan, "sequence" if one_each else "document")
        for lengths in index.lengths() if one_each else index.document_lengths():
            for run in flat.runs(scan, index.dtype, lengths):
                checks.add(run)

    def is_quick(self, expected: Expected) -> bool:
        return True

    def read_ids(self, file: IO[bytes], size: int, wanted: WantedRows) -> IdRows | None:
        """A few rows of a sound shard. The format's reader says what is wrong with another."""
        path = wanted.path.rpartition(".")[0] + _INDEX
        store, dtype = store_for(path), np.dtype(wanted.dtype)
        if len(wanted.numbers) * _WORTH_A_SEEK > size or store.info(path) is None:
            return None
        ranges: dict[int, tuple[int, int]] = {}
        end = 0
        with store.open(path) as index:
            header = index.read(_HEADER.size).ljust(_HEADER.size, b"\xff")
            magic, version, code, count, _ = _HEADER.unpack(header)
            if (magic, version, _DTYPES.get(code)) != (_MAGIC, 1, dtype.str[1:]):
                return None
            for first in range(0, count, flat.INDEX_ROWS):
                rows = min(flat.INDEX_ROWS, count - first)
                if len(data := index.read(4 * rows)) < 4 * rows:
                    return None
                sizes = np.frombuffer(data, "<i4").astype(np.int64) * dtype.itemsize
                if sizes.min() < 0:
                    return None
                starts = end + np.cumsum(sizes) - sizes
                low, high = wanted.numbers.searchsorted([first, first + rows])
                for row in wanted.numbers[low:high].tolist():
                    ranges[row] = int(starts[row - first]), int(sizes[row - first])
                end += int(sizes.sum())
        return _rows_at(file, dtype, ranges, count) if end == size else None


def _rows_at(
    file: IO[bytes], dtype: np.dtype[Any], ranges: dict[int, tuple[int, int]], count: int
) -> IdRows:
    """`ranges` has each row's first byte and size."""
    rows: dict[int, Numbers] = {}
    held = 0
    for row, (start, size) in ranges.items():
        file.seek(start)
        rows[row] = np.frombuffer(file.read(size), dtype).astype(np.int64)
        if (held := held + len(rows[row])) >= IDS_AT_ONCE:
            yield rows
            rows, held = {}, 0
    if rows:
        yield rows
    return count


class _Index:
    def __init__(self, scan: Scan) -> None:
        self._scan, expected = scan, scan.shard.expected
        header = scan.stream(_INDEX).read(_HEADER.size).ljust(_HEADER.size, b"\xff")
        magic, version, code, self.sequences, self._boundaries = _HEADER.unpack(header)
        if (magic, version) != (_MAGIC, 1) or code not in _DTYPES:
            raise Damage("structure", "is not a Megatron index", scan.path(_INDEX))
        self.dtype = np.dtype(_DTYPES[code])
        self._offsets_at = _HEADER.size + 4 * self.sequences
        self._boundaries_at = self._offsets_at + 8 * self.sequences
        size = self._boundaries_at + 8 * self._boundaries
        # A multimodal index ends with a byte for each sequence.
        if scan.size(_INDEX) not in (size, size + self.sequences * expected.foreign):
            cause = f"has {scan.size(_INDEX):,} bytes, but its header calls for {size:,}"
            raise Damage("structure", cause, scan.path(_INDEX))
        if (stated := expected.tokens and expected.tokens.dtype) not in (None, self.dtype.name):
            raise self._wrong(f"says that the ids are {self.dtype}, but the manifest says {stated}")

    def _wrong(self, cause: str) -> Damage:
        return Damage("indexes", cause, self._scan.path(_INDEX))

    def _windows(self, dtype: str, at: int, count: int) -> Iterator[Numbers]:
        for first in range(0, count, flat.INDEX_ROWS):
            wanted, start = min(flat.INDEX_ROWS, count - first), at + first * int(dtype[-1])
            yield self._scan.numbers(_INDEX, dtype, wanted, start).astype(np.int64)

    def lengths(self) -> Iterator[Numbers]:
        return self._windows("<i4", _HEADER.size, self.sequences)

    def check_sequences(self) -> None:
        done = end = 0
        offsets = self._windows("<i8", self._offsets_at, self.sequences)
        for lengths, stated in zip(self.lengths(), offsets):
            sizes = lengths * self.dtype.itemsize
            ends = end + np.cumsum(sizes)
            if (wrong := (sizes < 0) | (stated != ends - sizes)).any():
                number = done + int(wrong.argmax()) + 1
                raise self._wrong(f"its lengths and offsets disagree at sequence {number:,}")
            done, end = done + len(lengths), int(ends[-1])
        if end != (size := self._scan.size()):
            cause = f"has {size:,} bytes, but its {_INDEX} file describes {end:,}"
            raise Damage("indexes", cause, self._scan.path())

    def check_documents(self) -> bool:
        """Returns whether each sequence is a document."""
        last, one_each = None, self._boundaries == self.sequences + 1
        for boundaries in self._windows("<i8", self._boundaries_at, self._boundaries):
            steps = np.diff(boundaries) if last is None else np.diff(boundaries, prepend=last)
            if (last is None and boundaries[0]) or (steps < 0).any() or boundaries.min() < 0:
                raise self._wrong("its list of documents is out of order")
            last, one_each = int(boundaries[-1]), one_each and bool((steps == 1).all())
        if last != self.sequences:
            raise self._wrong(f"its documents hold {last or 0:,} of {self.sequences:,} sequences")
        if not one_each and not self._scan.shard.expected.foreign:
            raise self._wrong("its documents are not one sequence each")
        return bool(one_each)

    def document_lengths(self) -> Iterator[Numbers]:
        """For data that was split into sentences, in which only a document's last one has EOS."""
        last = 0
        for boundaries in self._windows("<i8", self._boundaries_at + 8, self._boundaries - 1):
            ends = np.full(len(boundaries), self._scan.size())
            first, end = int(boundaries[0]), min(int(boundaries[-1]) + 1, self.sequences)
            for offsets in self._windows("<i8", self._offsets_at + 8 * first, end - first):
                low, high = boundaries.searchsorted([first, first + len(offsets)])
                ends[low:high] = offsets[boundaries[low:high] - first]
                first += len(offsets)
            yield np.diff(ends, prepend=last) // self.dtype.itemsize
            last = int(ends[-1])
