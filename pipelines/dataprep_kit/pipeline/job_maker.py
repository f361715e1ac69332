"""From a list of stages to a job: setting each stage up, and cutting the list into segments."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

from dataprep_kit.core.digests import digest_of_value
from dataprep_kit.core.manifest import StageRecord, Tokens, Vectors
from dataprep_kit.core.tables.rows import Rows
from dataprep_kit.core.units import MB, format_size
from dataprep_kit.core.version import __version__, installed_version
from dataprep_kit.executors.base import Executor
from dataprep_kit.executors.resources import WORKER_MEMORY
from dataprep_kit.executors.worker import StartOver
from dataprep_kit.formats import documents
from dataprep_kit.models.tokens.memory import worker_memory
from dataprep_kit.outputs.trace.files import TRACE_VERSION
from dataprep_kit.outputs.workspace import ASSETS, Workspace
from dataprep_kit.pipeline.between_stages import KeepNeeded, ReadAgain
from dataprep_kit.pipeline.job import Job, RowStage, Segment
from dataprep_kit.pipeline.request import Plan
from dataprep_kit.stages.global_stage import GlobalStage
from dataprep_kit.stages.records import record_of, without_names
from dataprep_kit.stages.setup import Context, Prepared, Preview, Run, Setup
from dataprep_kit.storage import store_for

_MEMORY_PER_GROWTH = 125 * MB


class JobMaker:
    """Making one finds the stages' files. Close it to free what they hold in this process."""

    def __init__(self, plan: Plan, run: Run) -> None:
        self._plan, self._run = plan, run
        self.setups: list[Setup] = []
        self.prepared: list[Prepared] = []  # for the latest job
        with ExitStack() as stack:
            for stage in plan.stages.stages:
                self.setups.append(stage.stage_setup(run))
                stack.callback(self.setups[-1].close)
            self.close = stack.pop_all().close

    @property
    def records(self) -> list[StageRecord]:
        return [record_of(setup.stage, setup.resolved) for setup in self.setups]

    @property
    def watched(self) -> dict[str, str | None]:
        return {path: stat for setup in self.setups for path, stat in setup.watched.items()}

    @property
    def assets(self) -> dict[str, bytes | str]:
        """What workers need besides the input, by digest: its content, or a path to copy."""
        assets: dict[str, bytes | str] = {}
        for setup in self.setups:
            assets |= setup.assets
            for parameter in setup.paths.values() if self._run.resources.on_ray else ():
                assets |= parameter.files()
        return assets

    def write_assets(self, workspace: Workspace) -> None:
        for digest, content in self.assets.items():
            with workspace.create(workspace.path(ASSETS, digest), durable=False) as sink:
                if isinstance(content, bytes):
                    sink.write(content)
                else:
                    with store_for(content).open(content) as file:
                        shutil.copyfileobj(file, sink)

    def start_over(self, reason: StartOver) -> None:
        """Make the next job one that will not raise this again."""
        if not any(setup.start_over(reason) for setup in self.setups):
            raise reason

    def job(
        self,
        options: Mapping[str, Any],
        executor: Executor,
        workspace: Workspace,
        previews: Sequence[Preview | None] = (),
    ) -> Job:
        """`options` are the command's, as the manifest records them. `previews` is by stage."""
        plan, stages = self._plan, self._plan.stages
        prepared: list[Prepared] = []
        tokens: Tokens | None = None
        vectors: Vectors | None = None
        self._make_room_for_tokenizers(executor)
        for number, setup in enumerate(self.setups):
            if setup.stage.memory:
                executor.reserve(setup.stage.memory)
            context = Context(
                executor=executor,
                workspace=workspace,
                options=options,
                partition_size=plan.reading.partition_size,
                tokens=tokens,
                vectors=vectors,
                later=stages.needs[number + 1],
                limited=stages.read_limit is not None and number < stages.first_global,
                sample=partial(self._sample, tuple(prepared), executor),
                preview=previews[number] if previews else None,
            )
            prepared.append(setup.prepare(context))
            tokens, vectors = prepared[-1].tokens or tokens, prepared[-1].vectors or vectors

        self.prepared = prepared
        versions = _versions(name for each in prepared for name in each.libraries)
        if any(documents.may_give_documents(s.name, plan.reading) for s in self._run.sources):
            versions |= _versions(iter(documents.LIBRARIES))
        segments = self._segments(prepared)
        packs = any(segment.then and segment.then.mixes_rows for segment in segments)
        usual_rows = plan.writer.rows_per_shard if packs and not plan.shards else None
        is_costly = any(each.costly for each in prepared[: stages.first_global + 1])
        return Job(
            key=self._key(options, versions, prepared),
            reading=plan.reading,
            segments=segments,
            limit=stages.read_limit,
            writer=plan.writer(plan.compression, tokens, **plan.writer_options),
            shard_size=plan.shard_size,
            shards=plan.shards,
            rows_per_shard=plan.rows_per_shard or usual_rows,
            tokens=tokens,
            vectors=vectors,
            packs=packs,
            spills=plan.spills,
            reporting=plan.reporting,
            skip_bad_records=plan.skip_bad_records,
            always_runs=plan.always_runs,
            reads_file_names=any(each.reads_file_names for each in prepared),
            keeps_results=is_costly and not plan.spills and not stages.has_fixed_schema,
            incremental=plan.incremental,
            fingerprints=self._fingerprints(versions, prepared) if plan.incremental else {},
            libraries=versions | _versions(n for each in prepared for n in each.other_libraries),
            notes={name: note for each in prepared for name, note in each.notes.items()},
        )

    def grown_job(
        self, options: Mapping[str, Any], executor: Executor, workspace: Workspace
    ) -> Job:
        """The job, with larger partitions if the input is very large."""
        if (times := self._plan.growth(self._run.sources)) > 1:
            executor.reserve(times * _MEMORY_PER_GROWTH)
        job = self.job(options, executor, workspace)
        size = times * job.reading.partition_size
        return replace(job, reading=replace(job.reading, partition_size=size))

    def _make_room_for_tokenizers(self, executor: Executor) -> None:
        sizes = {key: size for each in self.setups for key, size in each.tokenizer_memory.items()}
        if (needed := worker_memory(sizes.values())) <= WORKER_MEMORY:
            return
        executor.reserve(needed)
        allowed = self._run.resources.memory
        warning = f"one worker needs about {format_size(needed)} with its tokenizer, past --memory"
        warnings = next(each.warnings for each in self.setups if each.tokenizer_memory)
        if 0 < allowed < needed and warning not in warnings:
            warnings.append(warning)

    def _sample(
        self,
        before: Sequence[Prepared],
        executor: Executor,
        function: Callable[[Rows], list[Any]],
        count: int,
    ) -> list[Any]:
        """`Context.sample`, for the stage that follows those `before`."""
        from dataprep_kit.pipeline.sampling import sample_rows

        def in_its_place(rows: Rows) -> Rows:
            return rows

        segments = self._segments([*before, Prepared(in_its_place)])
        every = (stage for segment in segments for stage in segment.stages)
        stages = list(takewhile(lambda stage: stage.run is not in_its_place, every))
        reading, limit = self._plan.reading, self._plan.stages.read_limit
        return sample_rows(self._run.sources, reading, stages, limit, executor, function, count)

    def _key(
        self, options: Mapping[str, Any], versions: Mapping[str, str], prepared: list[Prepared]
    ) -> str:
        # Clean partitions are good under either --on-error, so following an error's advice keeps
        # them. The records say all that `stage` does.
        shaping = {name: v for name, v in options.items() if name not in ("on_error", "stage")}
        records = [(each.name, each.parameters, each.code) for each in self.records]
        others = [each.also_depends_on for each in prepared]
        described = without_names([shaping, *map(list, records)])
        size = self._plan.reading.partition_size
        return digest_of_value(described, versions, others, size, TRACE_VERSION)

    def _fingerprints(
        self, versions: Mapping[str, str], prepared: list[Prepared]
    ) -> dict[int, str]:
        """Unlike the job's key, each leaves out the other stages and the size of partitions."""
        records = ([each.name, each.parameters, each.code] for each in self.records)
        return {
            number: digest_of_value(without_names(record), ready.also_depends_on, versions)
            for number, (record, ready) in enumerate(zip(records, prepared))
        }

    def _segments(self, prepared: Sequence[Prepared]) -> tuple[Segment, ...]:
        stages = self._plan.stages
        segments: list[Segment] = []
        current: list[RowStage] = []
        tokens: Tokens | None = None
        splits: tuple[str, ...] = ()

        def end_segment(number: int, then: GlobalStage | None) -> None:
            nonlocal splits
            if current or not segments:
                hidden = stages.hidden_columns_after(number)
                needs = stages.needs[number + 1]
                if then:
                    stage = stages.stages[number]
                    hidden += tuple(stage.uses_up)
                    # Most global stages have read all that they need by now. These have not.
                    if stage.is_users or then.reads_in_phases or then.mixes_rows:
                        needs = stages.needs[number]
                is_spilled = bool(then or self._plan.shards or self._plan.rows_per_shard)
                has_users = any(each.is_users for each in stages.stages[: number + (not then)])
                keep = KeepNeeded(needs, hidden, compacts=is_spilled and has_users and not segments)
                current.append(RowStage("", keep, number))
            named = ((number, stages.stages[number].described),) if then else ()
            segments.append(Segment(tuple(current), then, tokens, splits, named))
            current.clear()
            splits = ()

        for number, (stage, ready) in enumerate(zip(stages.stages, prepared)):
            needs = stages.needs[number]
            if ready.transform:
                if segments and not current and needs.all_columns and needs.columns:
                    current.append(RowStage("", ReadAgain(needs), number))
                current.append(RowStage(stage.stage_name, ready.transform, number))
            splits = ready.splits or splits
            if following := ready.global_stage:
                before = segments[-1].then if segments and not current else None
                if before and (fused := before.fused_with(following)):
                    both = (*segments[-1].then_stages, (number, stage.described))
                    segments[-1] = replace(segments[-1], then=fused, then_stages=both)
                else:  # a limit that comes first is applied as the input is read
                    end_segment(number, None if stage.first_rows and not segments else following)
            tokens = ready.tokens or tokens
            if check := self._check_after(number):
                current.append(RowStage("", check, number))
        if current or not segments:
            end_segment(len(prepared) - 1, None)
        return tuple(segments)

    def _check_after(self, number: int) -> ReadAgain | None:
        """What follows a stage that may have replaced any column."""
        stages = self._plan.stages
        stage, needs = stages.stages[number], stages.needs[number + 1]
        # What a user's code returns is checked as input is, unless only more such code gets it.
        is_users = [each.is_users for each in stages.stages[number : number + 2]]
        if not stage.replaces_columns or not (needs.columns or is_users in ([True], [True, False])):
            return None
        required = [name for name in needs.columns if name not in needs.optional_columns]
        if stage.writes is not None or not stage.is_users:  # the input was checked for the others
            required = [name for name in required if name in (stage.writes or ())]
        return ReadAgain(needs, tuple(required), stage.described)


def _versions(libraries: Iterator[str]) -> dict[str, str]:
    installed = {name: installed_version(name) or "" for name in ("pyarrow", *libraries)}
    return {"dataprep": __version__, **installed}
