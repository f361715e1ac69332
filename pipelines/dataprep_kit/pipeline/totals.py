"""Adding up checkpoints in input order, in memory that does not grow with their number."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from dataprep_kit.core.digests import digest_of
from dataprep_kit.core.errors import SourceLocation
from dataprep_kit.core.funnel import Funnel, add_funnel
from dataprep_kit.core.manifest import Input
from dataprep_kit.core.tables.rows import HASH_COLUMN, LINE_BITS
from dataprep_kit.core.tables.schema import Provenance, deserialize, serialize, unify
from dataprep_kit.formats.reading.batches import merged_warnings
from dataprep_kit.formats.reading.sources import Source
from dataprep_kit.outputs.checkpoints import Checkpoint
from dataprep_kit.pipeline.check_columns import ColumnsSeen
from dataprep_kit.pipeline.job import Job

_SCHEMAS_REMEMBERED = 4096  # any others are unified each time that they come


@dataclass(frozen=True)
class Placed:
    """A checkpoint, with what is needed to turn its origins into places."""

    checkpoint: Checkpoint
    sources: Sequence[Source]
    lines_before: int

    def place(self, origin: int) -> tuple[Source, SourceLocation]:
        number, line = divmod(origin, 1 << LINE_BITS)
        source, tally = self.sources[number], self.checkpoint.tallies[number]
        place = tally.location(source.label).at(line).shifted(self.lines_before)
        return source, replace(place, final=True)


class Totals:
    """The counts, the columns and the schema of the partitions so far."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._source: Source | None = None  # the last of `inputs`
        self.inputs: list[Input] = []  # without their digests
        self.columns = ColumnsSeen(job.reading)
        # The schema that holds all rows so far, and for each field the row that decided it.
        self.schema = b""
        self.schema_provenance: Provenance = {}
        self.schemas_seen: set[str] = set()
        self.has_columns = False
        self.partitions = self.rows = self.rejected = 0
        self.dropped: Counter[str] = Counter()
        self.dropped_tokens: Counter[str] = Counter()
        self.events: Counter[str] = Counter()
        self.warnings: Counter[str] = Counter()
        self.funnel: Funnel = {}
        self.left_global_stage: Funnel = {}  # the rows and bytes, as the driver saw them

    @property
    def records(self) -> int:
        """How many the scan read. Later steps count their losses a second time."""
        return self.rows + self.rejected + self.dropped.total()

    def count(self, placed: Placed, reused: bool = False) -> None:
        checkpoint = placed.checkpoint
        for source, tally in zip(placed.sources, checkpoint.tallies):
            if source != self._source:
                self._source, path = source, source.path_seen(self._job.reading)
                folder_columns = dict(source.folder_columns)
                self.inputs.append(Input(source.name, source.size, "", 0, folder_columns, path))
            file = self.inputs[-1]
            file.records += tally.records
            file.warnings = list(merged_warnings(file.warnings, tally.warnings))
            self.columns.add(source, tally)
        for schema in checkpoint.schemas:
            if (digest := digest_of(schema.data)) not in self.schemas_seen:
                if len(self.schemas_seen) < _SCHEMAS_REMEMBERED:
                    self.schemas_seen.add(digest)
                self.has_columns |= any(column.name != HASH_COLUMN for column in schema.columns)
                places = {name: placed.place(at)[1] for name, at in schema.provenance.items()}
                self._widen(schema.data, places)
        for counts in checkpoint.funnel.values():
            for example in counts.examples():
                example.partition = self.partitions
        self.partitions += 1
        self.rows += checkpoint.rows
        self.count_losses(checkpoint)
        if not reused:
            self.events.update(checkpoint.events)

    def _widen(self, schema: bytes, places: Provenance) -> None:
        """As each arrives, so that a conflict stops the run at once."""
        if self.schema:
            both = [
                (deserialize(self.schema), self.schema_provenance),
                (deserialize(schema), places),
            ]
            unified, places = unify(both, self._job.reading.max_columns)
            schema = serialize(unified)
        self.schema, self.schema_provenance = schema, places

    def count_losses(self, checkpoint: Checkpoint) -> None:
        add_funnel(self.funnel, checkpoint.funnel)
        checkpoint.funnel = {}  # it is counted, and need not be kept
        self.rejected += checkpoint.rejected
        self.dropped += Counter(checkpoint.dropped)
        self.dropped_tokens += Counter(checkpoint.dropped_tokens)
        self.warnings += Counter(checkpoint.warnings)

    def finish(self) -> None:
        self.columns.finish(limited=bool(self._job.limit))
