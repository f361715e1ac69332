"""Grouping blocks into shards as their receipts arrive, and knowing where each block lies."""

from __future__ import annotations

import os
from collections import defaultdict, deque
from dataclasses import dataclass, field
from functools import partial

from dataprep_kit.digests import digest_of_value
from dataprep_kit.errors import DataprepError
from dataprep_kit.jobs.blocks import BlockLocation
from dataprep_kit.jobs.executor import Executor
from dataprep_kit.jobs.job import Job
from dataprep_kit.jobs.run_shard import run_shard
from dataprep_kit.output.output import Output
from dataprep_kit.output.receipts import BlockEntry, Receipt, SchemaEntry, ShardReceipt
from dataprep_kit.output.workspace import RECEIPTS, SHARDS, SPILL
from dataprep_kit.units import format_size


@dataclass(eq=False)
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

    def __init__(self, job: Job, store: BlockStore, executor: Executor) -> None:
        self._job = job
        self._executor = executor
        self._store = store
        self._open: dict[str, PlannedShard] = defaultdict(PlannedShard)
        self._due: deque[PlannedShard] = deque()
        self._building: list[PlannedShard] = []
        self.shards: dict[str, list[PlannedShard]] = {split: [] for split in job.splits or [""]}
        self._schemas: dict[bytes, SchemaEntry] = {}
        self.lost: list[Receipt] = []  # those whose blocks are missing or damaged

    @property
    def schema(self) -> SchemaEntry:
        (only,) = self._schemas.values()
        return only

    def add(self, receipt: Receipt) -> None:
        self._schemas.update((entry.data, entry) for entry in receipt.schemas)
        for number, entry in enumerate(receipt.blocks):
            size = entry.size + entry.index_size
            shard = self._open[entry.split]
            if shard.blocks and self._is_full(shard, entry, size):
                self._close(entry.split)
                shard = self._open[entry.split]
            shard.blocks.append((receipt, number))
            shard.size += size

    def _is_full(self, shard: PlannedShard, entry: BlockEntry, size: int) -> bool:
        job = self._job
        if not (job.arrangement and job.arrangement.equal_shards):
            return shard.size + size > job.shard_size
        receipt, number = shard.blocks[-1]
        if entry.part != receipt.blocks[number].part:
            return True
        if job.writer.largest_shard and shard.size + size > job.writer.largest_shard:
            cause = f"a shard would pass this format's {format_size(job.writer.largest_shard)}"
            raise DataprepError(cause, "Raise --shards, or lower --rows-per-shard.")
        return False

    def finish(self) -> None:
        """Build all that remains."""
        for split in list(self._open):
            self._close(split)
        while (submitted := self.submit_one()) or self._executor.busy:
            if not submitted:
                self.built(*self._executor.collect())

    def _close(self, split: str) -> None:
        shard = self._open.pop(split)
        schemas = {r.schemas[r.blocks[number].schema].data for r, number in shard.blocks}
        digests = [entry.digest for entry in shard.entries]
        shard.key = digest_of_value(self._job.key, sorted(schemas), digests)
        self.shards[split].append(shard)
        self._due.append(shard)

    def submit_one(self) -> bool:
        """Start a shard, if one can be built now. Its result must be passed to `built`."""
        while self._due and len(self._schemas) == 1 and self._executor.has_room:
            shard = self._due.popleft()
            if shard.key in self._store.shards or not self.schema.columns:
                continue
            found = [(receipt, self._store.locate(receipt, n)) for receipt, n in shard.blocks]
            if lost := [receipt for receipt, location in found if location is None]:
                self.lost += lost
                continue
            schema = self.schema.data
            blocks = [location for _, location in found if location]
            workspace = self._store.output.workspace
            call = partial(run_shard, self._job.writer, workspace, shard.key, schema, blocks)
            self._building.append(shard)
            self._executor.submit(shard, call)
            return True
        return False

    def built(self, shard: PlannedShard, result: ShardReceipt | BlockLocation) -> None:
        self._building.remove(shard)
        receipts = {receipt.key: receipt for receipt, _ in shard.blocks}
        if isinstance(result, BlockLocation):
            self.lost += receipts.values()  # its neighbours were likely hit too
            return
        self._store.add_staged(result)
        being_read = {receipt.key for other in self._building for receipt, _ in other.blocks}
        for key in receipts.keys() - being_read:
            self._store.release(receipts[key])

    def note_cancelled(self) -> None:
        self._due += self._building
        self._building.clear()
