"""The one runner: find the input, take the lock, and build the output unless it is up to date."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import IO, TYPE_CHECKING, Any

import msgspec

from dataprep_kit.core.digests import digest_of_value
from dataprep_kit.core.errors import DATA_FAULT, DataprepError, SourceLocation
from dataprep_kit.core.summary import Summary
from dataprep_kit.core.units import MB
from dataprep_kit.core.urls import without_secrets
from dataprep_kit.core.version import __version__
from dataprep_kit.formats.reading.sources import Inputs, Source, find_inputs, open_pipe
from dataprep_kit.outputs.origin import ORIGIN, Origin, folders_of
from dataprep_kit.outputs.output import Output
from dataprep_kit.outputs.workspace import ASSETS, SCRATCH, Workspace
from dataprep_kit.pipeline import surprises
from dataprep_kit.pipeline.card import card_warnings, refuse_to_lose_edits
from dataprep_kit.pipeline.flags import stage_option
from dataprep_kit.pipeline.request import Request
from dataprep_kit.pipeline.same_options import check_same_options
from dataprep_kit.pipeline.summing_up import summary_of
from dataprep_kit.pipeline.warm_up import import_modules
from dataprep_kit.stages.path_parameters import path_values

if TYPE_CHECKING:
    from dataprep_kit.executors.base import Executor
    from dataprep_kit.pipeline.job_maker import JobMaker
    from dataprep_kit.stages.base import Requirements
    from dataprep_kit.stages.setup import Setup

_READ_IN_A_DRY_RUN = 64 * MB  # input up to this size is searched for the columns that flags name


def run(request: Request, found: Inputs | None = None, stream: IO[bytes] | None = None) -> Summary:
    """`found` are the request's inputs, if the command has had to look at them already.

    With a `stream`, the rows are printed to it as they come, and the output folder gets none.
    """
    started = time.monotonic()
    output = Output(request.output)
    inputs = found or find_inputs(request.inputs, request.output, request.plan.reading)
    requirements = [stage.requirements(inputs.sources) for stage in request.plan.stages.stages]
    request = _meeting(request, requirements)
    if request.dry_run:
        summary = _preview(request, inputs, output)
    else:
        with output.locked(), closing(request.progress):
            if stream:
                summary = _print(request, inputs, output.workspace, requirements, stream)
            else:
                summary = _bring_up_to_date(request, inputs, output, requirements)
    summary.warnings += surprises.surprises(request, inputs, output)
    summary.warnings += card_warnings(request.format, summary.splits) if request.card else ()
    summary.seconds = round(time.monotonic() - started, 3)
    return summary


def _meeting(request: Request, requirements: list[Requirements]) -> Request:
    """The request, changed to meet what its stages ask for."""
    always_runs = any(each.always_runs for each in requirements) and not request.trusts_checkpoints
    plan = replace(request.plan, always_runs=always_runs)
    # A stage for texts counts on their bytes, and a caption is next to nothing of a media file's.
    sizes = [
        each.largest_partition
        for stage, each in zip(plan.stages.stages, requirements)
        if each.largest_partition and (stage.needs_media or not plan.reading.reads_media)
    ]
    libraries = tuple(dict.fromkeys(name for each in requirements for name in each.libraries))
    return replace(
        request,
        plan=plan.with_partition_size(min([plan.reading.partition_size, *sizes])),
        resources=replace(request.resources, libraries=libraries),
    )


def _new_maker(request: Request, inputs: Inputs) -> JobMaker:
    from dataprep_kit.pipeline.job_maker import JobMaker
    from dataprep_kit.stages.setup import Run

    plan, sources = request.plan, inputs.sources
    run = Run(
        request.output, request.resources, sources, plan.writer, request.force, request.device
    )
    return JobMaker(plan, run)


def _resolved_options(request: Request, maker: JobMaker) -> dict[str, Any]:
    """The options, with those that name files replaced by what is in the files."""
    options = dict(request.options)
    for number, setup in enumerate(maker.setups):
        options |= {} if number in request.given else setup.resolved
    given = [maker.setups[number] for number in request.given]
    return options | {"stage": stage_option([(each.stage, each.resolved) for each in given])}


@contextmanager
def _started(
    request: Request, inputs: Inputs, requirements: list[Requirements]
) -> Iterator[tuple[Executor, JobMaker]]:
    """The workers, which warm up while the stages find their files."""
    from dataprep_kit.executors.choice import open_executor

    with closing(open_executor(request.resources)) as executor:
        executor.on_progress = request.progress.advance
        preloads = (each.warm_up(executor.memory) for each in requirements)
        for call in filter(None, [import_modules, *preloads]):
            executor.preload(call)
        executor.warm(1 + sum(source.size for source in inputs.sources) // 2**22)
        with closing(_new_maker(request, inputs)) as maker:
            yield executor, maker


def _print(
    request: Request,
    inputs: Inputs,
    workspace: Workspace,
    requirements: list[Requirements],
    stream: IO[bytes],
) -> Summary:
    # A stage with a model looks at some rows beforehand, so it needs a pipe's copy.
    if any(each.largest_partition for each in requirements):
        inputs.sources = [_spooled(s, n, workspace) for n, s in enumerate(inputs.sources)]
    else:
        inputs.sources = [source._replace(is_live=source.once) for source in inputs.sources]
    with _started(request, inputs, requirements) as (executor, maker):
        options = _resolved_options(request, maker)
        maker.write_assets(workspace)

        from dataprep_kit.pipeline.printing import Printing

        summary = Printing(request, inputs, executor, stream).run(maker, options, workspace)
    for setup in maker.setups:
        setup.report(summary)
    return summary


def _bring_up_to_date(
    request: Request, inputs: Inputs, output: Output, requirements: list[Requirements]
) -> Summary:
    if name := output.first_owned(inputs.in_output):
        cause, place = (
            "is an input, and part of the output",
            SourceLocation(os.path.join(request.output, name)),
        )
        raise DataprepError(cause, "Write to another folder.", place)
    inputs.sources = [_spooled(s, n, output.workspace) for n, s in enumerate(inputs.sources)]
    signature = _signature(request, inputs)
    may_skip = not request.plan.always_runs and not request.force
    if may_skip and output.is_fresh(signature) and (manifest := output.manifest()):
        output.refresh()
        return summary_of(request, inputs, "up to date", manifest, output.state.notes)

    with _started(request, inputs, requirements) as (executor, maker):
        options = _resolved_options(request, maker)
        check_same_options(request, options, output)
        if not request.overwrite:
            refuse_to_lose_edits(output)
        inputs.notes += surprises.folder_named_like_a_file(request, output)
        earlier_inputs = surprises.inputs_at_stake(request, output)
        output.save_state(claim={"command": request.command, **options})
        if request.force:
            output.forget_work()
        maker.write_assets(output.workspace)

        from dataprep_kit.pipeline.build import Build

        try:
            built = Build(request, options, inputs, output, executor).run(maker)
        except DataprepError as error:
            # Nothing will resume under these options, and the way out may be a change of them.
            if error.exit_code == DATA_FAULT or not output.has_checkpoints:
                output.save_state(claim=None)
            raise
    inputs.notes += surprises.lost_inputs(earlier_inputs, built.manifest.inputs)
    output.sweep(ASSETS, keep=maker.assets)
    _save_origin(request, inputs, maker, output.workspace)
    output.save_state(claim=None, request=signature, watched=maker.watched, notes=built.notes)
    status = "written" if built.changed or request.force else "up to date"
    summary = summary_of(request, inputs, status, built.manifest, built.notes)
    summary.tasks_run, summary.tasks_reused = built.partitions_run, built.partitions_reused
    summary.events = built.events
    for setup in maker.setups:
        setup.report(summary)
    return summary


def _save_origin(request: Request, inputs: Inputs, maker: JobMaker, workspace: Workspace) -> None:
    own = [setup for number, setup in enumerate(maker.setups) if number not in request.given]
    given = {name: request.options.get(name) for setup in own for name in setup.resolved}
    origin = Origin(
        directory=os.getcwd(),
        output=without_secrets(request.output),
        inputs=list(map(without_secrets, request.inputs)),
        files={name: typed for name, value in given.items() if (typed := _as_typed(value))},
        stages=[_files_as_typed(setup) for setup in maker.setups],
        file_stats={source.name: source.file_stat for source in inputs.sources if not source.once},
        folders=folders_of(inputs.sources),
    )
    with suppress(UnicodeEncodeError):  # a path that is not text: `verify` asks for --source
        workspace.write(workspace.path(ORIGIN), msgspec.json.encode(origin), durable=False)


def _files_as_typed(setup: Setup) -> dict[str, Any]:
    parameters = setup.stage.stage_parameters()
    return {name: _as_typed(parameters[name]) for name in setup.resolved if name in parameters}


def _as_typed(value: Any) -> str | list[str]:
    def text(name: Any) -> str:
        return without_secrets(os.fspath(name)) if isinstance(name, str | os.PathLike) else ""

    return list(map(text, value)) if isinstance(value, list | tuple) else text(value)


def _preview(request: Request, inputs: Inputs, output: Output) -> Summary:
    manifest = output.manifest()
    if manifest and not request.force and output.is_fresh(_signature(request, inputs)):
        summary = summary_of(request, inputs, "up to date", manifest, output.state.notes)
    else:
        from dataprep_kit.executors.base import InProcess
        from dataprep_kit.formats.reading.tasks import decoded_size, plan

        with closing(_new_maker(request, inputs)) as maker:
            check_same_options(request, _resolved_options(request, maker), output)
        status = "resume" if output.state.claim else "update" if manifest else "new"
        summary = summary_of(request, inputs, status, None, {})
        files = [source for source in inputs.sources if not source.once]
        partition_size = request.plan.growth(files) * request.plan.reading.partition_size
        tasks = plan(files, replace(request.plan.reading, partition_size=partition_size))
        summary.tasks_planned = 0
        for task in tasks:
            if task.fault:
                raise task.fault
            summary.tasks_planned += 1
        if files == inputs.sources and sum(map(decoded_size, files)) <= _READ_IN_A_DRY_RUN:
            request.plan.check_columns(files, InProcess(1, 0))
    summary.dry_run = True
    return summary


def _spooled(source: Source, number: int, workspace: Workspace) -> Source:
    if not source.once:
        return source
    path = workspace.path(SCRATCH, f"input-{number}")
    with workspace.create(path, durable=False) as sink, open_pipe(source) as pipe:
        shutil.copyfileobj(pipe, sink)
    return source._replace(
        path=path, size=sink.size, file_stat=workspace.store.file_stat(path) or ""
    )


def _stages_as_typed(request: Request) -> list[str]:
    """The options have only the last names of files, and no parameter that is not stored."""
    stages = request.plan.stages.stages
    return [ascii(path_values(stage) if stage.is_users else stage) for stage in stages]


def _signature(request: Request, inputs: Inputs) -> str:
    files = [
        (s.name, s.file_stat, s.folder_columns, s.path_seen(request.plan.reading) or False)
        for s in inputs.sources
    ]
    # A relative path to a tokenizer means another one from another folder.
    here = os.getcwd()
    others = (__version__, request.max_skipped, request.also_depends_on, _stages_as_typed(request))
    options = {**request.options, "incremental": request.plan.incremental}
    return digest_of_value(
        request.command, options, (*others, *request.card), files, os.fsencode(here)
    )
