"""`dataprep trace`."""

from dataclasses import dataclass, field
from typing import Annotated

from dataprep_kit.core.declarations import Doc, PathLike, command, paths
from dataprep_kit.core.errors import DataprepError
from dataprep_kit.validation.tracing.results import Trace

__all__ = ["Trace", "TraceOptions", "trace"]

EXAMPLES = (
    "dataprep trace train --row 17",
    "dataprep trace train --source corpus.jsonl:90211 --json",
)


@dataclass(frozen=True, kw_only=True)
class TraceOptions:
    folder: Annotated[PathLike, Doc("An output, or one of its splits.", "", "DIR")] = field(
        kw_only=False
    )
    row: Annotated[
        int | None,
        Doc(
            "List the documents in this row, counted from 0 through all shards. inspect and "
            "verify count from 1, and verify within a shard: subtract 1, and add the rows of "
            "the shards before it.",
            minimum=0,
        ),
    ] = None
    source: Annotated[
        str | None, Doc("Find the rows that hold the document at this line.", metavar="FILE:LINE")
    ] = None
    chain: Annotated[bool, Doc("Go on through inputs that are outputs, to the raw files.")] = True
    any_host: Annotated[bool, Doc("Follow the chain to other hosts and buckets too.")] = False


@command(TraceOptions)
def trace(options: TraceOptions) -> Trace:
    """Find the source lines of a row, or the rows of a source line.

    Args:
        folder: An output, or one of its splits.
        row: List the documents in this row. Rows count from 0, as in `open_dataset`.
        source: Find the rows that hold the document at "FILE:LINE". Lines count from 1.
        chain: Go on through inputs that are outputs themselves, to the raw files.
        any_host: Follow the chain to hosts and buckets other than the output's own.

    Returns:
        A `Trace`, with `sources` for a row, and with `rows` or `dropped` for a source.

    Example:
        first = trace("train", row=17).sources[0]
        assert 17 in trace("train", source=f"{first.file}:{first.line}").rows
    """
    if (options.row is None) == (options.source is None):
        raise DataprepError("trace needs either --row or --source", "Give one of them.")
    file, _, line = str(options.source).rpartition(":")
    if options.row is None and not (file and line.isdecimal() and len(line) < 19 and int(line)):
        fix = "Write it like corpus.jsonl:12. Lines count from 1."
        raise DataprepError(f"--source {options.source} is not a file and a line", fix)

    from dataprep_kit.commands.remake import how_to_remake
    from dataprep_kit.validation.tracing.run import Tracer

    (folder,) = paths(options.folder)
    tracer = Tracer(folder, options.chain, options.any_host, how_to_remake)
    return tracer.forward(file, int(line)) if options.row is None else tracer.backward(options.row)
