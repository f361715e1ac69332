"""Passes over the input until every block has the final schema and lies in a shard."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from dataprep_kit.errors import DataprepError, Place, bad_data
from dataprep_kit.jobs.commit import Commit
from dataprep_kit.jobs.executor import Executor
from dataprep_kit.jobs.job import Job
from dataprep_kit.jobs.reckoning import Reckoning
from dataprep_kit.jobs.request import JobMaker, Request
from dataprep_kit.jobs.run_task import Terms
from dataprep_kit.jobs.scan import Scan
from dataprep_kit.jobs.sharding import BlockStore
from dataprep_kit.jobs.shortcuts import Shortcuts
from dataprep_kit.jobs.worker import StartOver
from dataprep_kit.output.manifest import Manifest
from dataprep_kit.output.output import Output
from dataprep_kit.output.workspace import RECEIPTS, SHARDS, SPILL, STAGED
from dataprep_kit.reading.sources import Source
from dataprep_kit.reading.tasks import check_unchanged
from dataprep_kit.tables.schema import Witnesses, deserialize, serialize, unify
from dataprep_kit.units import counted

_REPAIRS = 4


@dataclass(frozen=True)
class Built:
    manifest: Manifest
    changed: bool
    notes: Mapping[str, str]
    units_run: int
    units_reused: int


@dataclass
class Build:
    request: Request
    options: Mapping[str, Any]
    sources: Sequence[Source]
    output: Output
    executor: Executor

    def run(self, maker: JobMaker) -> Built:
        blocks = BlockStore(self.output)
        while True:
            job = maker.job(self.options, self.executor, self.output.workspace)
            try:
                return self._run(job, blocks)
            except StartOver as reason:
                self.executor.cancel()
                maker.start_over(reason)

    def _run(self, job: Job, blocks: BlockStore) -> Built:
        shortcuts = Shortcuts(self.output.workspace, job)
        processed: set[str] = set()
        receipts: set[str] = set()

        def scan(label: str, terms: Terms) -> Scan:
            self.request.progress.start(label, sum(source.size for source in self.sources))
            done = Scan(job, self.sources, terms, self.executor, blocks, shortcuts)
            done.run()
            processed.update(done.reckoning.processed)
            receipts.update(receipt.key for receipt in done.reckoning.receipts)
            return done

        terms = Terms(limit=job.limit)
        last = scan(self.request.command, terms)
        self._check_counts(last.reckoning)
        if len(last.reckoning.schemas) > 1:
            found = [(data, places) for data, (_, places) in last.reckoning.schemas.items()]
            (terms,) = self.executor.gather([partial(_settle_schema, job, found)])
            last = scan("settle schema", terms)
        for _ in range(_REPAIRS):
            if not last.sharder.lost:
                break
            for receipt in last.sharder.lost:
                blocks.forget(receipt)
            last = scan("redo lost work", terms)
        if last.sharder.lost:
            cause = "its working files keep changing after they are written"
            raise DataprepError(cause, "Check the disk.", Place(self.output.folder))
        check_unchanged(self.sources)

        commit = Commit(self.request, self.options, job, last.reckoning, blocks)
        manifest, changed = commit.publish(last.sharder.shards)
        shards = {shard.key for split in last.sharder.shards.values() for shard in split}
        for folder, keep in ((SPILL, ()), (STAGED, ()), (SHARDS, shards), (RECEIPTS, receipts)):
            self.output.sweep(folder, keep)
        shortcuts.compact()
        ran = sum(content in processed for content in last.reckoning.contents)
        return Built(manifest, changed, job.notes, ran, len(last.reckoning.contents) - ran)

    def _check_counts(self, reckoning: Reckoning) -> None:
        left_out = [f"{count:,} {why}" for why, count in reckoning.dropped.items()]
        first = ""
        if reckoning.rejected:
            left_out.append(counted(reckoning.rejected, "bad record"))
            place, fault = next(reckoning.rejections(self.output.workspace))[1:]
            first = f"The first bad record is {place}: {fault.cause}. {fault.fix} "
        if not reckoning.rows:
            cause = (
                "no rows are left: " + ", ".join(left_out) if left_out else "the input has no rows"
            )
            only = Place(self.sources[0].label) if len(self.sources) == 1 else None
            raise bad_data(cause, first + "Check the input and any filters.", only)
        if not any(columns for columns, _ in reckoning.schemas.values()):
            raise bad_data("every record is empty, so there are no columns", "Check the input.")
        allowed = self.request.max_skipped
        records = reckoning.rows + reckoning.rejected + reckoning.dropped.total()
        if allowed is not None and reckoning.rejected > (
            allowed * records if isinstance(allowed, float) else allowed
        ):
            cause = f"{reckoning.rejected:,} of {records:,} records are bad, past --max-skipped"
            raise bad_data(cause, first + "Correct the input, or raise --max-skipped.")


def _settle_schema(job: Job, found: Sequence[tuple[bytes, Witnesses]]) -> Terms:
    """Runs in a worker, which has PyArrow loaded."""
    schemas = [(deserialize(data), places) for data, places in found]
    schema, deciders = unify(schemas, job.reading.max_columns)
    return Terms(serialize(schema), deciders, job.limit)
