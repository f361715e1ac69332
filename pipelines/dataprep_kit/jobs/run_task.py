"""What a worker does with a task: read, run the stages, encode blocks, record a receipt."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from dataprep_kit.digests import digest_of_value
from dataprep_kit.errors import DataprepError, PassingFault, bad_data
from dataprep_kit.executors.worker import PROGRESS
from dataprep_kit.jobs.blocks import BlockWriter
from dataprep_kit.jobs.job import Job
from dataprep_kit.lazy import np
from dataprep_kit.output.receipts import Attachments, Receipt, SchemaEntry
from dataprep_kit.output.workspace import SPILL, Workspace
from dataprep_kit.reading.batches import Batch, UnitReader
from dataprep_kit.reading.tasks import Task, Unit, units
from dataprep_kit.reading.to_arrow import typed_rows
from dataprep_kit.stages import SPLIT_COLUMN
from dataprep_kit.tables.conform import conform
from dataprep_kit.tables.rows import Ledger, Rows
from dataprep_kit.tables.schema import Witnesses, deserialize, first_rows, serialize


@dataclass(frozen=True)
class Terms:
    """What the driver has learnt from other tasks."""

    schema: bytes | None = None  # the whole job's, once it is known to differ between blocks
    deciders: Witnesses = field(default_factory=dict)
    limit: int | None = None


@dataclass(frozen=True)
class Done:
    content: str
    receipt: Receipt
    reused: bool


@dataclass(frozen=True)
class Outcome:
    """The units that were finished, and the fault that stopped the next, if any.

    A fault's lines count from the start of that unit: only the driver knows what came before.
    """

    done: list[Done]
    fault: DataprepError | None = None


def run_task(job: Job, workspace: Workspace, work: Task | Unit, terms: Terms) -> Outcome:
    done = []
    try:
        for unit in units(work, job.reading) if isinstance(work, Task) else [work]:
            label = digest_of_value(unit.sources[0].name, unit.position)[:12]
            names = job.reads_file_names and [source.name for source in unit.sources]
            placed = (job.writer.labels_rows and label, names, [s.partition for s in unit.sources])
            content = digest_of_value(unit.digests, placed)
            known = find_receipt(job, workspace, content, terms)
            receipt = known or _UnitRun(job, unit, terms, label).run(workspace, content)
            done.append(Done(content, receipt, known is not None))
            PROGRESS.get()(unit.size)
    except PassingFault:
        raise
    except DataprepError as fault:
        return Outcome(done, fault.with_traceback(None))
    return Outcome(done)


def _key(job: Job, content: str, limit: int | None, schema: bytes | None) -> str:
    return digest_of_value(job.key, content, limit, schema)


def find_receipt(job: Job, workspace: Workspace, content: str, terms: Terms) -> Receipt | None:
    if job.revisits and terms.schema is None:
        return None
    receipt = workspace.receipt(_key(job, content, terms.limit, None))
    if terms.schema is not None and not (receipt and receipt.fits(terms.schema)):
        receipt = workspace.receipt(_key(job, content, terms.limit, terms.schema))
    return None if receipt and receipt.rejected and not job.skip_bad_records else receipt


def run_stages(job: Job, reader: UnitReader, batch: Batch) -> Rows:
    """The surviving rows, with a ledger of the others."""
    ledger = Ledger(reader.files)
    rows = typed_rows(batch, ledger, job.reading)
    for stage in job.stages:
        if len(rows):
            rows = stage.load()(rows)
    ledger.rejected.sort()
    return rows


def surviving_rows(job: Job, reader: UnitReader, limit: int | None) -> Iterator[Rows]:
    remaining = limit
    for batch in reader:
        # Under a limit, start with just enough rows and take more as filters drop them.
        step = remaining or 0
        while remaining is not None and len(batch):
            head, rest = batch.split(min(step, len(batch)))
            try:
                rows = run_stages(job, reader, head)
            except DataprepError:  # it may lie past the limit
                if (step := len(head) // 2) == 0:
                    raise
                continue
            batch = rest
            if len(rows) >= remaining:
                count = int(np.searchsorted(head.origins, rows.origins[remaining - 1])) + 1
                if count < len(head):  # what lies past the limit must leave no trace
                    rows = run_stages(job, reader, head.split(count)[0])
                yield rows
                return
            yield rows
            remaining -= len(rows)
            step *= 2
        yield run_stages(job, reader, batch)


class _UnitRun:
    def __init__(self, job: Job, unit: Unit, terms: Terms, label: str) -> None:
        self._job = job
        self._terms = terms
        self._label = label
        self._reader = UnitReader(unit, job.reading)
        self._receipt = Receipt("", self._reader.tallies)
        self._attachments = Attachments()

    def run(self, workspace: Workspace, content: str) -> Receipt:
        job, receipt, terms = self._job, self._receipt, self._terms
        receipt.key = _key(job, content, terms.limit, terms.schema)
        with workspace.create(workspace.path(SPILL, receipt.key), durable=False) as spill:
            blocks = BlockWriter(receipt, self._attachments, spill, self._label)
            for rows in surviving_rows(job, self._reader, terms.limit):
                self._check_rejected(rows.ledger)
                for split, part in self._by_split(rows):
                    if terms.schema is not None:
                        part = conform(part, deserialize(terms.schema), terms.deciders)
                    largest = None if job.arrangement else job.block_size
                    blocks.write(part, job.writer, largest, split, schema=self._schema_number(part))
                receipt.note(rows.ledger)
                self._attachments.rejections += rows.ledger.rejected
        receipt.note(Ledger([], dropped=self._reader.dropped))
        workspace.save_receipt(receipt, self._attachments)
        return receipt

    def _check_rejected(self, ledger: Ledger) -> None:
        if ledger.rejected and not self._job.skip_bad_records:
            first = ledger.rejected[0]
            fix = f"{first.fix} To set bad records aside, pass --on-error skip.".lstrip()
            raise bad_data(first.cause, fix, ledger.place(first.line))

    def _by_split(self, rows: Rows) -> Iterator[tuple[str, Rows]]:
        if len(rows) and not self._job.splits:
            yield "", rows
        elif len(rows):
            numbers = rows.table[SPLIT_COLUMN].to_numpy()
            rows = rows.with_table(rows.table.drop_columns(SPLIT_COLUMN))
            for number, split in enumerate(self._job.splits):
                if len(part := rows.where(numbers == number)):
                    yield split, part

    def _schema_number(self, rows: Rows) -> int:
        schemas = self._receipt.schemas
        data = self._terms.schema or serialize(rows.table.schema)
        for number, entry in enumerate(schemas):
            if entry.data == data:
                return number
        witnesses = {name: int(rows.origins[i]) for name, i in first_rows(rows.table).items()}
        schemas.append(SchemaEntry.of(rows.table.schema, witnesses))
        schemas[-1].data = data
        return len(schemas) - 1
