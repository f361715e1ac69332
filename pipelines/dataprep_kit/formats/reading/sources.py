"""From the INPUT arguments to a list of files, each once, in the order they are read."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cache
from itertools import takewhile
from typing import IO, TYPE_CHECKING, NamedTuple

from dataprep_kit.core.errors import DataprepError, SourceLocation, bad_data
from dataprep_kit.core.manifest import Manifest
from dataprep_kit.core.read_settings import ReadSettings
from dataprep_kit.core.units import listed
from dataprep_kit.core.urls import without_secrets
from dataprep_kit.formats import documents, format_by_name
from dataprep_kit.formats.documents.finder import DocumentFinder
from dataprep_kit.formats.reading.finder import STDIN, Finder, companion_of, finder_for
from dataprep_kit.formats.reading.hive import FolderColumns
from dataprep_kit.storage import FileInfo, file_stats_of, is_url, store_for

if TYPE_CHECKING:
    from dataprep_kit.formats.media.listing import Listing

__all__ = ["STDIN", "Inputs", "Source", "find_inputs", "open_pipe"]


class Source(NamedTuple):
    """One input file."""

    path: str
    label: str  # what messages call it
    name: str  # what the manifest calls it: relative to the folder that holds all input
    size: int
    file_stat: str
    once: bool = False  # a pipe, or the copy that was made of one
    folder_columns: FolderColumns = ()
    relative_path: str = ""  # what `--file-column` calls it: relative to the folder that was given
    listing: Listing | None = None  # for an image or a recording: its caption and other columns
    is_live: bool = False  # a pipe that is read as it fills, with no copy of it made first

    def path_seen(self, settings: ReadSettings) -> str | None:
        """Its relative path, if its rows may depend on that as well as on its content."""
        is_seen = settings.sees_paths or documents.may_give_documents(self.name, settings)
        return self.relative_path if is_seen else None


@dataclass
class Inputs:
    """The files to read, and what was noticed while finding them."""

    sources: list[Source] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)  # files in folders that are not data
    notes: list[str] = field(default_factory=list)  # warnings
    in_output: list[str] = field(default_factory=list)  # files named there, relative to it
    outputs: dict[str, Manifest] = field(default_factory=dict)  # dataprep's own, by folder


def find_inputs(
    arguments: Sequence[str], output: str | None, settings: ReadSettings | None = None
) -> Inputs:
    """The files that the arguments stand for. `settings` matter if they name a format."""
    if not arguments:
        raise DataprepError("no input is given", "Name a file or a folder.")
    found = _found_by(finder := finder_for(output, settings), arguments)
    reads_media = bool(settings and settings.reads_media)
    if not found and not reads_media and any(map(documents.is_document, finder.ignored)):
        found = _found_by(finder := DocumentFinder(output, read_any=False), arguments)
    notes = finder.warnings(list(found.values()))
    inputs = Inputs([], finder.ignored, notes, finder.in_output, finder.outputs)
    if not found and inputs.outputs:
        fix = "If it is a split, give it a larger share of the rows, or more input."
        place = SourceLocation(without_secrets(next(iter(inputs.outputs))))
        raise bad_data("is a dataprep output with no rows", fix, place)
    if not found:
        cause = f"no data files in {listed(map(without_secrets, arguments))}"
        ignored = f"Passed over: {listed(inputs.ignored, 5)}. " * bool(inputs.ignored)
        if settings and settings.reads_media:
            cause = cause.replace("data files", str(settings.input_format), 1)
            raise bad_data(cause, f"{ignored}Name the files, or a table of their paths.")
        raise bad_data(cause, f"{ignored}Name the files, or give --input-format.")
    names = list(_relative_names(list(found.values())))
    companions = {
        info.path: companion_of(info.path, entry.companion)
        for info, name in zip(found.values(), names)
        if (entry := format_by_name(name)) and entry.companion
    }
    companion_file_stats = dict(zip(companions, map(str, file_stats_of(companions.values()))))
    relative_paths = _relative_names(list(found.values()), finder.bases)
    for info, name, relative_path in zip(found.values(), names, relative_paths):
        label = "<stdin>" if info.path == STDIN else without_secrets(info.path)
        file_stat = info.file_stat + companion_file_stats.get(info.path, "")
        if listing := finder.listings.get(info.path):
            file_stat += listing.file_stat
        folder_columns = finder.folder_columns.get(info.path, ())
        once = info.kind == "pipe"
        source = Source(
            info.path,
            label,
            name,
            info.size,
            file_stat,
            once,
            folder_columns,
            relative_path,
            listing,
        )
        inputs.sources.append(source)
    return inputs


def _found_by(finder: Finder, arguments: Sequence[str]) -> dict[str, FileInfo]:
    found: dict[str, FileInfo] = {}
    for argument in arguments:
        for identity, info in finder.expand(argument):
            found.setdefault(identity, info)
    return found


def _relative_names(files: list[FileInfo], bases: Sequence[str] = ()) -> Iterator[str]:
    """Each file's path below the deepest folder that holds all of them, and the folders `bases`.

    It is the same for the same files in another folder, or on another store.
    """
    here = os.getcwd()

    @cache
    def full(path: str) -> str:
        if is_url(path):
            return "/" + without_secrets(path).partition("://")[2].rstrip("/")
        return os.path.normpath(os.path.join(here, path)).rstrip("/")

    def full_file(path: str, remote: bool) -> str:
        start = path.rfind("/") + 1  # a folder of photos has many files, so it is resolved once
        return full(path) if remote else f"{full(path[:start])}/{path[start:]}"

    names: dict[str, str] = {}
    for remote in (False, True):
        paths = {
            file.path: full_file(file.path, remote)
            for file in files
            if is_url(file.path) == remote and (remote or file.kind == "file")
        }
        folders = {path.rpartition("/")[0] for path in paths.values()}
        folders |= {full(base) for base in bases if is_url(base) == remote}
        levels = zip(*(folder.split("/") for folder in folders))
        depth = sum(1 for _ in takewhile(lambda level: len(set(level)) == 1, levels))
        names |= {key: path.split("/", depth)[-1] for key, path in paths.items()}
    for file in files:
        yield os.fsencode(names.get(file.path, STDIN)).decode(errors="backslashreplace")


def open_pipe(source: Source) -> AbstractContextManager[IO[bytes]]:
    """Open a source that can be read only `once`."""
    stdin = source.path == STDIN
    return nullcontext(sys.stdin.buffer) if stdin else store_for(source.path).open(source.path)
