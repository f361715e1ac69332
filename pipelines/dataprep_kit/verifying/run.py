"""`verify` from start to end: route the paths, run the checks, write the reports."""

from __future__ import annotations

import time
from contextlib import closing
from itertools import chain
from typing import TYPE_CHECKING

from dataprep_kit.commands.declaring import paths
from dataprep_kit.errors import DataprepError, Place
from dataprep_kit.executors.choice import open_executor
from dataprep_kit.jobs.progress import progress_for
from dataprep_kit.urls import without_secrets
from dataprep_kit.verifying.outputs.dataset import Session
from dataprep_kit.verifying.outputs.own import check_output
from dataprep_kit.verifying.reports import files
from dataprep_kit.verifying.results import Verification
from dataprep_kit.verifying.routing import Targets, route

if TYPE_CHECKING:
    from dataprep_kit.commands.verify import VerifyOptions

_FOR_OUTPUTS = ("deep", "source", "model")
_NEEDED_TO_READ = ("manifest", "files-present", "file-sizes", "structure", "indexes")


def run(options: VerifyOptions) -> Verification:
    began, result = time.monotonic(), Verification()
    if not (named := paths(options.paths)):
        raise DataprepError("there is nothing to verify", "Name a folder or a file.")
    targets = route(named)
    _check_flags(options, targets, result)
    files.check_places(options)
    with closing(open_executor(options.resources())) as executor:
        _check(targets, Session(options, executor, progress_for(options.progress), result))
    for check in result.checks:
        check.conclude()
    result.ok = bool(result.checks) and all(check.status != "failed" for check in result.checks)
    result.seconds = round(time.monotonic() - began, 3)
    files.write(options, result)
    return result


def _check(targets: Targets, session: Session) -> None:
    options, executor, result = session.options, session.executor, session.result
    for folder in targets.outputs:
        if (manifest := check_output(folder, session)) is not None:
            from dataprep_kit.verifying.deep.checks import check_origin

            check_origin(folder, manifest, options, executor, result)
    for found in targets.foreign:
        from dataprep_kit.verifying.outputs.foreign import check_foreign

        check_foreign(found, session)
    ruled = options.rules or options.draft_rules
    if ruled and any(check.faults for check in result.checks if check.name in _NEEDED_TO_READ):
        result.not_checked.append("the rules and any raw data, since shards are damaged")
    elif ruled or targets.raw:
        from dataprep_kit.verifying.raw.checks import check_raw

        if ruled:  # the shards are read again, and counted then
            result.files = result.bytes = result.rows = 0
        check_raw(_as_input(options, targets) if ruled else targets.raw, options, executor, result)


def _as_input(options: VerifyOptions, targets: Targets) -> list[str]:
    """In the order in which they were named, where that is known."""
    shards = ([found.path] if found.whole_folder else found.files for found in targets.foreign)
    found = [*targets.outputs, *chain.from_iterable(shards), *targets.raw]
    order = {path: number for number, path in enumerate(paths(options.paths))}
    return sorted(dict.fromkeys(found), key=lambda path: order.get(path, len(order)))


def _check_flags(options: VerifyOptions, targets: Targets, result: Verification) -> None:
    """A flag that has nothing to act on must not look like a check that passed."""
    for name in ("sample", "device", "stage"):
        if getattr(options, name) is not None and not options.deep:
            raise DataprepError(f"--{name} is for --deep", "Add --deep.")
    if options.revision and not (options.tokenizer or options.model):
        raise DataprepError("--revision is for --tokenizer or --model", "Add one of them.")
    others = [*(found.path for found in targets.foreign), *targets.raw]
    for name in filter(lambda name: getattr(options, name), _FOR_OUTPUTS):
        cause = f"--{name} needs the manifest of a dataprep output"
        if not targets.outputs:
            fix = f"Name the output's folder, or leave --{name} out."
            raise DataprepError(cause, fix, Place(without_secrets(others[0])))
        result.not_checked += [f"{without_secrets(path)}: {cause}" for path in others]
    if options.tokenizer and not (options.rules or options.draft_rules):
        cause = "--tokenizer does nothing on raw data without --rules"
        if not targets.outputs and not targets.foreign:
            fix = "Name token files, or give rules on lengths in tokens."
            raise DataprepError(cause, fix, Place(without_secrets(others[0])))
        result.not_checked += [f"{without_secrets(path)}: {cause}" for path in targets.raw]
