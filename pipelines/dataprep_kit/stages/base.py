"""`Stage` and `Filter`: the stages that work on one batch of rows at a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import Field, dataclass, fields, is_dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

from dataprep_kit.core.errors import bad_data
from dataprep_kit.core.lazy import pa
from dataprep_kit.core.tables.rows import Rows
from dataprep_kit.core.tables.schema import describe, is_text
from dataprep_kit.models.chat.options import read_as_json
from dataprep_kit.stages.registry import snake_case
from dataprep_kit.stages.row_numbers import applied, visible
from dataprep_kit.stages.rules import judged

if TYPE_CHECKING:
    from dataprep_kit.core.read_settings import ReadSettings
    from dataprep_kit.formats.reading.sources import Source
    from dataprep_kit.stages.setup import Run, Setup


@dataclass(frozen=True)
class Requirements:
    """What a stage asks of the whole run. It is known without loading anything."""

    libraries: tuple[str, ...] = ()  # that every Ray node must have in the driver's version
    largest_partition: int | None = None  # in bytes, for a stage that is slow for each byte
    # The stage fills something outside the output, so no checkpoint can stand in for it.
    always_runs: bool = False
    # Given one worker's memory, returns a call for `Executor.preload`.
    warm_up: Callable[[int], Callable[[], None] | None] = lambda memory: None


class Stage:
    """A step that takes a batch of rows and returns a batch.

    Subclass it as a frozen dataclass, whose fields are the parameters, and write `apply`.
    A field annotated `Path` is fingerprinted by its content, and is copied to Ray nodes.

    Attributes:
        reads: The columns that it needs. A missing one is refused before any work.
        writes: The columns that it adds or replaces, or None if that is not known beforehand.
        memory: The bytes that one worker needs for it, if that is more than 400 MB.

    Example:
        @dataclass(frozen=True)
        class Lower(Stage):
            def apply(self, table):
                index = table.column_names.index("text")
                return table.set_column(index, "text", pc.utf8_lower(table["text"]))
    """

    memory: ClassVar[int] = 0

    @property
    def reads(self) -> Sequence[str]:
        return ()

    @property
    def writes(self) -> Sequence[str] | None:
        return None

    def apply(self, table: pa.Table) -> pa.Table:
        """Return the new rows. Each row's result must depend on that row alone.

        The table has an extra column, `__row__`, which ties each row to its source line. A stage
        that changes the number or the order of rows must return that column too.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define apply")

    # The pipeline calls what follows. Only built-in stages override it.

    makes_tokens: ClassVar[bool] = False
    needs_tokens: ClassVar[bool] = False
    is_global: ClassVar[bool] = False
    is_users: ClassVar[bool] = False
    drops_most_on_purpose: ClassVar[bool] = False  # so that is not worth a warning
    only_once: ClassVar[bool] = False  # the manifest has room to describe only one
    own_format: ClassVar[str | None] = None  # a kind of Parquet that its output must have
    # Any column may be another afterwards, so those that later stages read are looked up again.
    replaces_columns: ClassVar[bool] = False
    # False if it only moves or renames what it reads. Earlier stages may then be previewed.
    looks_at_values: ClassVar[bool] = True
    # Its `Path` parameters that name rows. See `Setup.find_inputs`.
    input_parameters: ClassVar[tuple[str, ...]] = ()
    # It decodes every image or recording that it gets, so the reader need not, to find bad ones.
    decodes_media: ClassVar[bool] = False

    @property
    def needs_media(self) -> str | None:
        """The --input-format that it implies: "images" or "audio"."""
        return None

    @property
    def follows(self) -> str | None:
        """The name of a stage that must come earlier, since this one uses what it leaves."""
        return None

    @property
    def uses_up(self) -> Sequence[str]:
        """The pipeline's own columns that are gone after it."""
        return ()

    @property
    def required_outputs(self) -> Sequence[str]:
        """Its columns that are written even if --columns does not name them."""
        return ()

    @property
    def first_rows(self) -> int | None:
        """If it only keeps the first rows, how many."""
        return None

    @property
    def described(self) -> str:
        """What messages call it."""
        return self.stage_name

    @property
    def stage_name(self) -> str:
        return snake_case(type(self).__name__)

    def stage_parameters(self) -> dict[str, Any]:
        """Its fields. One with `compare=False` does not shape the output, and is left out."""
        own = fields_of(self)
        return {field.name: getattr(self, field.name) for field in own if field.compare}

    def input_needs(self, later: ReadSettings) -> ReadSettings:
        """The columns that must reach this stage, given those that must leave it."""
        written, read = self.writes or (), self.reads
        passed_on = [name for name in later.columns if name not in written]
        return replace(
            later,
            columns=tuple(dict.fromkeys([*passed_on, *read])),
            optional_columns=tuple(n for n in later.optional_columns if n not in (*read, *written)),
            text_column=None if later.text_column in written else later.text_column,
            # A column that a later stage would read as part of a chat may need its own type here.
            as_text={name: later.as_text[name] for name in read_as_json(later.as_text, read)},
        )

    def parsing_needs(self, settings: ReadSettings) -> ReadSettings:
        """Only the first stage is asked: it may have the reader parse values in another way."""
        return settings

    def requirements(self, sources: Sequence[Source]) -> Requirements:
        return Requirements()

    def stage_setup(self, run: Run) -> Setup:
        from dataprep_kit.stages.setup import Setup

        return Setup(self)

    def run_rows(self, rows: Rows) -> Rows:
        """What a worker calls. Unlike a table, `Rows` knows where each row came from."""
        return applied(self.apply, rows)


class Filter(Stage):
    """A stage that keeps some rows and drops the others, which are counted by reason.

    Subclass it as a frozen dataclass and write `keep`. A field named `column` is taken to be
    the column that it reads. If a field named `annotate` is true, no row is dropped: the filter
    adds its verdict and its measures as columns instead.

    Example:
        @dataclass(frozen=True)
        class MinWords(Filter):
            count: int = 50
            column: str = "text"

            def keep(self, table):
                words = pc.count_substring_regex(table[self.column], r"\\S+")
                return pc.greater_equal(words, self.count)
    """

    @property
    def reads(self) -> Sequence[str]:
        column = getattr(self, "column", None)
        return (column,) if isinstance(column, str) else ()

    @property
    def annotates(self) -> bool:
        return bool(getattr(self, "annotate", False))

    @property
    def writes(self) -> Sequence[str] | None:
        return None if self.annotates else ()

    def keep(self, table: pa.Table) -> pa.BooleanArray | Mapping[str, Any]:
        """Return a boolean for each row: true keeps it, and false or null drops it.

        To say why rows go, return a dict from each reason to such booleans, or to a `Measure`.
        A dropped row is counted under the first reason for which it fails.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define keep")

    def run_rows(self, rows: Rows) -> Rows:
        return judged(rows, self.keep(visible(rows.table)), self.annotates)


class ReadsText(Stage):
    """A built-in stage whose `column` must hold text. Other values there are bad records."""

    column: str

    @property
    def reads(self) -> Sequence[str]:
        return (self.column,)

    def input_needs(self, later: ReadSettings) -> ReadSettings:
        needs = super().input_needs(later)
        return replace(needs, text_column=needs.text_column or self.column)

    def texts(self, table: pa.Table) -> pa.ChunkedArray:
        column = table[self.column]
        if not is_text(column.type) and column.type != pa.null():
            cause = f"{self.stage_name} needs text, and {self.column!r} is {describe(column.type)}"
            raise bad_data(cause, f"Pass --cast {self.column}=string.")
        return column.cast(pa.string()) if column.type == pa.null() else column


def fields_of(stage: object) -> tuple[Field[Any], ...]:
    return fields(stage) if is_dataclass(stage) else ()


def column_names(value: str | Sequence[str] | None) -> Sequence[str]:
    """A parameter that takes several columns also takes one alone."""
    return (value,) if isinstance(value, str) else value or ()
