"""What a command asks of the runner."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from dataprep_kit.core.funnel import Reporting
from dataprep_kit.core.summary import Summary

if TYPE_CHECKING:
    from dataprep_kit.core.progress import Progress
    from dataprep_kit.core.read_settings import ReadSettings
    from dataprep_kit.executors.base import Executor
    from dataprep_kit.executors.resources import Resources
    from dataprep_kit.formats.base import Writer
    from dataprep_kit.formats.reading.sources import Source
    from dataprep_kit.pipeline.stage_list import StageList


@dataclass(frozen=True, kw_only=True)
class Plan:
    """A reader, a list of stages and a writer: all that decides an output's bytes."""

    reading: ReadSettings
    stages: StageList
    writer: type[Writer]
    compression: str
    writer_options: Mapping[str, Any] = field(default_factory=dict)
    shard_size: int
    shards: int | None = None
    rows_per_shard: int | None = None
    skip_bad_records: bool = False
    reporting: Reporting = field(default_factory=Reporting)
    always_runs: bool = False  # as in `Job`: it is never up to date without a pass over the input
    incremental: bool = False  # it changes what is kept in the workspace, and no byte of the output

    @property
    def spills(self) -> bool:
        """Whether rows pass through the disk, so that none is written until all are read."""
        stages = self.stages
        from_first_global = len(stages.stages) - stages.first_global
        only_a_limit = from_first_global == 1 and stages.read_limit is not None
        return bool(self.shards or self.rows_per_shard or (from_first_global and not only_a_limit))

    def with_partition_size(self, size: int) -> Plan:
        return replace(self, reading=replace(self.reading, partition_size=size))

    def growth(self, sources: Sequence[Source]) -> int:
        from dataprep_kit.formats.reading.tasks import growth

        return growth(sources, self.reading.partition_size, self.shard_size)

    def check_columns(self, sources: Sequence[Source], executor: Executor) -> None:
        """Refuse a column that the input lacks. Under a limit the run is as quick to do so."""
        from dataprep_kit.pipeline.check_columns import check_columns

        if self.stages.read_limit is None:
            check_columns(sources, self.reading, executor, self.skip_bad_records)


@dataclass(frozen=True, kw_only=True)
class Request:
    command: str
    inputs: tuple[str, ...]
    output: str
    format: str
    plan: Plan
    given: range  # which of the plan's stages came from --stage
    options: Mapping[str, Any]  # those that shape the output, as JSON values
    defaults: Mapping[str, Any]  # for options that an older manifest does not have
    resources: Resources
    device: str
    max_skipped: int | float | None  # a count, or a share of the records
    check_disk: bool
    keeps_most: bool  # no filter makes the output much smaller than the input
    overwrite: bool
    force: bool
    dry_run: bool
    progress: Progress
    card: Sequence[str] = ()  # under --card, the command line that the card gives
    # What stages fill outside the output is known to be intact, so none of them must always run.
    trusts_checkpoints: bool = False
    summary_class: type[Summary] = Summary
    # What is not stored, but whose change must be looked into.
    also_depends_on: tuple[Any, ...] = ()
