"""Grouping blocks into shards as their receipts arrive, and knowing where each block lies."""

from __future__ import annotations

import os
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from functools import partial

from dataprep_kit.digests import digest_of_value
from dataprep_kit.jobs.executor import Call
from dataprep_kit.jobs.job import Job
from dataprep_kit.jobs.run_shard import BlockLocation, run_shard
from dataprep_kit.output.output import Output
from dataprep_kit.output.receipts import BlockEntry, Receipt, ShardReceipt
from dataprep_kit.output.workspace import RECEIPTS, SHARDS, SPILL


@dataclass
class PlannedShard:
    blocks: list[tuple[Receipt, int]] = field(default_factory=list)
    size: int = 0
    key: str = ""

    @property
    def entries(self) -> list[BlockEntry]:
        return [receipt.blocks[number] for receipt, number in self.blocks]


class BlockStore:
    """Blocks lie in spill files until a shard holds them, and in that shard afterwards.

    So a changed input costs its own units, plus a copy of the shards whose borders move.
    """

    def __init__(self, output: Output) -> None:
        self.output = output
        self.shards: dict[str, ShardReceipt] = {}
        self._placed: dict[str, tuple[str, int]] = {}
        workspace = output.workspace
        for info in workspace.store.children(workspace.path(SHARDS)):
            receipt = workspace.shard_receipt(os.path.basename(info.path))
            if receipt and all(digest in output.held for digest, _ in receipt.files):
                self._add(receipt)

    def _add(self, receipt: ShardReceipt) -> None:
        self.shards[receipt.key] = receipt
        first = receipt.files[0][0]
        self._placed.update((block, (first, at)) for block, at in receipt.offsets.items())

    def add_staged(self, receipt: ShardReceipt) -> None:
        for digest, _ in receipt.files:
            self.output.note_staged(digest)
        self._add(receipt)

    def locate(self, receipt: Receipt, number: int) -> BlockLocation | None:
        entry, workspace = receipt.blocks[number], self.output.workspace
        if entry.digest in self._placed:
            file, offset = self._placed[entry.digest]
            return BlockLocation(receipt.key, number, entry, self.output.held[file], offset)
        spill = workspace.path(SPILL, receipt.key)
        if workspace.store.info(spill):
            return BlockLocation(receipt.key, number, entry, spill, entry.offset)
        return None

    def release(self, receipt: Receipt) -> None:
        """Remove the unit's spill file if shards now hold all of it."""
        if all(entry.digest in self._placed for entry in receipt.blocks):
            self.output.discard(SPILL, receipt.key)

    def forget(self, receipt: Receipt) -> None:
        """Have the unit processed again."""
        self.output.discard(RECEIPTS, receipt.key)
        for entry in receipt.blocks:
            self._placed.pop(entry.digest, None)


class Sharder:
    """One pass's shards. They are built during the pass, for as long as blocks agree in schema."""

    def __init__(self, job: Job, store: BlockStore) -> None:
        self._job = job
        self._store = store
        self._open: dict[str, PlannedShard] = defaultdict(PlannedShard)
        self._due: deque[PlannedShard] = deque()
        self._readers: Counter[str] = Counter()  # running shards that read each spill file
        self.shards: dict[str, list[PlannedShard]] = {split: [] for split in job.splits or [""]}
        self.schemas: set[bytes] = set()
        self.lost: list[Receipt] = []  # those whose blocks are missing or damaged

    def add(self, receipt: Receipt) -> None:
        self.schemas.update(entry.data for entry in receipt.schemas)
        for number, entry in enumerate(receipt.blocks):
            size = entry.size + entry.index_size
            shard = self._open[entry.split]
            if shard.blocks and shard.size + size > self._job.shard_size:
                self._close(entry.split)
                shard = self._open[entry.split]
            shard.blocks.append((receipt, number))
            shard.size += size

    def finish(self) -> None:
        for split in list(self._open):
            self._close(split)

    def _close(self, split: str) -> None:
        shard = self._open.pop(split)
        schemas = {r.schemas[r.blocks[number].schema].data for r, number in shard.blocks}
        digests = [entry.digest for entry in shard.entries]
        shard.key = digest_of_value(self._job.key, sorted(schemas), digests)
        self.shards[split].append(shard)
        self._due.append(shard)

    def next_call(self) -> tuple[PlannedShard, Call] | None:
        """A shard that can be built now, and the call that builds it."""
        while self._due and len(self.schemas) == 1:
            shard = self._due.popleft()
            if shard.key in self._store.shards or not shard.size:
                continue
            found = [(receipt, self._store.locate(receipt, n)) for receipt, n in shard.blocks]
            if lost := [receipt for receipt, location in found if location is None]:
                self.lost += lost
                continue
            self._readers.update(receipt.key for receipt, _ in shard.blocks)
            (schema,) = self.schemas
            blocks = [location for _, location in found if location]
            workspace = self._store.output.workspace
            return shard, partial(run_shard, self._job.writer, workspace, shard.key, schema, blocks)
        return None

    def built(self, shard: PlannedShard, result: ShardReceipt | BlockLocation) -> None:
        self._readers.subtract(receipt.key for receipt, _ in shard.blocks)
        receipts = {receipt.key: receipt for receipt, _ in shard.blocks}
        if isinstance(result, BlockLocation):
            self.lost += receipts.values()  # its neighbours were likely hit too
            return
        self._store.add_staged(result)
        for receipt in receipts.values():
            if not self._readers[receipt.key]:
                self._store.release(receipt)

    def abandon(self, shard: PlannedShard) -> None:
        """Its call was cancelled."""
        self._readers.subtract(receipt.key for receipt, _ in shard.blocks)
        self._due.appendleft(shard)
