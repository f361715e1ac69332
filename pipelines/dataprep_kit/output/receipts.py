"""Records of finished work, which let a run resume and skip what has not changed."""

from __future__ import annotations

from collections import Counter

import msgspec

from dataprep_kit.lazy import pa
from dataprep_kit.output.manifest import Column
from dataprep_kit.reading.batches import Tally
from dataprep_kit.tables.rows import Ledger, Rejection
from dataprep_kit.tables.schema import serialize


class BlockEntry(msgspec.Struct, array_like=True, gc=False):
    digest: str  # of the body and the index
    size: int
    index_size: int
    offset: int  # in the unit's spill file
    rows: int
    split: str
    schema: int = 0  # in the receipt's list
    part: int = 0  # its bucket or, when shards are equal, its shard
    tokens: int = 0
    padding: int = 0


class SchemaEntry(msgspec.Struct, array_like=True):
    data: bytes
    columns: list[Column]
    witnesses: dict[str, int]  # for each field, the origin of a row with a value there

    @classmethod
    def of(cls, schema: pa.Schema, witnesses: dict[str, int] | None = None) -> SchemaEntry:
        columns = [Column(field.name, str(field.type)) for field in schema]
        return cls(serialize(schema), columns, witnesses or {})


class Receipt(msgspec.Struct):
    """One unit, processed. It holds no file name or position, so it is good wherever it fits."""

    key: str
    tallies: list[Tally]
    blocks: list[BlockEntry] = []
    schemas: list[SchemaEntry] = []
    dropped: dict[str, int] = {}
    warnings: dict[str, int] = {}
    rejected: int = 0
    dropped_tokens: dict[str, int] = {}
    events: dict[str, int] = {}

    def note(self, ledger: Ledger) -> None:
        self.rejected += len(ledger.rejected)
        self.dropped = dict(Counter(self.dropped) + ledger.dropped)
        self.dropped_tokens = dict(Counter(self.dropped_tokens) + ledger.dropped_tokens)
        self.events = dict(Counter(self.events) + ledger.events)
        self.warnings = dict(Counter(self.warnings) + ledger.warnings)

    @property
    def rows(self) -> int:
        return sum(block.rows for block in self.blocks)

    def fits(self, schema: bytes) -> bool:
        return all(entry.data == schema for entry in self.schemas)


class Attachments(msgspec.Struct):
    """The bulky part of a receipt, which the driver does not hold."""

    indexes: list[bytes] = []
    rejections: list[Rejection] = []


class ShardReceipt(msgspec.Struct):
    key: str
    files: list[tuple[str, int]]  # digest and size
    offsets: dict[str, int]  # where each block, by digest, lies in the first file
