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
from dataprep_kit.core.manifest import REJECTED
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
_REJECTIONS_SHOWN = 20
_PIPE_PARTITION = 128_000  # small, since rows wait until theirs is full
_HAVE_ONE_SCHEMA = ("csv", "tsv", "parquet", "arrow")


def to_folder(options: ConvertOptions, prints: bool = False) -> Summary:
    """With `prints`, rows go to stdout as they come, if they can. The folder then has none."""
    # What the input is decides which options make sense, so it is found first.
    given = given_stages(options)
    settings = read_settings(with_media_format(options, given))
    found = find_inputs(paths(options.inputs), paths(options.output)[0], settings)
    request, warnings = request_for(options, found.sources, given)
    summary = runner.run(_printing(request, found.sources) if prints else request, found)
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


def _printing(request: Request, sources: Sequence[Source]) -> Request:
    """The request as one that prints, unless the first row depends on all the others."""
    from dataprep_kit.formats.reading.tasks import decoded_size
    from dataprep_kit.pipeline.printing import Printer

    plan, has_header = request.plan, request.format == "csv"
    has_pipe, every = any(source.once for source in sources), plan.stages.stages
    ends_with_limit = (
        plan.stages.read_limit is not None and plan.stages.first_global == len(every) - 1
    )
    needs_all = plan.stages.first_global < len(every) and not ends_with_limit
    if needs_all or plan.shards or plan.rows_per_shard or plan.reporting.keeps_dropped:
        return request
    if not has_pipe and sum(map(decoded_size, sources)) <= plan.reading.partition_size:
        return request  # it takes a moment, and so all rows may as well have all columns
    if has_header and not request.options["columns"]:
        entry = FORMATS.get(plan.reading.input_format or "") or format_by_name(sources[0].name)
        is_table = len(sources) == 1 and entry and entry.name in _HAVE_ONE_SCHEMA
        if not is_table or any(stage.is_users for stage in every):
            return request
    if has_pipe:
        plan = plan.with_partition_size(min(plan.reading.partition_size, _PIPE_PARTITION))
    return replace(request, plan=plan, printer=Printer(sys.stdout.buffer, has_header))


def to_stdout(options: ConvertOptions) -> Summary:
    output_format = options.format or "jsonl"
    if output_format not in ("jsonl", "csv") or Flags(options).assigns_splits:
        raise DataprepError("-o - takes only jsonl or csv, and no --split", "Give -o a folder.")
    with tempfile.TemporaryDirectory(prefix="dataprep-") as folder:
        summary = to_folder(
            replace(options, output=folder, format=output_format, shard_size=_ONE_SHARD),
            prints=True,
        )
        store = store_for(folder)
        if manifest := read_manifest(folder):
            for path in shard_paths(folder, manifest):
                with store.open(path) as shard:
                    shutil.copyfileobj(shard, sys.stdout.buffer)
            sys.stdout.flush()
        if summary.rejected:
            with store.open(os.path.join(folder, REJECTED)) as lines:
                for fault in map(json.loads, islice(lines, _REJECTIONS_SHOWN)):
                    where = (
                        f"{fault.get('unit', 'line')} {fault.get('line', fault.get('position'))}"
                    )
                    summary.warnings.append(f"skipped {fault['file']}, {where}: {fault['reason']}")
    summary.output = "-"
    return summary
