"""Where each block lies, as the driver knows it."""

from __future__ import annotations

from dataprep_kit.jobs.blocks import BlockLocation
from dataprep_kit.output.output import Output
from dataprep_kit.output.receipts import Receipt, ShardReceipt
from dataprep_kit.output.workspace import RECEIPTS, SHARDS, SPILL


class BlockStore:
    """Blocks lie in spill files until a shard holds them, and in that shard afterwards.

    So a changed input costs its own units, plus a copy of the shards whose borders move.
    """

    def __init__(self, output: Output) -> None:
        self.output = output
        self.shards: dict[str, ShardReceipt] = {}
        self._placed: dict[str, tuple[str, int]] = {}
        self._placed_before: dict[str, int] = {}  # by receipt: its blocks up to here are in shards
        self._released: list[str] = []
        self.spilled: set[str] = set()  # receipts whose spill files are known to exist
        workspace = output.workspace
        keys = sorted(workspace.names_in(SHARDS))
        for receipt in workspace.store.each(workspace.shard_receipt, keys):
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
        if receipt.key in self.spilled or workspace.store.info(spill):
            self.spilled.add(receipt.key)
            return BlockLocation(receipt.key, number, entry, spill, entry.offset)
        return None

    def release(self, receipt: Receipt, at_once: int) -> None:
        """Remove the unit's spill file if shards now hold all of it, `at_once` files together."""
        blocks, number = receipt.blocks, self._placed_before.pop(receipt.key, 0)
        while number < len(blocks) and blocks[number].digest in self._placed:
            number += 1
        if number < len(blocks):
            self._placed_before[receipt.key] = number
            return
        self.spilled.discard(receipt.key)
        self._released.append(receipt.key)
        if len(self._released) >= at_once:
            self.remove_released()

    def remove_released(self) -> None:
        self.output.discard_all(SPILL, self._released)
        self._released.clear()

    def forget(self, receipt: Receipt) -> None:
        """Have the unit processed again."""
        self.output.discard(RECEIPTS, receipt.key)
        self._placed_before.clear()
        for entry in receipt.blocks:
            self._placed.pop(entry.digest, None)
