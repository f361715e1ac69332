"""`--deep`: derive an output's rows again from its inputs, and compare.

First all documents are found, and where each must lie. The chosen rows are then derived with the
reference engine or the fp32 model, and their digests are compared with those of the stored rows.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from math import ceil
from typing import TYPE_CHECKING

from dataprep_kit.core.errors import DataprepError, SourceLocation
from dataprep_kit.core.findings import FINDINGS_KEPT, Check, Finding
from dataprep_kit.core.manifest import Manifest
from dataprep_kit.core.progress import Progress
from dataprep_kit.core.units import counted, parse_share
from dataprep_kit.executors.base import Executor
from dataprep_kit.executors.worker import StartOver
from dataprep_kit.formats import format_of
from dataprep_kit.formats.manifests import read_manifest
from dataprep_kit.formats.reading.sources import Source
from dataprep_kit.pipeline.job import Job
from dataprep_kit.stages.base import Stage
from dataprep_kit.stages.setup import Preview
from dataprep_kit.validation.deep.checks import ROWS
from dataprep_kit.validation.deep.comparing import Comparison, StoredShard
from dataprep_kit.validation.deep.documents import Documents
from dataprep_kit.validation.deep.explaining import MAKE_AGAIN, findings, source_of
from dataprep_kit.validation.deep.floats import TOLERANCE
from dataprep_kit.validation.deep.index import DocumentIndex
from dataprep_kit.validation.deep.origin import CheckedOutput, Unavailable
from dataprep_kit.validation.deep.rebuild import Rebuilt
from dataprep_kit.validation.deep.row_order import is_defined
from dataprep_kit.validation.deep.row_schema import RowSchema
from dataprep_kit.validation.deep.traced_index import TracedIndex, TraceDisagrees
from dataprep_kit.validation.tracing.stored import StoredTrace

if TYPE_CHECKING:
    from dataprep_kit.validation.options import VerifyOptions

# The usual sample, for each split.
_SAMPLE_ROWS, _SAMPLE_ROWS_OF_A_MODEL, _SAMPLE_TOKENS, _FEWEST_ROWS = 1000, 100, 1 << 19, 8
_WORTH_THE_TRACE = 10_000_000  # tokens; fewer are counted again in a moment


def share_of(sample: float | str | None) -> float | None:
    share = None if sample is None else 1.0 if sample == "all" else parse_share(sample, "--sample")
    if share == 0:
        raise DataprepError("--sample 0 would compare nothing", "Give a larger share, or 'all'.")
    return share


@dataclass(frozen=True)
class DerivedRows:
    """The checks `derived-row-count` and `derived-rows`, for one output."""

    checked: CheckedOutput
    options: VerifyOptions
    sources: Sequence[Source]
    executor: Executor
    progress: Progress

    def checks(self, given: dict[int, Stage]) -> list[Check]:
        """`given` are the stages of verify's own --stage, by their numbers in the list."""
        with (
            tempfile.TemporaryDirectory(prefix="dataprep-") as scratch,
            closing(Rebuilt(self.checked, self.options, given, self.sources, scratch)) as rebuilt,
        ):
            self.executor.check_reach({source.path: source.size for source in self.sources}, None)
            if not is_defined(rebuilt.records, [stage.is_global for stage in rebuilt.stages]):
                return self._by_rerun(rebuilt, os.path.join(scratch, "rerun"))
            suspects = {}
            try:
                if checks := self._by_trace(rebuilt):
                    return checks
            except TraceDisagrees as found:
                suspects[found.split] = found.row
            for fast_engine in (True, False):
                try:
                    return self._by_definitions(rebuilt, fast_engine, suspects)
                except StartOver:  # the fast engine may be wrong somewhere
                    self.executor.cancel()
        cause = "its inputs give other rows each time they are read"
        fix = "Check that nothing writes to them, and that a --stage is repeatable."
        raise Unavailable(cause, fix)

    def _needs_lengths(self, rebuilt: Rebuilt) -> bool:
        """Whether a row's place depends on how many tokens the documents before it have."""
        packs = any(stage.needs_tokens for stage in rebuilt.stages)
        return packs or not format_of(self.checked.manifest.format).marks_rows

    def _by_trace(self, rebuilt: Rebuilt) -> list[Check] | None:
        """The usual sample, found through the trace. None if that does not apply, or if it fails.

        So a fault is reported only once it shows without the trace too.
        """
        tokens = self.checked.manifest.tokenizer
        large = (self.checked.manifest.counts.tokens or 0) > _WORTH_THE_TRACE
        names = [record.name for record in rebuilt.records]
        if not (large and self.options.sample is None and self._needs_lengths(rebuilt)):
            return None
        # Chats are tokenized to see which are dropped, and chunks share their place in the trace.
        if not tokens or tokens.chat or "chunk" in names:
            return None
        try:
            trace, preview = StoredTrace(self.checked), Preview(False, False)
            index = TracedIndex(
                rebuilt, rebuilt.job(self.executor, preview), self.sources, self.executor, trace
            )
            job = self._build(rebuilt, index)
            index.count_tokens()
            checks = self._compare(rebuilt, job, index, job.packs, "located by its trace")
        except TraceDisagrees:
            raise
        except (StartOver, DataprepError):  # a true error comes again without the trace
            self.executor.cancel()
            return None
        return None if any(check.faults for check in checks) else checks

    def _by_definitions(
        self, rebuilt: Rebuilt, fast_engine: bool, suspects: Mapping[int, int]
    ) -> list[Check]:
        preview = rebuilt.job(self.executor, Preview(self._needs_lengths(rebuilt), fast_engine))
        index = DocumentIndex(rebuilt, preview, self.sources, self.executor)
        job = self._build(rebuilt, index)
        return self._compare(rebuilt, job, index, job.packs, suspects=suspects)

    def _build(self, rebuilt: Rebuilt, index: DocumentIndex) -> Job:
        """Returns the job whose stages derive the rows."""
        index.build(self.progress)
        job = rebuilt.job(self.executor)  # only now, since a model may leave room for fewer workers
        index.use_exact_stages(job, [n for n in rebuilt.models if n in rebuilt.previewable])
        return job

    def _by_rerun(self, rebuilt: Rebuilt, folder: str) -> list[Check]:
        from dataprep_kit.outputs.output import Output
        from dataprep_kit.validation.deep.rerun import Rerun

        job, output = rebuilt.job(self.executor), Output(folder)
        with output.locked():
            rerun = Rerun(job, self.sources, output, self.executor, self.progress)
            return self._compare(rebuilt, job, rerun, False, "against a rerun of its stages")

    def _compare(
        self,
        rebuilt: Rebuilt,
        job: Job,
        documents: Documents,
        packs: bool,
        method: str = "",
        suspects: Mapping[int, int] = {},
    ) -> list[Check]:
        """With `packs`, the documents have yet to be packed into rows.

        `suspects` adds a row to the sample of some splits.
        """
        checked, models = self.checked, rebuilt.models
        exact = rebuilt.has_exact_floats
        schema = RowSchema.of(checked.manifest, job, documents.schema, packs, exact)
        rows = Check(ROWS, checked.label, "row")
        count = Check("derived-row-count", checked.label, "row")
        total = 0
        for number, label, shards in self._splits(job):
            order = documents.row_order(number)
            comparison = Comparison(job, schema, documents, order, self.executor, shards)
            size = self._sample_size(len(order.rows), bool(models))
            comparison.run(size, self.options.seed, self.progress, suspects.get(number))
            _report(comparison, label, rows, count)
            total += len(order.rows)
        rows.total = total if rows.examined < total else None
        notes = ["every row" * (rows.total is None), method]
        if any(not rebuilt.stages[number].is_users for number in models):
            notes.append("by the fp32 model")
        elif rebuilt.has_reference:
            notes.append("by the reference engine")
        notes.append(f"floats to {TOLERANCE:.1%}" * bool(schema.inexact))
        rows.note = ", ".join(filter(None, notes))
        # An empty split has no row to compare, and its count says so.
        count.examined = max(count.examined, 1)
        return [count, rows] if total or rows.faults else [count]

    def _splits(self, job: Job) -> Iterator[tuple[int, str, list[StoredShard]]]:
        """The number, the label and the shards of each split that was named."""
        checked, manifest = self.checked, self.checked.manifest
        if not job.splits or not manifest.splits:
            name = os.path.basename(checked.folder)
            if job.splits and name not in job.splits:  # one split that was moved away by itself
                which = f"it is one of the splits {', '.join(job.splits)}"
                cause = f"{which}, and its name does not say which"
                raise Unavailable(cause, "Give the folder its split's name.")
            number = job.splits.index(name) if job.splits else 0
            yield number, checked.label, _shards(checked.label, checked.folder, manifest)
            return
        if checked.split and checked.split not in job.splits:
            raise Unavailable(f"its stages make no split {checked.split!r}", MAKE_AGAIN)
        for number, name in enumerate(job.splits):
            if checked.split in (None, name):
                folder = os.path.join(checked.folder, name)
                label = checked.label if checked.split else os.path.join(checked.label, name)
                yield number, label, _shards(label, folder, read_manifest(folder))

    def _sample_size(self, rows: int, has_model: bool) -> int:
        if (share := share_of(self.options.sample)) is not None:
            return ceil(share * rows)
        if has_model:
            return min(rows, _SAMPLE_ROWS_OF_A_MODEL)
        counts = self.checked.manifest.counts
        fitting = _SAMPLE_TOKENS * counts.rows // counts.tokens if counts.tokens else rows
        return min(rows, _SAMPLE_ROWS, max(_FEWEST_ROWS, fitting))


def _shards(label: str, folder: str, manifest: Manifest | None) -> list[StoredShard]:
    shards, first = [], 0
    for shard in manifest.shards if manifest else ():
        file, rows = shard.files[0], max(0, shard.rows)
        places = (os.path.join(label, file.name), os.path.join(folder, file.name))
        shards.append(StoredShard(*places, first, rows, file.size))
        first += rows
    return shards


def _report(comparison: Comparison, label: str, rows: Check, count: Check) -> None:
    expected, stated = len(comparison.order.rows), sum(shard.rows for shard in comparison.shards)
    count.examined += expected
    for shard, found in comparison.miscounted:
        cause = f"has {counted(found, 'row')}, and its manifest says {shard.rows:,}"
        count.fault(
            Finding(cause, MAKE_AGAIN, SourceLocation(shard.label)), abs(found - shard.rows)
        )
    if stated != expected:
        cause = f"has {counted(stated, 'row')}, and its source gives {expected:,}"
        lost = source_of(comparison, stated) if not comparison.differing else None
        count.fault(Finding(cause, MAKE_AGAIN, SourceLocation(label), lost), abs(stated - expected))
    rows.examined += comparison.compared
    rows.faults += comparison.differing + len(comparison.unreadable)
    rows.findings += islice(findings(comparison), FINDINGS_KEPT - len(rows.findings))
