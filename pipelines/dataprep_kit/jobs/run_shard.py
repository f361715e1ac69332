"""What a worker does to make a shard: join blocks from wherever they lie, checking each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache

from dataprep_kit.digests import digest_of
from dataprep_kit.formats.base import Writer
from dataprep_kit.output.receipts import Attachments, BlockEntry, ShardReceipt
from dataprep_kit.output.workspace import STAGED, Workspace
from dataprep_kit.storage import Sink
from dataprep_kit.tables.schema import deserialize


@dataclass(frozen=True)
class BlockLocation:
    receipt: str
    number: int  # in that receipt
    entry: BlockEntry
    path: str  # a spill file, or a shard of an earlier run
    offset: int


class DamagedBlock(Exception):
    """Carries the location of a block that is not what its receipt says."""


class _Block:
    def __init__(
        self,
        location: BlockLocation,
        workspace: Workspace,
        attachments: Callable[[str], Attachments | None],
        offsets: dict[str, int],
    ) -> None:
        self._location = location
        self._workspace = workspace
        self._attachments = attachments
        self._offsets = offsets
        self.rows = location.entry.rows
        self.size = location.entry.size

    def index(self) -> bytes:
        attachments = self._attachments(self._location.receipt)
        if attachments is None:
            raise DamagedBlock(self._location)
        return attachments.indexes[self._location.number]

    def body(self) -> bytes:
        try:
            with self._workspace.store.open(self._location.path) as file:
                file.seek(self._location.offset)
                body = file.read(self.size)
        except FileNotFoundError:
            raise DamagedBlock(self._location) from None
        if digest_of(body, self.index(), self.rows.to_bytes(8)) != self._location.entry.digest:
            raise DamagedBlock(self._location)
        return body

    def copy_to(self, sink: Sink) -> None:
        self.found_at(sink.size)
        sink.write(self.body())

    def found_at(self, offset: int) -> None:
        self._offsets[self._location.entry.digest] = offset


def run_shard(
    writer: Writer, workspace: Workspace, key: str, schema: bytes, blocks: Sequence[BlockLocation]
) -> ShardReceipt | BlockLocation:
    """The staged shard's receipt, or the block that is damaged."""
    offsets: dict[str, int] = {}
    attachments = lru_cache(maxsize=1)(workspace.attachments)
    parts = [_Block(location, workspace, attachments, offsets) for location in blocks]
    try:
        with ExitStack() as stack:
            sinks = [
                stack.enter_context(workspace.create(None, durable=True)) for _ in writer.suffixes
            ]
            writer.join(parts, deserialize(schema), sinks)
            for sink in sinks:
                sink.path = workspace.path(STAGED, sink.digest)
    except DamagedBlock as damage:
        location: BlockLocation = damage.args[0]
        return location
    receipt = ShardReceipt(key, [(sink.digest, sink.size) for sink in sinks], offsets)
    workspace.save_shard_receipt(receipt)
    return receipt
