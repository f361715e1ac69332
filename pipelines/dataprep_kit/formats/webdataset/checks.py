"""The checks of WebDataset shards: every tar header and sample, and any ids in them."""

from __future__ import annotations

import io
import struct
from typing import IO, Any

import msgspec
import numpy as np

from dataprep_kit.core.errors import SourceLocation, bad_data
from dataprep_kit.core.manifest import Manifest
from dataprep_kit.core.units import listed
from dataprep_kit.formats.access.base import SETTINGS
from dataprep_kit.formats.base import InputFile
from dataprep_kit.formats.checks.base import (
    IDS_AT_ONCE,
    FormatChecks,
    IdRows,
    IndexContents,
    WantedRows,
)
from dataprep_kit.formats.checks.scan import Scan
from dataprep_kit.formats.checks.tables import records_of
from dataprep_kit.formats.checks.tally import Damage
from dataprep_kit.formats.checks.tokens import Lists, Numbers, Run, TokenChecks
from dataprep_kit.formats.npy.checks import read_header
from dataprep_kit.formats.reading.compression import codec_of, decompressed
from dataprep_kit.formats.webdataset import KEY, SHARD_LIST
from dataprep_kit.formats.webdataset.foreign import read_shard_list
from dataprep_kit.formats.webdataset.reader import WebDatasetReader
from dataprep_kit.formats.webdataset.tar import TarReader
from dataprep_kit.formats.webdataset.tokens import inflated, member_ids
from dataprep_kit.storage.streams import peeked

_OPEN_LM = "json.gz"
_ID_MEMBERS = (_OPEN_LM, "json", "tokens.npy", "input_ids.npy", "tokens.json", "input_ids.json")


class WebDatasetChecks(FormatChecks):
    def check_shard(self, scan: Scan) -> None:
        expected, seen = scan.shard.expected, scan.seen
        head, stream = peeked(io.BufferedReader(scan.stream(), 1 << 18), 16)  # type: ignore[type-var]
        if codec := codec_of(head):
            stream = decompressed(stream, codec, expected.settings)
        reader, file = WebDatasetReader(expected.settings), InputFile(stream, scan.path(), None)
        first, member, checks, done = None, None, None, 0
        for records in records_of(scan, reader, file):
            if first is None and records:
                first, member = records[0].keys(), _id_member(scan, records[0])
                checks = TokenChecks(scan, "sample") if member else None
            if expected.foreign:
                _check_members(scan, records, first, done)
            scan.measure_texts(records)
            if checks and member:
                _check_ids(scan, checks, records, member)
            seen.rows = done = done + len(records)

    def read_index(self, folder: str, manifest: Manifest) -> IndexContents | None:
        if not (manifest.tokenizer and manifest.shards):
            return None
        expected = [(shard.files[0].name, shard.rows) for shard in manifest.shards]
        return IndexContents(SHARD_LIST, read_shard_list(folder), expected)

    def read_ids(self, file: IO[bytes], size: int, wanted: WantedRows) -> IdRows:
        """The reader would decode every member, and that is nearly all of the work."""
        tar, numbers, count, held = TarReader(file), set(wanted.numbers.tolist()), 0, 0
        rows: dict[int, Numbers] = {}
        for count, member in enumerate(tar, 1):
            if count - 1 in numbers:
                limit = SETTINGS.max_record_size
                if member.size > limit or (ids := member_ids(tar.content(), limit)) is None:
                    place = SourceLocation(line=count, unit="row")
                    raise bad_data("not a gzipped JSON array of ids", place=place)
                rows[count - 1] = ids
                if (held := held + len(rows[count - 1])) >= IDS_AT_ONCE:
                    yield rows
                    rows, held = {}, 0
        if rows:
            yield rows
        return count


def _id_member(scan: Scan, record: dict[str, Any]) -> str | None:
    if not scan.shard.expected.foreign:
        return _OPEN_LM if scan.shard.expected.tokens else None
    found = (name for name in _ID_MEMBERS if _ids(scan, record, name) is not None)
    return next(found, None)


def _check_members(scan: Scan, records: list[dict[str, Any]], first: Any, done: int) -> None:
    tally = scan.seen.tally
    tally.count("sample-members", len(records))
    for number, record in enumerate(records, done + 1):
        if record.keys() != first:
            has, had = (listed(sorted(names - {KEY})) for names in (record.keys(), first))
            cause = f"has {has}, but the first sample has {had}"
            tally.fault("sample-members", cause, scan.path(), number, unit="sample")


def _check_ids(scan: Scan, checks: TokenChecks, records: list[dict[str, Any]], name: str) -> None:
    rows: list[Numbers] = []
    held = 0
    for record in records:
        if (ids := _ids(scan, record, name)) is None:
            cause, number = f"has no list of ids as its .{name}", scan.seen.rows + len(rows) + 1
            raise Damage("structure", cause, scan.path(), number, "sample")
        rows.append(ids)
        held += len(ids)
        if held >= IDS_AT_ONCE or record is records[-1]:
            checks.add(Run(Lists.of(np.concatenate(rows), list(map(len, rows)))))
            rows, held = [], 0


def _ids(scan: Scan, record: dict[str, Any], name: str) -> Numbers | None:
    value = record.get(name)
    try:
        if name.endswith(".npy") and value:
            stream = io.BytesIO(value)
            shape, dtype = read_header(stream) or ((), np.dtype(bool))
            array = np.frombuffer(value, dtype, offset=stream.tell())
            return array.astype(np.int64) if dtype.kind in "iu" and shape == array.shape else None
        if name.endswith(".gz") and value is not None:
            value = msgspec.json.decode(_inflated(scan, record, name), type=list[int])
        else:
            value = msgspec.convert(value, list[int])
        return np.frombuffer(struct.pack(f"{len(value)}q", *value), np.int64)  # the quickest way
    except (msgspec.DecodeError, ValueError, OverflowError, struct.error, RecursionError):
        return None


def _inflated(scan: Scan, record: dict[str, Any], name: str) -> bytes:
    try:
        return inflated(record[name], scan.shard.expected.settings.max_record_size)
    except ValueError:
        member = f"{record[KEY]}.{name}"[:200]
        cause = f"member {member!r} is damaged, or expands past --max-record-size"
        raise Damage("structure", cause, scan.path()) from None
