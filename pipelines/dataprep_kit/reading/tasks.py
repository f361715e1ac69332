"""Cutting the inputs into tasks, and tasks into units.

A task is planned from the inputs alone: a span of a large file, a whole stream, or a group of
small files. A unit is what one receipt covers: one piece of a task, or the whole group.
"""

from __future__ import annotations

import io
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dataprep_kit.digests import digest_of, digest_of_value
from dataprep_kit.errors import DataprepError, Place
from dataprep_kit.formats import extension_of, format_by_name, named_compressed
from dataprep_kit.formats.base import Parsed, Piece, Reader, Span
from dataprep_kit.reading.opening import naming, opened
from dataprep_kit.reading.partitions import with_partition
from dataprep_kit.reading.settings import ReadSettings
from dataprep_kit.reading.sources import Source
from dataprep_kit.storage import store_for

_FILE_COST = 4096  # opening a file takes about as long as processing this many bytes
_USUAL_EXPANSION = 4


@dataclass(frozen=True)
class Task:
    sources: tuple[Source, ...]
    size: int  # stored bytes, for progress
    span: Span | None = None
    grouped: bool = False

    @property
    def identity(self) -> str:
        """Equal between runs only if the task's files have not been touched."""
        return digest_of_value(
            [(s.name, s.stamp, s.partition) for s in self.sources], self.span, self.grouped
        )

    def is_long(self, settings: ReadSettings) -> bool:
        """Whether it has several pieces, which one reader could deal out to many workers."""
        return not self.grouped and (self.span is None or self.span.size > 2 * settings.piece_size)


@dataclass(frozen=True)
class Unit(ABC):
    sources: tuple[Source, ...]
    size: int
    position: tuple[int, int]  # its span's start, and its number within the task

    @property
    @abstractmethod
    def digests(self) -> list[str]:
        """For each source, a digest of the content that this unit takes from it."""

    @abstractmethod
    def parse(self, settings: ReadSettings) -> Iterator[tuple[int, str, Parsed]]:
        """Each `Parsed`, after its source's number and what that format calls a position."""


@dataclass(frozen=True)
class _OnePiece(Unit):
    reader: Reader
    piece: Piece

    @property
    def digests(self) -> list[str]:
        return [digest_of_value(type(self.reader).__name__, self.piece.digest)]

    def parse(self, settings: ReadSettings) -> Iterator[tuple[int, str, Parsed]]:
        for parsed in _parse(self.sources[0], self.reader, iter([self.piece])):
            yield 0, self.reader.unit, parsed


@dataclass(frozen=True)
class _SmallFiles(Unit):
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
                for parsed in _parse(source, reader, reader.cut(file, None)):
                    yield number, reader.unit, parsed


def _parse(source: Source, reader: Reader, pieces: Iterator[Piece]) -> Iterator[Parsed]:
    results = (parsed for piece in pieces for parsed in reader.parse(piece))
    lines = 0
    while True:
        with naming(source, reader.unit, lines):
            parsed = next(results, None)
        if parsed is None:
            return
        lines += parsed.extent
        yield with_partition(parsed, source.partition)


def plan(sources: Sequence[Source], settings: ReadSettings) -> Iterator[Task]:
    """Large files are opened as the plan reaches them; small ones are left to the workers."""
    group: list[Source] = []
    held = 0
    for source in sources:
        cost = _FILE_COST + source.size * (_USUAL_EXPANSION if named_compressed(source.name) else 1)
        entry = format_by_name(source.name)
        small = cost <= settings.piece_size // 2 and not (entry and entry.companion)
        if small:
            group.append(source)
            held += cost
        full = held >= 2 * settings.piece_size
        if group and (not small or full or _ends_group(source, cost / settings.piece_size)):
            yield _grouped(group)
            group, held = [], 0
        if not small:
            yield from _split(source, settings)
    if group:
        yield _grouped(group)


def _ends_group(source: Source, chance: float) -> bool:
    """Decided by the file itself, so that adding or editing one leaves other groups alone."""
    return int(digest_of(os.path.basename(source.name).encode())[:8], 16) < chance * 2**32


def _grouped(group: list[Source]) -> Task:
    return Task(tuple(group), sum(source.size for source in group), grouped=True)


def _split(source: Source, settings: ReadSettings) -> Iterator[Task]:
    with (
        store_for(source.path).open(source.path) as raw,
        opened(source, raw, settings) as (_, _, reader, file),
        naming(source),
    ):
        spans = reader.spans(file) if file.stream is raw else None
    if spans is None:
        yield Task((source,), source.size)
    else:
        yield from (Task((source,), span.end - span.start, span) for span in spans)


def units(task: Task, settings: ReadSettings) -> Iterator[Unit]:
    if task.grouped:
        contents = []
        for source in task.sources:
            with store_for(source.path).open(source.path) as raw:
                contents.append(raw.read())
        yield _SmallFiles(task.sources, task.size, (0, 0), tuple(contents))
        return
    (source,) = task.sources
    start = counted = task.span.start if task.span else 0
    with (
        store_for(source.path).open(source.path) as raw,
        opened(source, raw, settings) as (_, _, reader, file),
        naming(source, reader.unit),
    ):
        for number, piece in enumerate(reader.cut(file, task.span)):
            if reader.needs_seeks:  # it hashed and decoded in two reads
                check_unchanged(task.sources)
            reached = max(counted, min(raw.tell(), start + task.size))
            yield _OnePiece(task.sources, reached - counted, (start, number), reader, piece)
            counted = reached


def check_unchanged(sources: Sequence[Source]) -> None:
    for source in sources:
        stamp = store_for(source.path).stamp(source.path)
        if stamp is None or not source.stamp.startswith(stamp):
            fix = "Run the command again once it is finished; the work so far is kept."
            raise DataprepError("changed while it was being read", fix, Place(source.label))
