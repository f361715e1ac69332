"""The job of `convert`, written to a folder or, through a temporary one, to stdout."""

from __future__ import annotations

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

from dataprep_kit import stages
from dataprep_kit.commands.convert_tokens import token_inputs, token_request
from dataprep_kit.commands.convert_vectors import kept_vectors
from dataprep_kit.core.declarations import paths
from dataprep_kit.core.errors import DataprepError
from dataprep_kit.core.manifest import REJECTED, Manifest
from dataprep_kit.formats import FORMATS, format_by_name
from dataprep_kit.formats.manifests import read_manifest, shard_paths
from dataprep_kit.formats.reading.sources import Source, find_inputs
from dataprep_kit.pipeline import runner
from dataprep_kit.pipeline.flags import Flags, given_stages, with_media_format
from dataprep_kit.pipeline.read_options import read_settings
from dataprep_kit.pipeline.request import Request
from dataprep_kit.storage import store_for

if TYPE_CHECKING:
    from dataprep_kit.commands.convert import ConvertOptions
    from dataprep_kit.core.summary import Summary
    from dataprep_kit.stages.base import Stage

_ONE_SHARD = 2**62
_PIPE_PARTITION = 128_000  # small, since rows wait until theirs is full
_HAVE_ONE_SCHEMA = ("csv", "tsv", "parquet", "arrow")


def to_folder(options: ConvertOptions, prints: bool = False) -> Summary:
    """With `prints`, rows go to stdout as they come, if they can. The folder then has none."""
    # What the input is decides which options make sense, so it is found first.
    given = given_stages(options)
    settings = read_settings(with_media_format(options, given))
    found = find_inputs(paths(options.inputs), paths(options.output)[0], settings)
    request, warnings = request_for(options, found.sources, given)
    if prints and _prints_as_it_reads(request, found.sources):
        summary = runner.run(_sized_for_pipes(request, found.sources), found, sys.stdout.buffer)
    else:
        summary = runner.run(request, found)
    if any(stage.stage_name == "split_by_folder" for stage in request.plan.stages.stages):
        summary.warnings = [note for note in summary.warnings if " has the splits " not in note]
    summary.warnings += warnings
    return summary


def request_for(
    options: ConvertOptions, sources: Sequence[Source], given: list[Stage]
) -> tuple[Request, list[str]]:
    """Also returns warnings."""
    output_format = options.format or "parquet"
    if options.escape_formulas and output_format != "csv":
        raise DataprepError("--escape-formulas is for CSV", "Add --format csv.")
    options = replace(options, format=output_format)
    tokenizes = any(stage.makes_tokens for stage in given)
    if not tokenizes and (inputs := token_inputs(options, output_format, sources)):
        return token_request(options, given, output_format, inputs)
    if options.dtype != "auto":
        fix = "Use --cast to change a column's type."
        raise DataprepError("--dtype is for converting tokens to a token format", fix)
    writer_options = {"escape_formulas": True} if options.escape_formulas else None
    flags = Flags(options, given)
    vectors, warnings = kept_vectors(options, output_format, sources, given)
    first = [stages.KeepVectors()] if vectors else []
    request = flags.request("convert", output_format, first=first, writer_options=writer_options)
    return replace(request, also_depends_on=(repr(vectors),) if vectors else ()), warnings


def _prints_as_it_reads(request: Request, sources: Sequence[Source]) -> bool:
    """It does unless the first row depends on all the others."""
    from dataprep_kit.formats.reading.tasks import decoded_size

    plan = request.plan
    if plan.spills or plan.reporting.keeps_dropped:
        return False
    has_pipe = any(source.once for source in sources)
    if not has_pipe and sum(map(decoded_size, sources)) <= plan.reading.partition_size:
        return False  # it takes a moment, and so all rows may as well have all columns
    if request.format != "csv" or request.options["columns"]:
        return True
    entry = FORMATS.get(plan.reading.input_format or "") or format_by_name(sources[0].name)
    is_table = len(sources) == 1 and entry is not None and entry.name in _HAVE_ONE_SCHEMA
    return is_table and not any(stage.is_users for stage in plan.stages.stages)


def _sized_for_pipes(request: Request, sources: Sequence[Source]) -> Request:
    if not any(source.once for source in sources):
        return request
    size = min(request.plan.reading.partition_size, _PIPE_PARTITION)
    return replace(request, plan=request.plan.with_partition_size(size))


def to_stdout(options: ConvertOptions) -> Summary:
    output_format = options.format or "jsonl"
    if output_format not in ("jsonl", "csv") or Flags(options).assigns_splits:
        raise DataprepError("-o - takes only jsonl or csv, and no --split", "Give -o a folder.")
    with tempfile.TemporaryDirectory(prefix="dataprep-") as folder:
        summary = to_folder(
            replace(options, output=folder, format=output_format, shard_size=_ONE_SHARD),
            prints=True,
        )
        if manifest := read_manifest(folder):
            _print_shards(folder, manifest)
            summary.warnings += _rejection_warnings(folder) if summary.rejected else ()
    summary.output = "-"
    return summary


def _print_shards(folder: str, manifest: Manifest) -> None:
    for path in shard_paths(folder, manifest):
        with store_for(folder).open(path) as shard:
            shutil.copyfileobj(shard, sys.stdout.buffer)
    sys.stdout.flush()


def _rejection_warnings(folder: str) -> list[str]:
    from dataprep_kit.pipeline.losses import REJECTIONS_SHOWN, rejection_warning

    with store_for(folder).open(os.path.join(folder, REJECTED)) as lines:
        return [rejection_warning(json.loads(line)) for line in islice(lines, REJECTIONS_SHOWN)]
