"""Cutting the inputs into tasks, and tasks into partitions.

A task is planned from the inputs alone: a span of a large file, a whole stream, or a group of
small files. A partition is what one checkpoint covers: a part of a task, or a whole group.
"""

from __future__ import annotations

import io
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, groupby
from operator import attrgetter
from typing import IO, TYPE_CHECKING, Any, cast

from dataprep_kit.core.digests import digest_of, digest_of_value
from dataprep_kit.core.errors import DataprepError, TransientError, changed_meanwhile
from dataprep_kit.core.read_settings import ReadSettings
from dataprep_kit.formats import extension_of, format_by_name, named_compressed
from dataprep_kit.formats.base import InputFile, Parsed, RawPartition, Reader, Span
from dataprep_kit.formats.reading.hive import with_folder_columns
from dataprep_kit.formats.reading.locations import with_locations
from dataprep_kit.formats.reading.opening import naming, opened
from dataprep_kit.formats.reading.sources import Source, open_pipe
from dataprep_kit.storage import file_stats_of, is_url, store_for
from dataprep_kit.storage.blocks import will_read
from dataprep_kit.storage.streams import CHUNK, stream_of

if TYPE_CHECKING:
    from dataprep_kit.core.lazy import pa

_FIRST_BYTES = 16_000
_FILE_COST = 4096  # opening a file takes about as long as processing this many bytes
_USUAL_EXPANSION = 4
MOST_PARTITIONS = 1 << 17  # about a terabyte of the usual size
_MOST_GROWTH = 16


@dataclass(frozen=True)
class Task:
    """A part of the input that one worker can read on its own."""

    sources: tuple[Source, ...]
    size: int  # stored bytes, for progress
    span: Span | None = None
    grouped: bool = False
    lines_before: int | None = 0  # in its file; None until they have been counted
    fault: Exception | None = None  # why it could not be planned; reading it raises this

    @property
    def identity(self) -> str:
        """Equal between runs only if the task's files have not been touched."""
        files = [(s.name, s.relative_path, s.file_stat, s.folder_columns) for s in self.sources]
        return digest_of_value(files, self.span, self.grouped)

    def is_long(self, settings: ReadSettings) -> bool:
        """Whether it has several partitions, which one reader could deal out to many workers."""
        return not self.grouped and (
            self.span is None or self.span.size > 2 * settings.partition_size
        )


@dataclass(frozen=True)
class Partition(ABC):
    """Whole records that are not yet parsed, and can be sent to another process."""

    sources: tuple[Source, ...]
    size: int
    position: tuple[int, int]  # its span's start, and its number within the task
    lines_before: int | None  # in its file; sure to be known only with `--line-column`

    @property
    @abstractmethod
    def digests(self) -> list[str]:
        """For each source, a digest of the content that this partition takes from it."""

    @property
    def has_fixed_columns(self) -> bool:
        """Whether any of its rows shows all the columns of its file."""
        return False

    def location(self, settings: ReadSettings) -> list[object]:
        """What its rows depend on besides that content, for the key of its checkpoint."""
        return [
            [source.folder_columns for source in self.sources],
            [source.path_seen(settings) for source in self.sources],
            settings.line_column and self.lines_before,
        ]

    @abstractmethod
    def parse(self, settings: ReadSettings) -> Iterator[tuple[int, str, Parsed]]:
        """Each `Parsed`, after its source's number and what that format calls a position."""

    def parse_for_arrow(self, settings: ReadSettings) -> Iterator[tuple[int, str, Parsed]]:
        """See `Reader.parse_for_arrow`."""
        return self.parse(settings)

    def by_file(self) -> list[Partition]:
        """One partition for each of its files."""
        return [self]


@dataclass(frozen=True)
class FilePart(Partition):
    """A part of one file."""

    reader: Reader
    unjoined: RawPartition

    @cached_property
    def raw(self) -> RawPartition:
        return self.unjoined.joined()

    @property
    def digests(self) -> list[str]:
        return [digest_of_value(type(self.reader).__name__, self.raw.digest)]

    @property
    def has_fixed_columns(self) -> bool:
        return self.reader.has_fixed_columns

    def parse(self, settings: ReadSettings) -> Iterator[tuple[int, str, Parsed]]:
        for parsed in _parse(self.sources[0], self.reader, [self.raw], self.lines_before):
            yield 0, self.reader.unit, parsed

    def parse_for_arrow(self, settings: ReadSettings) -> Iterator[tuple[int, str, Parsed]]:
        for parsed in _parse(self.sources[0], self.reader, [self.raw], self.lines_before, True):
            yield 0, self.reader.unit, parsed


@dataclass(frozen=True)
class _SmallFiles(Partition):
    contents: tuple[bytes, ...]

    @property
    def digests(self) -> list[str]:
        return [
            digest_of(os.fsencode(extension_of(source.name)), b"\0", content)
            for source, content in zip(self.sources, self.contents)
        ]

    def parse(self, settings: ReadSettings) -> Iterator[tuple[int, str, Parsed]]:
        for number, (source, content) in enumerate(zip(self.sources, self.contents)):
            with opened(source, io.BytesIO(content), settings) as (_, _, reader, file):
                for parsed in _parse(source, reader, reader.cut(file, None), 0):
                    yield number, reader.unit, parsed

    def by_file(self) -> list[Partition]:
        return [
            replace(self, sources=(source,), size=source.size, contents=(content,))
            for source, content in zip(self.sources, self.contents)
        ]


@dataclass(frozen=True)
class _MediaFiles(Partition):
    """Images or recordings. Each is cut at once, so that its digest covers its caption."""

    parts: tuple[tuple[Reader, RawPartition], ...]

    @property
    def digests(self) -> list[str]:
        return [raw.digest for _, raw in self.parts]

    def parse(self, settings: ReadSettings) -> Iterator[tuple[int, str, Parsed]]:
        for number, (source, (reader, raw)) in enumerate(zip(self.sources, self.parts)):
            for parsed in _parse(source, reader, [raw], 0):
                yield number, reader.unit, parsed

    def by_file(self) -> list[Partition]:
        return [
            replace(self, sources=(source,), size=source.size, parts=(part,))
            for source, part in zip(self.sources, self.parts)
        ]


def _parse(
    source: Source,
    reader: Reader,
    raws: Iterable[RawPartition],
    lines_before: int | None,
    for_arrow: bool = False,
) -> Iterator[Parsed]:
    parse = reader.parse_for_arrow if for_arrow else reader.parse
    results = (parsed for raw in raws for parsed in parse(raw))
    lines = 0
    while True:
        with naming(source, reader.unit, lines):
            parsed = next(results, None)
        if parsed is None:
            return
        before = None if lines_before is None else lines_before + lines
        lines += parsed.extent
        parsed = with_folder_columns(parsed, source.folder_columns)
        yield with_locations(parsed, source, before, reader.settings)


def decoded_size(source: Source) -> int:
    """A guess, from its name and its stored size."""
    return source.size * (_USUAL_EXPANSION if named_compressed(source.name) else 1)


def growth(sources: Sequence[Source], partition_size: int, largest: int) -> int:
    """How many times larger partitions must be, for the driver to keep up with a very large job."""
    total, times = sum(map(decoded_size, sources)), 1
    most = min(_MOST_GROWTH, largest // partition_size)
    while total > times * partition_size * MOST_PARTITIONS and 2 * times <= most:
        times *= 2
    return times


def plan(sources: Sequence[Source], settings: ReadSettings) -> Iterator[Task]:
    """The tasks, in input order. Large files are opened on the way; small ones are grouped."""

    def tasks_of(part: Task | Source) -> Iterable[Task]:
        if isinstance(part, Task):
            return [part]
        return list(_split(part, settings)) if is_url(part.path) else _split(part, settings)

    store = store_for(sources[0].path if sources else "")
    for is_live, run in groupby(sources, attrgetter("is_live")):
        if is_live:
            yield from (Task((source,), 0) for source in run)
        else:
            yield from chain.from_iterable(store.each(tasks_of, _groups_and_large(run, settings)))


def _groups_and_large(sources: Iterable[Source], settings: ReadSettings) -> Iterator[Task | Source]:
    group: list[Source] = []
    held = 0
    for source in sources:
        cost = _FILE_COST + decoded_size(source)
        entry = format_by_name(source.name)
        small = cost <= settings.partition_size // 2 and not (entry and entry.companion)
        small = small or bool(source.listing)
        if group and bool(source.listing) != bool(group[0].listing):
            yield _grouped(group)
            group, held = [], 0
        if small:
            group.append(source)
            held += cost
        full = held >= 2 * settings.partition_size
        if group and (not small or full or _ends_group(source, cost / settings.partition_size)):
            yield _grouped(group)
            group, held = [], 0
        if not small:
            yield source
    if group:
        yield _grouped(group)


def _ends_group(source: Source, chance: float) -> bool:
    """Decided by the file itself, so that adding or editing one leaves other groups alone."""
    return int(digest_of(os.path.basename(source.name).encode())[:8], 16) < chance * 2**32


def _grouped(group: list[Source]) -> Task:
    return Task(tuple(group), sum(source.size for source in group), grouped=True)


def _split(source: Source, settings: ReadSettings) -> Iterator[Task]:
    try:
        with _open(source, settings) as (raw, reader, file):
            spans = reader.spans(file) if file.stream is raw else None
    except TransientError:
        raise
    except (DataprepError, OSError) as error:  # it must wait its turn: it may lie past --limit
        yield Task((source,), source.size, fault=error)
        return
    if spans is None:
        yield Task((source,), source.size)
        return
    lines: int | None = 0
    for span in spans:
        yield Task((source,), span.end - span.start, span, lines_before=lines)
        lines = None if lines is None or span.lines is None else lines + span.lines


@contextmanager
def _open(
    source: Source, settings: ReadSettings, span: Span | None = None, workers: int = 0
) -> Iterator[tuple[IO[bytes], Reader, InputFile]]:
    """The stored bytes, their reader, and the file as that reader takes it."""
    with (
        store_for(source.path).open_version(source.path, source.file_stat) as raw,
        opened(source, raw, settings, workers) as (_, _, reader, file),
        naming(source, reader.unit),
    ):
        if span:
            will_read(raw, span.start, span.end, twice=reader.needs_seeks)
        yield raw, reader, file


def partitions(task: Task, settings: ReadSettings, workers: int = 0) -> Iterator[Partition]:
    """Read a task, and cut it into partitions. `workers` is how many they are dealt out to."""
    if task.fault:
        raise task.fault
    if task.grouped and task.sources[0].listing:
        parts = store_for(task.sources[0].path).each(partial(_media, settings), task.sources)
        yield _MediaFiles(task.sources, task.size, (0, 0), 0, tuple(parts))
        return
    if task.grouped:
        contents = store_for(task.sources[0].path).each(_content, task.sources)
        yield _SmallFiles(task.sources, task.size, (0, 0), 0, tuple(contents))
        return
    if task.sources[0].is_live:
        yield from _pipe_parts(task, settings)
        return
    source = _as_seen_here(*task.sources)
    end = (task.span.start if task.span else 0) + task.size
    pinned = store_for(source.path).pins_versions
    with _open(source, settings, task.span, workers) as (raw, reader, file):
        for part in _parts(task, reader, file, lambda: min(raw.tell(), end)):
            if reader.needs_seeks and not pinned:  # it hashed, then read again
                check_unchanged([source])
            yield part


def _pipe_parts(task: Task, settings: ReadSettings) -> Iterator[Partition]:
    """No other thread reads ahead, since it might wait on the pipe for ever."""
    (source,) = task.sources
    with open_pipe(source) as pipe:
        raw = stream_of(iter(partial(cast(io.BufferedReader, pipe).read1, CHUNK), b""))
        with opened(source, raw, settings) as (_, _, reader, file), naming(source, reader.unit):
            yield from _parts(task, reader, file, raw.tell)


def _parts(
    task: Task, reader: Reader, file: InputFile, position: Callable[[], int]
) -> Iterator[Partition]:
    """`position` says how far the stored bytes have been read."""
    start = counted = task.span.start if task.span else 0
    lines = task.lines_before if reader.settings.line_column else None
    for number, part in enumerate(reader.cut(file, task.span)):
        reached = max(counted, position())
        yield FilePart(task.sources, reached - counted, (start, number), lines, reader, part)
        counted = reached
        if lines is not None:
            lines += reader.count_lines(part.joined())


def count_lines(task: Task, settings: ReadSettings) -> int | DataprepError:
    """How many lines a span takes up, without parsing them; or why it cannot be read."""
    try:
        with _open(_as_seen_here(*task.sources), settings, task.span) as (_, reader, file):
            return sum(map(reader.count_lines, reader.cut(file, task.span)))
    except TransientError:
        raise
    except DataprepError as fault:
        return fault.with_traceback(None)


def first_rows(source: Source, settings: ReadSettings) -> list[dict[str, Any]] | pa.Table:
    """A few rows from a file's start, to see its columns by."""
    settings = replace(settings, partition_size=_FIRST_BYTES)
    with _open(_as_seen_here(source), settings) as (_, reader, file):
        parsed = reader.first_rows(file)
    return with_folder_columns(parsed, source.folder_columns).rows if parsed else []


def _media(settings: ReadSettings, source: Source) -> tuple[Reader, RawPartition]:
    with _open(source, settings) as (_, reader, file):
        return reader, next(reader.cut(file, None))


def _content(source: Source) -> bytes:
    return store_for(source.path).read_version(source.path, source.file_stat)


def _as_seen_here(source: Source) -> Source:
    """On another machine, the same file on a shared disk may have another inode."""
    info = None if is_url(source.path) else store_for(source.path).info(source.path)
    return (
        source._replace(file_stat=info.file_stat) if info and info.size == source.size else source
    )


def check_unchanged(sources: Sequence[Source]) -> None:
    for source, file_stat in zip(sources, file_stats_of(source.path for source in sources)):
        if file_stat is None or not source.file_stat.startswith(file_stat):
            raise changed_meanwhile(source.label)
