"""What a format provides: a Reader that splits and parses, a Writer that encodes and joins."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO, TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

from dataprep_kit.core.digests import digest_of, digest_of_value
from dataprep_kit.core.errors import Member
from dataprep_kit.core.read_settings import ReadSettings
from dataprep_kit.core.tables.rows import Rejection, Rows
from dataprep_kit.storage import Sink

if TYPE_CHECKING:
    from dataprep_kit.core.lazy import pa
    from dataprep_kit.core.manifest import Shard, Tokens

# No `Parsed` holds more rows than this, which bounds memory when records are tiny.
BATCH_ROWS = 65_536
TOKEN_COLUMN = "input_ids"
LABEL_COLUMN = "labels"  # a token's id where it is trained on, and NOT_TRAINED elsewhere
NOT_TRAINED = -100
# In a packed row, the length of each document or part of one. Whatever follows is padding.
LENGTHS_COLUMN = "seq_lengths"
LEFT_OVER = "left over after the last sequence"  # why packing dropped some tokens


class Span(NamedTuple):
    """A part of a file that can be read on its own."""

    start: int
    end: int
    size: int  # about how many bytes it decodes to
    detail: Any = None  # the reader's own note, such as row group numbers
    lines: int | None = None  # how many positions it takes up, if that is known without reading


@dataclass(frozen=True)
class RawPartition:
    """Whole records, with all that is needed to parse them in another process."""

    data: Any
    digest: str  # covers everything that the parsed rows depend on, other than the settings
    context: Any = None

    @classmethod
    def of(cls, data: bytes, context: Any = None) -> RawPartition:
        return cls(data, digest_of(digest_of_value(context).encode(), data), context)

    def joined(self) -> RawPartition:
        return self


@dataclass(frozen=True)
class Unjoined(RawPartition):
    """A list of chunks with no digest yet. The worker that gets it joins and hashes them."""

    digest: str = ""

    def joined(self) -> RawPartition:
        self.data[:] = [b"".join(self.data)]  # so that they are not held twice
        return RawPartition.of(self.data[0], self.context)


@dataclass(frozen=True)
class Parsed:
    """Rows, as dicts of plain Python values or as a table.

    Positions count from 1 at the start of this `Parsed`, and it takes up `extent` of them.
    """

    rows: list[dict[str, Any]] | pa.Table
    lines: Sequence[int]
    extent: int
    size: int  # about how many bytes the rows take
    rejected: Sequence[Rejection] = ()
    dropped: Mapping[str, int] | None = None  # records that hold nothing, by reason
    warnings: Sequence[str] = ()  # about the file, which they do not name
    member: Member | None = None  # what these rows are in, if not simply in the file
    # A column of the rows, which are dicts, that is then given the path that `--file-column` gives.
    path_column: str | None = None
    validated: bool = False  # the table's text is known to be UTF-8

    @classmethod
    def of_table(cls, table: pa.Table) -> Parsed:
        return cls(table, range(1, len(table) + 1), len(table), table.nbytes)


@dataclass(frozen=True)
class InputFile:
    """An open input, decompressed; for text formats, as UTF-8."""

    stream: IO[bytes]
    path: str
    size: int | None  # None when it is decoded on the way, and so cannot seek
    name: str = ""  # its path relative to the input
    label: str = ""  # what messages call it
    stored_size: int = 0  # before it is decompressed
    dealt_out: bool = False  # its partitions go to other processes, and so may be `Unjoined`


class Reader(ABC):
    """Turns a file into rows, in two steps that may run in different processes.

    `cut` splits the file into partitions of whole records, and `parse` decodes one partition.
    Errors need not name the file. A line in an error counts from the end of what was yielded.
    """

    unit: str = "line"
    needs_seeks: bool = False
    has_fixed_columns: bool = False  # every row of a file has the same

    def __init__(self, settings: ReadSettings) -> None:
        self.settings = settings

    def for_content(self, head: bytes) -> Reader:
        """The reader for a file that starts with `head`, where a format has several layouts."""
        return self

    def spans(self, file: InputFile) -> Iterator[Span] | None:
        """Split a seekable file without reading its records. None if it must be read in order."""
        return None

    @abstractmethod
    def cut(self, file: InputFile, span: Span | None) -> Iterator[RawPartition]:
        """Cut a span, or the whole file, into partitions near `settings.partition_size`.

        This may feed many workers, so it should leave all it can to `parse`.
        """

    @abstractmethod
    def parse(self, partition: RawPartition) -> Iterator[Parsed]: ...

    def parse_for_arrow(self, partition: RawPartition) -> Iterator[Parsed]:
        """As `parse`, for a caller that will make tables anyway, and may get them sooner."""
        return self.parse(partition)

    def count_lines(self, partition: RawPartition) -> int:
        """The sum of the extents that `parse` gives. Override it if it can be had for less."""
        return sum(parsed.extent for parsed in self.parse(partition))

    def inner_codec(self, file: InputFile) -> str | None:
        """The compression that the format applies within the file, for `inspect` to show."""
        return None

    def first_rows(self, file: InputFile) -> Parsed | None:
        """A few rows from the start, which show the columns that the file has there."""
        results = (parsed for partition in self.cut(file, None) for parsed in self.parse(partition))
        return next((parsed for parsed in results if parsed.lines), None)


@dataclass(frozen=True)
class Encoded:
    """Rows in a format's own bytes. `body` must appear unchanged in the shard's first file."""

    body: bytes | memoryview
    index: bytes = b""  # what `join` needs besides, such as the rows' sizes
    trace_bytes: int = 0  # see `BlockEntry`


class Block(Protocol):
    """An `Encoded` that is waiting to be written into a shard."""

    @property
    def rows(self) -> int: ...

    @property
    def size(self) -> int: ...

    def index(self) -> bytes: ...

    def body(self) -> bytes: ...

    def copy_to(self, sink: Sink) -> None:
        """Write the body at the sink's end."""

    def found_at(self, offset: int) -> None:
        """Say where the body was written, if that was not done with `copy_to`."""


@dataclass(frozen=True)
class HeldBlock:
    """A `Block` that is in memory."""

    encoded: Encoded
    rows: int

    @property
    def size(self) -> int:
        return len(self.encoded.body)

    def index(self) -> bytes:
        return self.encoded.index

    def body(self) -> bytes:
        return bytes(self.encoded.body)

    def copy_to(self, sink: Sink) -> None:
        sink.write(self.encoded.body)

    def found_at(self, offset: int) -> None:
        pass


@dataclass(frozen=True)
class Writer(ABC):
    """Turns rows into shards, in two steps that may run in different processes.

    `encode` turns some rows into a block of bytes. `join` writes a run of blocks as one shard,
    without decoding them. The class attributes say what the format can store.
    """

    compression: str = "none"
    tokens: Tokens | None = None  # set when the rows are tokens
    level: int | None = field(default=None, kw_only=True)  # of the compression

    codecs: ClassVar[tuple[str, ...]] = ("none",)  # the first is the default
    holds_columns: ClassVar[bool] = True  # or only token ids
    # Whether `encode` uses its `label`, so that equal rows in two places encode differently.
    labels_rows: ClassVar[bool] = False
    largest_shard: ClassVar[int | None] = None
    holds_labels: ClassVar[bool] = True
    holds_preferences: ClassVar[bool] = False
    holds_unpadded: ClassVar[bool] = True  # packed rows that differ in length
    delimiter_first: ClassVar[bool] = False  # EOS goes before each document, not after
    rows_per_shard: ClassVar[int | None] = None  # for packed rows, unless the user says otherwise
    token_dtypes: ClassVar[tuple[str, ...]] = ("uint16", "int32", "uint32")

    @property
    @abstractmethod
    def suffixes(self) -> tuple[str, ...]:
        """The suffix of each file of a shard, the one with the blocks' bodies first."""

    @staticmethod
    def token_dtype(vocab_size: int) -> str:
        """The type that ids are stored in, unless `--dtype` says otherwise."""
        return "int32"

    @staticmethod
    def advice(rows: int) -> list[str]:
        """Warnings about an output of this many rows."""
        return []

    @staticmethod
    def shard_advice(shards: int) -> list[str]:
        """Warnings if the format's usual readers cannot take a dataset of this many shards."""
        return []

    def stem(self, number: int, width: int) -> str:
        """A shard's name, less its suffix. `token_rows` knows shards by these names."""
        return f"part-{number:0{width}d}"

    @abstractmethod
    def encode(self, rows: Rows, label: str) -> Encoded:
        """Encode one block. `label` is short, has no dots, and is unique within the output."""

    @abstractmethod
    def join(self, blocks: Sequence[Block], schema: pa.Schema, sinks: Sequence[Sink]) -> None:
        """Write one shard, to one sink for each suffix. Every block has `schema`."""

    def index_files(self, shards: Sequence[Shard], schema: bytes) -> dict[str, bytes]:
        """Small files, by name, that the format's readers expect beside the shards."""
        return {}

    def split_index_files(self, splits: Sequence[str]) -> dict[str, bytes]:
        """Small files, by name, that its readers expect beside the folders of the splits."""
        return {}
