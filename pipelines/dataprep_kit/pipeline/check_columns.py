"""Refusing a column that the flags name and the input lacks, with the nearest name."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from dataprep_kit.core.errors import DataprepError, SourceLocation, bad_data, no_column
from dataprep_kit.core.read_settings import ReadSettings
from dataprep_kit.core.units import listed
from dataprep_kit.executors.base import Executor
from dataprep_kit.formats.reading.batches import PartitionReader, Tally, merged_warnings
from dataprep_kit.formats.reading.columns import has_field
from dataprep_kit.formats.reading.input_warnings import from_readers
from dataprep_kit.formats.reading.sources import Source
from dataprep_kit.formats.reading.tasks import Partition, first_rows
from dataprep_kit.pipeline.read_loop import ReadLoop
from dataprep_kit.pipeline.read_task import Processed

# Columns that suggest another way out than naming the text.
_INSTEAD = {
    "messages": ", or pass --chat to tokenize chats",
    "conversations": ", or pass --chat to tokenize chats",
    "chosen": ", or pass --preference to tokenize pairs",
    "__key__": ", or unpack the archive if it is not a WebDataset",
}
_MOST_NAMES = 1000


class ColumnsSeen:
    """Which of `settings.columns` the input has shown so far. Tallies must come in input order."""

    def __init__(self, settings: ReadSettings) -> None:
        self._settings = settings
        self.missing = _required(settings)
        self._names: dict[str, None] = {}
        self._has_records = False
        self._warnings: list[str] = []  # of the first file that has any
        self._source: Source | None = None
        self._file = Tally("")

    def add(self, source: Source, tally: Tally) -> None:
        if source != self._source:
            self._end_file()
            self._source = source
        file = self._file
        file.records += tally.records
        file.warnings = merged_warnings(file.warnings, tally.warnings)
        file.found = tuple({*file.found, *tally.found})
        file.columns = tuple(dict.fromkeys(file.columns + tally.columns))[:_MOST_NAMES]
        self.missing = [name for name in self.missing if name not in tally.found]

    def _end_file(self) -> None:
        """Every file must have the text, or one of the columns that it is made from."""
        file, settings, self._file = self._file, self._settings, Tally("")
        if self._source is None or not file.records:
            return
        self._has_records = True
        self._warnings = self._warnings or [*from_readers([(self._source.label, file.warnings)])]
        text, place = settings.text_column, SourceLocation(self._source.label)
        if text is not None and text not in file.found:
            other = next(filter(None, map(_INSTEAD.get, file.columns)), "")
            fix = f"Name one with --text-column{other}."
            raise no_column(text, file.columns, fix, place.file).with_notes(file.warnings)
        optional = settings.optional_columns
        if optional and set(file.found).isdisjoint(settings.stored_columns):
            cause = f"no row has any of {listed(optional)}; the columns are {listed(file.columns)}"
            raise bad_data(cause, "Check the flags that name columns.", place).with_notes(
                file.warnings
            )
        if len(self._names) < _MOST_NAMES:
            self._names |= dict.fromkeys(file.columns)

    def missing_so_far(self) -> str | None:
        """A warning about a column that no row has had yet, if there have been rows."""
        if not self.missing or not (self._has_records or self._file.records):
            return None
        names = self._names | dict.fromkeys(self._file.columns)
        fix = "The run will fail at the end unless a later row has it."
        return f"so far, {no_column(self.missing[0], names, fix)}"

    def finish(self, limited: bool = False) -> None:
        """Refuse a column that no row had. `limited` says that --limit ended the reading."""
        self._end_file()
        if self._has_records and self.missing:
            fix = "Check the spelling." + " Only the rows up to --limit were read." * limited
            raise no_column(self.missing[0], self._names, fix).with_notes(self._warnings)


def check_columns(
    sources: Sequence[Source],
    settings: ReadSettings,
    executor: Executor,
    skip_bad_records: bool = False,
) -> None:
    """Refuse a column that no row has, before any stage runs.

    Usually the first records have them all, and nothing more is read. If not, the input is read
    until they turn up. Bad data ends the check quietly, since the run itself reports it.
    """
    if not _required(settings) or not sources:
        return
    settings = replace(settings, line_column=None, columns=settings.stored_columns)
    executor.submit(None, partial(_starts_with_all, sources[0], settings), needs_model=False)
    if executor.collect()[1]:
        return
    seen = ColumnsSeen(settings)
    loop = ReadLoop(sources=sources, settings=settings, executor=executor)
    with closing(loop.read(partial(_look, settings))) as reads:
        while True:
            try:
                read = next(reads, None)
            except DataprepError:
                return
            if read is None:
                break
            if read.value and not skip_bad_records:
                return
            for source, tally in zip(read.sources, read.tallies):
                seen.add(source, tally)
                if not seen.missing:
                    return
    seen.finish()


def _required(settings: ReadSettings) -> list[str]:
    return [name for name in settings.stored_columns if name not in settings.optional_columns]


def _starts_with_all(source: Source, settings: ReadSettings) -> bool:
    with suppress(DataprepError):
        rows = first_rows(source, settings)
        return all(has_field(rows, name) for name in _required(settings))
    return False


def _look(settings: ReadSettings, partition: Partition, limit: int | None) -> Processed[bool]:
    """The value says whether there were bad records."""
    reader = PartitionReader(partition, settings)
    bad = sum(len(batch.rejected) for batch in reader) > 0
    has_all = set(_required(settings)) <= set(reader.tallies[0].found)
    return Processed(bad, reader.tallies, ends_task=has_all)
