"""Reading the rows of ids in dataprep's WebDataset outputs."""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec

from dataprep_kit.core.errors import SourceLocation, bad_data
from dataprep_kit.core.lazy import np, pa
from dataprep_kit.formats.base import (
    BATCH_ROWS,
    TOKEN_COLUMN,
    InputFile,
    Parsed,
    RawPartition,
    Span,
)
from dataprep_kit.formats.lines import oversized
from dataprep_kit.formats.reading.compression import inflating_module
from dataprep_kit.formats.token_rows import as_lists, token_output
from dataprep_kit.formats.webdataset import TOKEN_SUFFIX
from dataprep_kit.formats.webdataset.reader import WebDatasetReader
from dataprep_kit.formats.webdataset.tar import TarReader

if TYPE_CHECKING:
    from numpy.typing import NDArray

_DECODE = msgspec.json.Decoder(list[int]).decode
_FIX = "Download or copy it again."


@dataclass(frozen=True)
class _Ids:
    """The context of a partition of token rows."""

    dtype: str


class WebDatasetTokenReader(WebDatasetReader):
    """Reads any archive. In dataprep's token outputs, each member is a row of ids."""

    def cut(self, file: InputFile, span: Span | None) -> Iterator[RawPartition]:
        if (output := token_output(file.path)) is None:
            yield from super().cut(file, span)
            return
        tar, context = TarReader(file.stream), _Ids(output.tokens.dtype)
        held: list[bytes] = []
        size = 0
        for member in tar:
            if (
                not member.name.endswith(TOKEN_SUFFIX)
                or member.size > self.settings.max_record_size
            ):
                raise bad_data(f"member {member.name[:200]!r} is not a row of ids", _FIX)
            held.append(tar.content())
            size += member.size
            if size >= self.settings.partition_size or len(held) >= BATCH_ROWS:
                yield RawPartition.of(msgspec.msgpack.encode(held), context)
                held, size = [], 0
        if held:
            yield RawPartition.of(msgspec.msgpack.encode(held), context)

    def parse(self, partition: RawPartition) -> Iterator[Parsed]:
        if not isinstance(partition.context, _Ids):
            yield from super().parse(partition)
            return
        values, lengths, limit = array("I"), [], self.settings.max_record_size
        for line, member in enumerate(msgspec.msgpack.decode(partition.data), 1):
            before = len(values)
            try:
                values.fromlist(_DECODE(inflated(member, limit)))
            except _TooLarge:
                fault = oversized(line, b"", limit)
                raise bad_data(fault.cause, fault.fix, SourceLocation(line=line)) from None
            except (ValueError, msgspec.DecodeError, OverflowError):
                raise bad_data(
                    "not a gzipped JSON array of ids", _FIX, SourceLocation(line=line)
                ) from None
            lengths.append(len(values) - before)
        wide = np.frombuffer(values, np.uint32)
        if wide.max(initial=0) > np.iinfo(partition.context.dtype).max:
            raise bad_data(f"it holds an id that does not fit {partition.context.dtype}", _FIX)
        ids = as_lists(wide.astype(partition.context.dtype), np.array(lengths))
        yield Parsed.of_table(pa.table({TOKEN_COLUMN: ids}))


class _TooLarge(ValueError):
    """A member expands past its limit."""


def inflated(member: bytes, limit: int) -> bytes:
    """A gzipped member's content. Raises ValueError if it is damaged, or is past `limit` bytes."""
    zlib = inflating_module()
    decoder = zlib.decompressobj(31)
    try:
        text: bytes = decoder.decompress(member, limit + 1)
    except zlib.error as error:
        raise ValueError(error) from None
    if len(text) > limit:
        raise _TooLarge
    if not decoder.eof or decoder.unused_data:
        raise ValueError("it is not one whole gzip stream")
    return text


def member_ids(member: bytes, limit: int) -> NDArray[np.int64] | None:
    """The ids in one member. None if it is damaged, or expands past `limit` bytes."""
    try:
        return np.array(_DECODE(inflated(member, limit)), np.int64)
    except (ValueError, msgspec.DecodeError, OverflowError):
        return None
