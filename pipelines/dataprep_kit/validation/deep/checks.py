"""The checks that need more than the output itself: its inputs, its tokenizer or its model."""

from __future__ import annotations

from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from dataprep_kit.core.declarations import paths
from dataprep_kit.core.errors import DATA_FAULT, DataprepError, SourceLocation
from dataprep_kit.core.findings import Check, Finding
from dataprep_kit.core.manifest import Manifest
from dataprep_kit.core.progress import progress_for
from dataprep_kit.core.read_settings import ReadSettings
from dataprep_kit.executors.base import Executor
from dataprep_kit.formats.reading.sources import Source
from dataprep_kit.validation.deep.identity import identity_checks
from dataprep_kit.validation.deep.inputs import check_inputs
from dataprep_kit.validation.deep.origin import CheckedOutput, Unavailable, shown
from dataprep_kit.validation.deep.parameter_files import check_parameter_files
from dataprep_kit.validation.recorded import Upgrade
from dataprep_kit.validation.results import Verification

if TYPE_CHECKING:
    from dataprep_kit.stages.base import Stage
    from dataprep_kit.validation.options import VerifyOptions

ROWS = "derived-rows"


def check_origin(
    folder: str,
    manifest: Manifest,
    options: VerifyOptions,
    upgrade: Upgrade,
    executor: Executor,
    result: Verification,
) -> list[str]:
    """Are the inputs, tokenizer and model those that made it, and with --deep, do they give it?

    With --chain, returns the outputs that are among those inputs.
    """
    checked, checks = CheckedOutput.at(folder, manifest), []
    sources: list[Source] = []
    try:
        checked = _upgraded(checked, upgrade)
        for outcome in identity_checks(checked, options):
            if isinstance(outcome, Check):
                checks.append(outcome)
            else:
                result.not_checked.append(outcome)
        given = _given_stages(checked, options)
        files = Check("inputs-unchanged", checked.label, "file")
        for note in check_parameter_files(checked, given, options.deep, files):
            result.not_checked.append(f"{folder}: {note}")
        try:
            reading = partial(_reading, checked, options)
            sources = checked.sources(paths(options.source or ()), options.deep, reading)
            sources = check_inputs(checked, sources, reading, executor, files)
        except Unavailable:
            checks += [files] if files.faults else []
            raise
        checks.append(files)
        if options.deep and any(check.faults for check in checks):
            why = (
                "its inputs have changed" if files.faults else "another tokenizer or model made it"
            )
            result.not_checked.append(f"{folder}: its rows against their source, since {why}")
        elif options.deep:
            checks += _derived(checked, options, given, sources, executor)
    except Unavailable as lack:
        if options.deep:
            checks.append(_failed(checked, lack))
        else:
            result.not_checked.append(f"{folder}: whether its inputs have changed, since {lack}")
    result.checks += checks
    if not options.chain:
        return []
    from dataprep_kit.validation.deep.chain import earlier_outputs

    return earlier_outputs(checked, sources)


def _upgraded(checked: CheckedOutput, upgrade: Upgrade) -> CheckedOutput:
    try:
        return replace(checked, manifest=upgrade(checked.manifest, checked.origin))
    except DataprepError as error:
        raise Unavailable(error.cause, error.fix) from None


def _given_stages(checked: CheckedOutput, options: VerifyOptions) -> dict[int, Stage]:
    # Among several outputs, --stage may be meant for another.
    had_stages = checked.manifest.options.get("stage") or any(s.code for s in checked.stages)
    if not options.deep or not had_stages:
        return {}
    from dataprep_kit.validation.deep.given_stages import match_stages

    return match_stages(checked.stages, options.stage, others_too=options.chain)


def _reading(checked: CheckedOutput, options: VerifyOptions) -> ReadSettings:
    from dataprep_kit.validation.deep.rebuild import recorded_reading

    return recorded_reading(checked, options)


def _derived(
    checked: CheckedOutput,
    options: VerifyOptions,
    given: dict[int, Stage],
    sources: list[Source],
    executor: Executor,
) -> list[Check]:
    # Workers start while the driver loads its own libraries, and finds the stages' files.
    executor.warm(1 + sum(source.size for source in sources) // ReadSettings().partition_size)
    from dataprep_kit.validation.deep.derived_rows import DerivedRows, share_of

    share_of(options.sample)  # so that a mistake shows before the work
    try:
        with closing(progress_for(options.progress)) as progress:
            return DerivedRows(checked, options, sources, executor, progress).checks(given)
    except DataprepError as error:
        if error.exit_code != DATA_FAULT:
            raise
        executor.cancel()
        return [_failed(checked, error)]


def _failed(checked: CheckedOutput, error: DataprepError) -> Check:
    check = Check(ROWS, checked.label, "row")
    cause, source = f"cannot be derived again: {error.cause}", error.place and shown(error.place)
    check.fault(Finding(cause, error.fix, SourceLocation(checked.label), source))
    return check
