"""Naming the staged shards, describing them in manifests, and having the Output publish them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

import msgspec

from dataprep_kit.core.digests import digest_of
from dataprep_kit.core.manifest import (
    CARD,
    MANIFEST,
    REJECTED,
    Counts,
    File,
    Manifest,
    Shard,
    Split,
    StageRecord,
)
from dataprep_kit.core.tables.schema import deserialize
from dataprep_kit.formats.base import LENGTHS_COLUMN
from dataprep_kit.outputs.checkpoints import SchemaEntry
from dataprep_kit.outputs.trace.files import TraceIndex
from dataprep_kit.pipeline.aggregate import Aggregate
from dataprep_kit.pipeline.block_store import BlockStore
from dataprep_kit.pipeline.funnel import funnel_of
from dataprep_kit.pipeline.job import Job
from dataprep_kit.pipeline.losses import rejected_line
from dataprep_kit.pipeline.request import Request
from dataprep_kit.pipeline.sharding import PlannedShard
from dataprep_kit.pipeline.totals import Totals

_DIGITS = 6


@dataclass
class Commit:
    request: Request
    options: Mapping[str, Any]
    stages: list[StageRecord]
    job: Job
    aggregate: Aggregate
    blocks: BlockStore
    schema: SchemaEntry

    def publish(
        self, planned: Mapping[str, list[PlannedShard]], dropped: list[File], trace: TraceIndex
    ) -> tuple[Manifest, bool]:
        """Returns the outermost manifest, and whether the folder changed."""
        parts = {split: self._part(shards) for split, shards in planned.items()}
        for split, part in parts.items():
            part.sources = [each for each in self.aggregate.blended if (each.split or "") == split]
        if self.job.splits:
            top = self._manifest([shard for part in parts.values() for shard in part.shards])
            top.splits = [Split(n, p.counts, digest_of(p.encode())) for n, p in parts.items()]
            top.other_files = self._staged(self.job.writer.split_index_files(self.job.splits))
            top.shards = []
            top.sources = [source for part in parts.values() for source in part.sources]
            top.counts.padding = self._padding(chain(*planned.values()))
            parts = {f"{name}/": part for name, part in parts.items()} | {"": top}
        top = parts[""]
        add_totals(top, self.aggregate)
        top.dropped_files = dropped
        if self.aggregate.rejected:
            top.other_files.append(self.blocks.output.stage(REJECTED, self._rejected_lines()))
        if self.request.card:
            top.other_files += self._staged({CARD: self._card(parts)})
        files = {at + file.name: file.digest for at, part in parts.items() for file in part.files()}
        manifests = {at + MANIFEST: part.encode() for at, part in parts.items()}
        self.blocks.output.add_trace(trace, manifests[MANIFEST])
        return top, self.blocks.output.publish(files, manifests)

    def _card(self, parts: Mapping[str, Manifest]) -> bytes:
        from dataprep_kit.outputs.card import card_of

        splits = {name: parts[f"{name}/"] for name in self.job.splits}
        return card_of(parts[""], splits, deserialize(self.schema.data), self.request.card)

    def _part(self, planned: list[PlannedShard]) -> Manifest:
        writer = self.job.writer
        width = max(_DIGITS, len(str(len(planned) - 1)))
        shards = []
        for number, shard in enumerate(planned):
            stored = zip(writer.suffixes, self.blocks.shards[shard.key].files)
            stem = writer.stem(number, width)
            files = [File(stem + suffix, size, digest) for suffix, (digest, size) in stored]
            rows = sum(entry.rows for entry in shard.entries)
            tokens = sum(entry.tokens for entry in shard.entries) if self.job.tokens else None
            shards.append(Shard(files, rows, tokens))
        manifest = self._manifest(shards)
        manifest.counts.padding = self._padding(planned)
        manifest.other_files = self._staged(writer.index_files(shards, self.schema.data))
        return manifest

    def _padding(self, shards: Iterable[PlannedShard]) -> int | None:
        packed = self.job.tokens and self.job.tokens.seq_len
        if packed and all(column.name != LENGTHS_COLUMN for column in self.schema.columns):
            return None
        return sum(entry.padding for shard in shards for entry in shard.entries)

    def _manifest(self, shards: list[Shard]) -> Manifest:
        return manifest_of(
            self.request, self.options, self.stages, self.job, self.aggregate, self.schema, shards
        )

    def _staged(self, contents: Mapping[str, bytes]) -> list[File]:
        return [self.blocks.output.stage(name, iter([data])) for name, data in contents.items()]

    def _rejected_lines(self) -> Iterator[bytes]:
        for each in self.aggregate.rejections(self.blocks.output.workspace):
            yield msgspec.json.encode(rejected_line(*each)) + b"\n"


def manifest_of(
    request: Request,
    options: Mapping[str, Any],
    stages: list[StageRecord],
    job: Job,
    totals: Totals,
    schema: SchemaEntry,
    shards: list[Shard],
) -> Manifest:
    return Manifest(
        command=request.command,
        format=request.format,
        options=dict(options),
        stages=stages,
        libraries=dict(job.libraries),
        partition_size=job.reading.partition_size,
        tokenizer=job.tokens,
        vectors=job.vectors,
        columns=schema.columns,
        counts=Counts.of(shards, with_tokens=job.tokens is not None),
        inputs=totals.inputs,
        limit_reached=job.limit is not None and totals.rows >= job.limit,
        shards=shards,
    )


def add_totals(top: Manifest, totals: Totals) -> None:
    """What only the outermost manifest says."""
    top.funnel = funnel_of(totals, top.stages or ())
    top.counts.rejected = totals.rejected
    top.counts.dropped = dict(sorted(totals.dropped.items()))
    top.counts.dropped_tokens = dict(sorted(totals.dropped_tokens.items()))
    top.counts.warnings = dict(sorted(totals.warnings.items()))
