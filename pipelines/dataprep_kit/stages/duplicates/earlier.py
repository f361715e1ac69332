"""What `near_dedup` and `dedup_lines` share: reading the earlier rows that `against` names."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeAlias

from dataprep_kit.core.errors import DataprepError, SourceLocation, bad_data
from dataprep_kit.core.lazy import np, pa, pc
from dataprep_kit.core.on_disk import DiskList
from dataprep_kit.core.read_settings import ReadSettings
from dataprep_kit.core.tables.rows import LINE_BITS
from dataprep_kit.formats.reading.columns import has_field
from dataprep_kit.formats.reading.tasks import Task, first_rows
from dataprep_kit.stages.global_stage import GlobalStage
from dataprep_kit.stages.input_parameters import InputParameter, rows_of
from dataprep_kit.stages.phases.runner import Phases, Runs, Work
from dataprep_kit.stages.phases.setup import GlobalSetup
from dataprep_kit.stages.phases.steps import Spilled, Step, StepOutput
from dataprep_kit.stages.setup import Context, Prepared, Run

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from dataprep_kit.stages.duplicates.dedup_lines import DedupLines
    from dataprep_kit.stages.duplicates.near_dedup import NearDedup

# Takes texts, each one's file as a number in `Earlier.file_names`, and each one's line there.
Summarize: TypeAlias = "Callable[[pa.ChunkedArray, NDArray[Any], NDArray[Any]], Iterator[pa.Table]]"


@dataclass(frozen=True)
class Earlier:
    """The rows that a stage compares with. There are none if it has no `against`."""

    parameters: Sequence[InputParameter]
    settings: ReadSettings

    @property
    def file_names(self) -> list[str]:
        return [
            source.name if source.path == each.path else os.path.join(each.name, source.name)
            for each in self.parameters
            for source in each.inputs.sources
        ]

    def read(self, label: str, summarize: Summarize, phases: Phases) -> DiskList[Spilled]:
        """A phase that reads the texts, and spills the tables that `summarize` makes of them."""
        blocks = DiskList(Spilled)
        files = 0
        for parameter in self.parameters:
            numbers = {s.path: files + n for n, s in enumerate(parameter.inputs.sources)}
            files += len(numbers)
            work: list[Work] = []
            for task in parameter.tasks(self.settings, phases.executor):
                first_file = numbers[task.sources[0].path]
                work.append((_Read(task.identity, first_file, task, self.settings, summarize), ()))
            if not (found := phases.blocks(phases.run(label, work))):
                raise _no_text(parameter, self.settings)
            blocks.extend(found)
        return blocks


def _no_text(parameter: InputParameter, settings: ReadSettings) -> DataprepError:
    cause = f"has no text to compare with in a column {settings.text_column!r}"
    fix = "Give `against` rows that have their text in the stage's `column`."
    return bad_data(cause, fix, SourceLocation(parameter.inputs.sources[0].label))


@dataclass(frozen=True)
class _Read(Step):
    identity: str
    first_file: int
    task: Task = field(repr=False)
    settings: ReadSettings = field(repr=False)
    summarize: Summarize = field(repr=False)

    def run(self, tables: Iterator[pa.Table], out: StepOutput) -> None:
        for rows, lines_before in rows_of(self.task, self.settings, "against"):
            rows = rows.where(pc.is_valid(rows.table[self.settings.text_column]).to_numpy())
            if not len(rows):
                continue
            files, lines = np.divmod(rows.origins, 1 << LINE_BITS)
            texts = rows.table[self.settings.text_column]
            places = files + self.first_file, lines + lines_before
            for table in self.summarize(texts, *places):
                out.spill(table)


class ComparingSetup(GlobalSetup):
    """Sets up a stage whose `run_against` takes the `Earlier` rows."""

    stage: NearDedup | DedupLines

    def __init__(self, stage: NearDedup | DedupLines, run: Run, also_depends_on: str = "") -> None:
        super().__init__(stage)
        self._also_depends_on = also_depends_on
        self._against = self.find_inputs("against", run.output) if stage.against else []
        column = stage.column
        self._settings = ReadSettings(columns=(column,), all_columns=False, text_column=column)
        for parameter in self._against:  # a format with a schema tells before any work
            rows = first_rows(parameter.inputs.sources[0], self._settings)
            if not isinstance(rows, list) and not has_field(rows, column):
                raise _no_text(parameter, self._settings)

    def prepare(self, context: Context) -> Prepared:
        settings = replace(self._settings, partition_size=context.partition_size)
        comparing = _Comparing(self.stage, Earlier(self._against, settings))
        return Prepared(self.stage.run_rows, comparing, also_depends_on=self._also_depends_on)


@dataclass(frozen=True)
class _Comparing(GlobalStage):
    stage: NearDedup | DedupLines
    earlier: Earlier

    @property
    def reads_in_phases(self) -> bool:
        return self.stage.reads_in_phases

    def run_phases(self, blocks: Sequence[Spilled], phases: Phases) -> Runs:
        return self.stage.run_against(self.earlier, blocks, phases)
