"""What the JSONL and CSV writers share: compression, and refusing binary columns."""

from __future__ import annotations

import struct
import zlib
from dataclasses import dataclass
from typing import ClassVar

from dataprep_kit.core.errors import bad_data
from dataprep_kit.core.lazy import pa
from dataprep_kit.core.tables.rows import Rows
from dataprep_kit.core.tables.schema import is_bytes
from dataprep_kit.formats.base import Writer
from dataprep_kit.formats.reading.compression import zstd_module

_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"  # no time, name or operating system
_SUFFIXES = {"none": "", "gzip": ".gz", "zstd": ".zst"}


@dataclass(frozen=True)
class TextWriter(Writer):
    """Each block is a whole gzip member or zstd frame, so blocks join as they are."""

    codecs = tuple(_SUFFIXES)
    extension: ClassVar[str]

    @property
    def suffixes(self) -> tuple[str, ...]:
        return (self.extension + _SUFFIXES[self.compression],)

    def compressed(self, data: bytes | memoryview) -> bytes | memoryview:
        if self.compression == "gzip":  # never through isal, whose bytes differ from zlib's
            trailer = struct.pack("<II", zlib.crc32(data), len(data) % 2**32)
            level = self.level or zlib.Z_DEFAULT_COMPRESSION
            return b"".join([_GZIP_HEADER, zlib.compress(data, level, -zlib.MAX_WBITS), trailer])
        if self.compression == "zstd":
            zstd = zstd_module()
            names = zstd.CompressionParameter
            options = {names.checksum_flag: 1, names.compression_level: self.level or 0}
            return bytes(zstd.compress(data, options=options))
        return data


def refuse_bytes(rows: Rows, format_name: str) -> None:
    """Refuse by type, so that the result does not depend on which bytes happen to be UTF-8."""
    for field in rows.table.schema:
        if _holds_bytes(field.type):
            cause = f"column {field.name!r} holds bytes, which {format_name} cannot"
            fix = (
                f"If they are text, pass --cast {field.name}=string. "
                "Otherwise leave it out with --columns, or use --format parquet."
            )
            raise bad_data(cause, fix, rows.place(0))


def stored_type(kind: pa.DataType) -> pa.DataType:
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind


def _holds_bytes(kind: pa.DataType) -> bool:
    kind = stored_type(kind)
    return is_bytes(kind) or any(_holds_bytes(kind.field(i).type) for i in range(kind.num_fields))
