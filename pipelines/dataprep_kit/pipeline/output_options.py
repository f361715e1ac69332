"""Checking the options for the output's format and its shards, and making the plan from them."""

from __future__ import annotations

from dataclasses import replace

from dataprep_kit.core.errors import DataprepError
from dataprep_kit.core.units import format_size, parse_size
from dataprep_kit.executors.plugins.source import find_plugin, names_plugin
from dataprep_kit.formats import FORMATS, PLUGIN
from dataprep_kit.pipeline.options import BuildOptions
from dataprep_kit.pipeline.request import Plan
from dataprep_kit.pipeline.stage_list import StageList

_SMALLEST_PARTITION = 16_000
_HIGHEST_LEVELS = {"zstd": 19, "gzip": 9}  # past 19, zstd needs far more memory to read


def plan_for(
    options: BuildOptions, stages: StageList, output_format: str
) -> tuple[Plan, str, dict[str, str] | None]:
    """Also returns the format's name in the manifest, and for a user's own format its record."""
    if options.shards and options.rows_per_shard:
        raise DataprepError("--shards and --rows-per-shard both set the shards", "Give one.")
    for stage in stages.stages:
        if stage.own_format:
            if output_format not in ("parquet", stage.own_format):
                cause = f"the output of {stage.stage_name} cannot be {output_format}"
                raise DataprepError(cause, "Use --format parquet.")
            output_format = stage.own_format
    plugin = find_plugin(output_format, "--format") if names_plugin(output_format) else None
    name = PLUGIN if plugin else output_format
    writer = FORMATS[name].writer_class(stages.makes_tokens)
    shard_size = parse_size(options.shard_size, "--shard-size")
    if writer.largest_shard and shard_size > writer.largest_shard:
        cause = f"{name} shards cannot be past {format_size(writer.largest_shard)}"
        raise DataprepError(cause, "Lower --shard-size.")
    compression = options.compression or writer.codecs[0]
    if compression not in writer.codecs:
        cause = f"{name} cannot have --compression {compression}"
        raise DataprepError(cause, f"Use one of: {', '.join(writer.codecs)}.")
    if (level := options.compression_level) is not None:
        if compression not in _HIGHEST_LEVELS:
            cause = f"--compression {compression} has no levels"
            raise DataprepError(cause, "Choose zstd or gzip, or leave --compression-level out.")
        if not 1 <= level <= _HIGHEST_LEVELS[compression]:
            cause = f"{compression} has no level {level}"
            raise DataprepError(cause, f"Give one from 1 to {_HIGHEST_LEVELS[compression]}.")
    partition_size = min(stages.reading.partition_size, max(_SMALLEST_PARTITION, shard_size))
    plan = Plan(
        reading=replace(stages.reading, partition_size=partition_size),
        stages=stages,
        writer=writer,
        compression=compression,
        writer_options={"level": level} | ({"plugin": plugin} if plugin else {}),
        shard_size=shard_size,
        shards=options.shards,
        rows_per_shard=options.rows_per_shard,
        skip_bad_records=options.on_error == "skip",
        incremental=options.incremental,
    )
    return plan, name, plugin.recorded() if plugin else None
