"""Grouping blocks into shards as their checkpoints arrive."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from functools import partial

from dataprep_kit.core.digests import digest_of_value
from dataprep_kit.core.errors import DataprepError
from dataprep_kit.core.units import MB, format_size
from dataprep_kit.executors.base import Executor
from dataprep_kit.outputs.blocks import BlockLocation
from dataprep_kit.outputs.checkpoints import BlockEntry, Checkpoint, SchemaEntry, ShardCheckpoint
from dataprep_kit.outputs.workspace import SPILL
from dataprep_kit.pipeline.block_store import BlockStore
from dataprep_kit.pipeline.job import Job
from dataprep_kit.pipeline.run_shard import run_shards

# Small shards are built several to a call.
_BATCH_SIZE = 4 * MB
_BATCH_SHARDS = 256


@dataclass(eq=False, slots=True)
class PlannedShard:
    blocks: list[tuple[Checkpoint, int]] = field(default_factory=list)
    size: int = 0
    key: str = ""

    @property
    def entries(self) -> list[BlockEntry]:
        return [checkpoint.blocks[number] for checkpoint, number in self.blocks]


class Sharder:
    """One pass's shards. They are built during the pass, for as long as blocks agree in schema."""

    def __init__(self, job: Job, store: BlockStore, executor: Executor) -> None:
        self._job = job
        self._executor = executor
        self._store = store
        self._open: dict[str, PlannedShard] = defaultdict(PlannedShard)
        self._due: deque[PlannedShard] = deque()
        self._building: dict[PlannedShard, None] = {}
        self._being_read: Counter[str] = Counter()  # blocks, by checkpoint
        store.spilled = store.output.workspace.names_in(SPILL)
        self.shards: dict[str, list[PlannedShard]] = {split: [] for split in job.splits or [""]}
        self._schemas: dict[bytes, SchemaEntry] = {}
        self.lost: list[Checkpoint] = []  # those whose blocks are missing or damaged

    @property
    def schema(self) -> SchemaEntry:
        (only,) = self._schemas.values()
        return only

    def add(self, checkpoint: Checkpoint) -> None:
        # Checkpoints are held until the commit, and nearly all have the same schema.
        checkpoint.schemas = [self._schemas.setdefault(s.data, s) for s in checkpoint.schemas]
        for number, entry in enumerate(checkpoint.blocks):
            size = entry.size + entry.index_size
            shard = self._open[entry.split]
            if shard.blocks and self._is_full(shard, entry, size):
                self._close(entry.split)
                shard = self._open[entry.split]
            shard.blocks.append((checkpoint, number))
            shard.size += size

    def _is_full(self, shard: PlannedShard, entry: BlockEntry, size: int) -> bool:
        job = self._job
        if not job.equal_shards:
            return shard.size + size > job.shard_size
        checkpoint, number = shard.blocks[-1]
        if entry.part != checkpoint.blocks[number].part:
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
        self._store.remove_released()

    def _close(self, split: str) -> None:
        shard = self._open.pop(split)
        schemas = {r.schemas[r.blocks[number].schema].data for r, number in shard.blocks}
        digests = [entry.digest for entry in shard.entries]
        shard.key = digest_of_value(self._job.key, sorted(schemas), digests)
        self.shards[split].append(shard)
        self._due.append(shard)

    def submit_one(self) -> bool:
        """Start on shards, if any can be built now. The result must be passed to `built`."""
        batch: dict[PlannedShard, list[BlockLocation]] = {}
        size = 0
        if len(self._schemas) != 1 or not self._executor.has_room:
            return False
        while self._due and size < _BATCH_SIZE and len(batch) < _BATCH_SHARDS:
            shard = self._due.popleft()
            if shard.key in self._store.shards or not self.schema.columns:
                continue
            found = [
                (checkpoint, self._store.locate(checkpoint, n)) for checkpoint, n in shard.blocks
            ]
            if lost := [checkpoint for checkpoint, location in found if location is None]:
                self.lost += lost
                continue
            batch[shard] = [location for _, location in found if location]
            size += shard.size
            self._building[shard] = None
            self._being_read.update(checkpoint.key for checkpoint, _ in shard.blocks)
        if batch:
            orders = [(shard.key, blocks) for shard, blocks in batch.items()]
            workspace = self._store.output.workspace
            call = partial(run_shards, self._job.writer, workspace, self.schema.data, orders)
            self._executor.submit(list(batch), call, needs_model=False)
        return bool(batch)

    def built(
        self, batch: list[PlannedShard], results: list[ShardCheckpoint | BlockLocation]
    ) -> None:
        for shard, result in zip(batch, results):
            del self._building[shard]
            self._being_read.subtract(checkpoint.key for checkpoint, _ in shard.blocks)
            checkpoints = {checkpoint.key: checkpoint for checkpoint, _ in shard.blocks}
            if isinstance(result, BlockLocation):
                self.lost += checkpoints.values()  # its neighbours were likely hit too
                continue
            self._store.add_staged(result)
            for key, checkpoint in checkpoints.items():
                if not self._being_read[key]:
                    del self._being_read[key]
                    self._store.release(checkpoint, at_once=self._executor.workers // 4)

    def note_cancelled(self) -> None:
        self._due += self._building
        self._building.clear()
        self._being_read.clear()
