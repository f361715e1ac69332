"""The frozen description of what workers do to the rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

from dataprep_kit.core.funnel import Reporting
from dataprep_kit.core.manifest import Tokens, Vectors
from dataprep_kit.core.read_settings import ReadSettings
from dataprep_kit.core.tables.rows import Rows, Transform, counting_drops
from dataprep_kit.formats.base import Writer

if TYPE_CHECKING:
    from dataprep_kit.stages.global_stage import GlobalStage

_SMALLEST_BLOCK = 1024


class RowStage(NamedTuple):
    name: str
    run: Transform
    number: int  # in the list, of the stage that it is or serves


@dataclass(frozen=True)
class Segment:
    """Stages that work batch by batch, and the global stage that follows them, if any.

    The first segment runs as the input is read. Each later one reads spilled rows.
    """

    stages: tuple[RowStage, ...]
    then: GlobalStage | None = None
    tokens: Tokens | None = None  # set if the rows are tokens when they leave `stages`
    splits: tuple[str, ...] = ()  # set if one of `stages` assigns rows to splits
    then_stages: tuple[tuple[int, str], ...] = ()  # number and name; two may have been fused


def run_stages(stages: Sequence[RowStage], rows: Rows, location_columns: tuple[str, ...]) -> Rows:
    """The rows that remain. Their `drop_counts` tell of the others."""
    counts = rows.drop_counts
    for at, stage in enumerate(stages):
        if not len(rows):
            break
        counts.stage, counts.stage_number = stage.name, stage.number
        with counting_drops(counts):
            rows = stage.run(replace(rows, location_columns=location_columns))
        # The last only trims columns. Checks before and after a stage have that stage's number.
        if at + 1 < len(stages) and (
            at + 2 == len(stages) or stages[at + 1].number != stage.number
        ):
            rows.note_leaving()
    rows.drop_counts.rejected.sort()
    return rows


@dataclass(frozen=True, kw_only=True)
class Job:
    key: str  # covers everything that shapes a partition's blocks, so checkpoints can be trusted
    reading: ReadSettings
    segments: tuple[Segment, ...]
    limit: int | None = None  # the rows of the first segment after which reading stops
    writer: Writer
    shard_size: int
    shards: int | None = None
    rows_per_shard: int | None = None
    tokens: Tokens | None = None
    vectors: Vectors | None = None
    packs: bool = False  # one of its stages mixes rows
    spills: bool = False  # rows pass through the disk before they are written

    reporting: Reporting = field(default_factory=Reporting)
    skip_bad_records: bool = False
    # Its stages fill something outside the output, so no earlier checkpoint stands in for them.
    always_runs: bool = False
    reads_file_names: bool = False  # so equal content in two files is processed twice
    # The first segment is costly and its columns may vary. So its results are kept as Arrow
    # too, and are encoded again from there if the schema turns out to be wider.
    keeps_results: bool = False
    # Under --incremental, the scan's spill files outlive the run, and it fills the row cache.
    incremental: bool = False
    fingerprints: Mapping[int, str] = field(default_factory=dict)  # for that cache, by stage

    libraries: Mapping[str, str] = field(default_factory=dict)
    # For the summary. They may differ between runs that write the same bytes.
    notes: Mapping[str, str] = field(default_factory=dict)

    @property
    def splits(self) -> tuple[str, ...]:
        return next((segment.splits for segment in self.segments if segment.splits), ())

    @property
    def counts_origins(self) -> bool:
        """Whether spilled rows' origins count in their size. Changing this changes outputs.

        They do not where only the trace needs them: on their way to be packed.
        """
        later_stages = any(segment.stages for segment in self.segments[1:])
        return not self.packs or self.reporting.keeps_dropped or later_stages

    @property
    def equal_shards(self) -> bool:
        return bool(self.packs or self.shards or self.rows_per_shard)

    @property
    def block_size(self) -> int:
        """Shards are whole blocks, so this is how close to `shard_size` they can come."""
        return max(self.shard_size // 8, _SMALLEST_BLOCK)
