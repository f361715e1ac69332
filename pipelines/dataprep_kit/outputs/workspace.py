"""`DIR/.dataprep/`: the working files of an output.

Workers only add files, each named by its content, so a task that runs twice or outlives its
driver does no harm.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from dataprep_kit.core.digests import after_digest, with_digest
from dataprep_kit.core.manifest import WORKSPACE
from dataprep_kit.outputs.checkpoints import Attachments, Checkpoint, ShardCheckpoint
from dataprep_kit.outputs.dropped import DroppedRow
from dataprep_kit.storage import Sink, WritableStore, writable_store

SCRATCH = "scratch"  # files being written, and spooled pipes
SPILL = "spill"  # blocks that are in no shard yet, by checkpoint key
STAGED = "staged"  # finished files that are not yet published, by digest
CHECKPOINTS = "receipts"  # stored names stay as the first release had them
SHARDS = "shards"  # checkpoints of shards
ASSETS = "assets"  # what the job needs besides input, such as the tokenizer, by digest
DROPPED = "dropped"  # under --keep-dropped, the rows that each checkpoint dropped
TRACE = "trace"  # where each row of the published output came from
ROW_CACHE = "row-cache"  # under --incremental, what costly stages gave for each row
FOLDERS = (DROPPED, SCRATCH, SPILL, STAGED, CHECKPOINTS, SHARDS, ASSETS, TRACE, ROW_CACHE)

_HEADER = b"dataprep-receipt-1\n"
_Record = TypeVar("_Record")


class _CheckpointOnly(msgspec.Struct):
    checkpoint: Checkpoint = msgspec.field(name="receipt")


class _AttachmentsOnly(msgspec.Struct):
    attachments: Attachments


@dataclass(frozen=True)
class Workspace:
    output: str

    @property
    def store(self) -> WritableStore:
        return writable_store(self.output)

    def path(self, *names: str) -> str:
        return os.path.join(self.output, WORKSPACE, *names)

    def names_in(self, folder: str) -> set[str]:
        """The names in a working folder, from one listing instead of a request for each file."""
        return set(self.each_name_in(folder))

    def each_name_in(self, folder: str) -> Iterator[str]:
        return (os.path.basename(info.path) for info in self.store.children(self.path(folder)))

    def create(self, path: str | None, *, durable: bool) -> AbstractContextManager[Sink]:
        return self.store.create(path, self.path(SCRATCH), durable=durable)

    def write(self, path: str, data: bytes, *, durable: bool) -> None:
        with self.create(path, durable=durable) as sink:
            sink.write(data)

    def save_checkpoint(self, checkpoint: Checkpoint, attachments: Attachments) -> None:
        checkpoint.trace_size = len(attachments.trace)
        self.save_record(
            CHECKPOINTS, checkpoint.key, {"receipt": checkpoint, "attachments": attachments}
        )

    def checkpoint(self, key: str) -> Checkpoint | None:
        record = self.load_record(CHECKPOINTS, key, _CheckpointOnly)
        return record.checkpoint if record else None

    def attachments(self, key: str) -> Attachments | None:
        record = self.load_record(CHECKPOINTS, key, _AttachmentsOnly)
        return record.attachments if record else None

    def save_dropped_rows(self, checkpoint: Checkpoint, key: str, rows: list[DroppedRow]) -> None:
        if rows:
            self.save_record(DROPPED, key, rows)
            checkpoint.dropped_key = key
            checkpoint.dropped_size = sum(len(row.columns) for row in rows)

    def dropped_rows(self, key: str) -> list[DroppedRow] | None:
        return self.load_record(DROPPED, key, list[DroppedRow])

    def save_shard_checkpoint(self, checkpoint: ShardCheckpoint) -> None:
        self.save_record(SHARDS, checkpoint.key, checkpoint)

    def shard_checkpoint(self, key: str) -> ShardCheckpoint | None:
        return self.load_record(SHARDS, key, ShardCheckpoint)

    # Checkpoints and spill files are checked when read, so they need no sync: what a power cut
    # tears is redone, and spill that is soon removed never reaches the disk.
    def save_record(self, folder: str, key: str, record: Any) -> None:
        data = msgspec.msgpack.encode(record)
        self.write(self.path(folder, key), _HEADER + with_digest(data), durable=False)

    def load_record(self, folder: str, key: str, kind: type[_Record]) -> _Record | None:
        stored = self.store.read(self.path(folder, key)) or b""
        data = after_digest(memoryview(stored)[len(_HEADER) :])
        if data is None or not stored.startswith(_HEADER):
            return None
        return msgspec.msgpack.decode(data, type=kind)
