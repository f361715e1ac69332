"""`dataprep verify`."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated

from dataprep_kit.commands.declaring import Doc, PathLike, command, paths
from dataprep_kit.commands.options import ReadOptions, WorkerOptions
from dataprep_kit.digests import digest_of
from dataprep_kit.errors import DATA_FAULT, DataprepError, Place
from dataprep_kit.jobs.progress import Progress
from dataprep_kit.jobs.request import Resources
from dataprep_kit.output.manifest import MANIFEST, WORKSPACE, Counts, File, Manifest, read_manifest
from dataprep_kit.storage import is_url, store_for

_checks = partial(Doc, group="Checks")
_reports = partial(Doc, group="Reports")


@dataclass(frozen=True, kw_only=True)
class VerifyOptions(ReadOptions, WorkerOptions):
    paths: Annotated[
        PathLike | Sequence[PathLike],
        Doc("Outputs, token files from other tools, or raw data.", "", "PATH..."),
    ] = field(kw_only=False)
    deep: Annotated[bool, _checks("Derive an output again from its inputs, and compare.")] = False
    sample: Annotated[
        float | str | None,
        _checks("How much --deep compares: 0.01, 1% or all. Default: a sample.", metavar="SHARE"),
    ] = None
    seed: Annotated[int, _checks("Seed for the sample.", minimum=0)] = 0
    source: Annotated[
        PathLike | Sequence[PathLike] | None,
        _checks("An output's inputs, if they have moved.", metavar="INPUT"),
    ] = None
    tokenizer: Annotated[
        PathLike | None, _checks("The tokenizer that the ids must be from.", metavar="NAME|PATH")
    ] = None
    model: Annotated[
        PathLike | None, _checks("The model that the vectors must be from.", metavar="NAME|PATH")
    ] = None
    revision: Annotated[
        str | None, _checks("Their branch, tag or commit on the Hub.", metavar="REF")
    ] = None
    device: Annotated[
        str | None, _checks("Where --deep runs a model: cpu, cuda, ...", metavar="DEVICE")
    ] = None
    rules: Annotated[PathLike | None, _checks("Rules that the rows must keep.", metavar="FILE")] = (
        None
    )
    draft_rules: Annotated[
        PathLike | None, _checks("Write rules that this data keeps.", metavar="FILE")
    ] = None
    junit: Annotated[PathLike | None, _reports("Write JUnit XML.", metavar="FILE")] = None
    html: Annotated[
        PathLike | None,
        _reports("Write one page with findings, lengths, shards and samples.", metavar="FILE"),
    ] = None
    progress: bool | Progress = False


@dataclass(frozen=True)
class Problem:
    file: str
    cause: str


@dataclass
class Verification:
    ok: bool = True
    files: int = 0
    bytes: int = 0
    rows: int = 0
    entries: int = 0  # of caches
    problems: list[Problem] = field(default_factory=list)


@command(VerifyOptions)
def verify(options: VerifyOptions) -> Verification:
    """Check an output's files, sizes and checksums against its manifest, and a cache's entries."""
    result = Verification()
    folders = paths(options.paths)
    if not folders:
        raise DataprepError("there is nothing to verify", "Name an output folder.")
    with ThreadPoolExecutor(max(1, Resources.choose(options.workers, None).workers)) as pool:
        for folder in folders:
            if os.path.basename(folder) == MANIFEST:
                folder = os.path.dirname(folder) or "."
            info = store_for(folder).info(folder)
            if info is None or info.kind != "folder":
                cause = "is not a folder" if info else "no such folder"
                raise DataprepError(cause, "Name a folder that dataprep wrote.", Place(folder))
            result.problems += _problems(folder, result, pool)
    result.ok = not result.problems
    return result


def _problems(folder: str, totals: Verification, pool: ThreadPoolExecutor) -> Iterator[Problem]:
    store, path = store_for(folder), os.path.join(folder, MANIFEST)
    present = {os.path.basename(info.path) for info in store.children(folder)}
    try:
        manifest = read_manifest(folder)
    except DataprepError as error:
        if error.exit_code != DATA_FAULT:
            raise
        yield Problem(path, error.cause)
        return
    if manifest is None:
        why = (
            "its run did not finish, or is still going"
            if WORKSPACE in present
            else "dataprep did not write this"
        )
        yield Problem(path, f"is missing: {why}")
        return
    files = list(manifest.files())
    faults = dict(zip((f.name for f in files), pool.map(lambda file: _fault(folder, file), files)))
    yield from (Problem(os.path.join(folder, n), cause) for n, cause in faults.items() if cause)
    if manifest.format == "cache" and manifest.shards:
        shards = [shard.files[0].name for shard in manifest.shards]
        yield from _cache_problems(folder, manifest, [n for n in shards if not faults[n]], totals)
    totals.files += len(files)
    totals.bytes += sum(file.size for file in files)
    totals.rows += sum(shard.rows for shard in manifest.shards)
    if not _adds_up(manifest):
        yield Problem(path, "its totals are not the sums of its shards")
    for split in manifest.splits:
        inner = os.path.join(folder, split.name, MANIFEST)
        stored = store.read(inner)
        if stored is not None and digest_of(stored) != split.manifest_digest:
            yield Problem(inner, "is not the manifest that this split was written with")
        yield from _problems(os.path.join(folder, split.name), totals, pool)
    # A stray file is harmless unless a reader that globs for shards would take it for one.
    suffixes = tuple({f.name[f.name.rfind(".") :] for s in manifest.shards for f in s.files})
    for name in sorted(present - {file.name for file in files}):
        if name.endswith(suffixes) and not name.startswith((".", "_")):
            yield Problem(
                os.path.join(folder, name), "looks like a shard but is not in the manifest"
            )


def _cache_problems(
    folder: str, manifest: Manifest, shards: list[str], totals: Verification
) -> Iterator[Problem]:
    from dataprep_kit.caching.checking import EntryCheck

    if is_url(folder):
        fix = "Copy it to a local folder, with its store."
        raise DataprepError("a cache's entries cannot be checked at a URL", fix, Place(folder))
    check = EntryCheck(folder, manifest)
    yield from (Problem(file, cause) for file, cause in check.problems(shards))
    totals.entries += check.entries


def _fault(folder: str, file: File) -> str | None:
    path = os.path.join(folder, file.name)
    store = store_for(path)
    info = store.info(path)
    if info is None or info.kind == "folder":
        return "is missing"
    if info.size != file.size:
        return f"has {info.size:,} bytes, not {file.size:,}"
    return "has changed: its checksum differs" if store.digest(path) != file.digest else None


def _adds_up(manifest: Manifest) -> bool:
    stated = manifest.counts
    parts = [split.counts for split in manifest.splits]
    parts.append(Counts.of(manifest.shards, with_tokens=True))
    return all(
        (getattr(stated, name) or 0) == sum(getattr(part, name) or 0 for part in parts)
        for name in ("rows", "tokens", "shards", "bytes")
    )
