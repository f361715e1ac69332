"""The options that commands share. A flag means the same in every command."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Literal

from dataprep_kit.core.declarations import Doc, Names, Pairs, PathLike, Size, Stages
from dataprep_kit.core.errors import DataprepError
from dataprep_kit.core.progress import Progress
from dataprep_kit.core.units import parse_size
from dataprep_kit.executors.resources import Resources

_input = partial(Doc, group="Reading")
_rows = partial(Doc, group="Rows and columns")
_arranging = partial(Doc, group="Packing and order")
_limit = partial(Doc, group="Limits")
_run = partial(Doc, group="Running", shapes_output=False)
_tokens = partial(Doc, group="Tokens")

# Flags of the commands that load a tokenizer.
ParseSpecialTokens = Annotated[
    bool, _tokens("Let a special token's spelling in a document become that token.")
]
AllowPickle = Annotated[
    bool,
    Doc(
        "Read weights from pytorch_model.bin, by torch's weights-only loader.",
        "Model",
        shapes_output=False,
    ),
]
TrustRemoteCode = Annotated[
    bool, Doc("Run the model's own code, if it needs that.", "Model", shapes_output=False)
]
EngineName = Annotated[
    Literal["auto", "reference"],
    _tokens("'reference' uses only the tokenizers library.", shapes_output=False),
]
ChatDate = Annotated[
    str | None,
    _tokens("Today, to a chat template. Default: 2024-07-26.", metavar="YYYY-MM-DD"),
]
MessagesColumn = Annotated[
    str | None,
    _tokens("The column with the chat, if it has no usual name.", metavar="NAME"),
]


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    input_format: Annotated[
        str | None,
        _input(
            "Read every input as this format, or with your own MODULE:FUNCTION.", metavar="NAME"
        ),
    ] = None
    text_unit: Annotated[
        Literal["file", "line", "paragraph"], _input("What one document is in a text file.")
    ] = "file"
    encoding: Annotated[
        str | None,
        _input("Encoding of text without a byte order mark. Default: UTF-8.", metavar="NAME"),
    ] = None
    replace_invalid: Annotated[
        bool, _input("Put U+FFFD for invalid characters instead of refusing the record.")
    ] = False
    members: Annotated[
        str | None, _input("Read only these files of an archive: 'train*.csv'.", metavar="GLOB")
    ] = None
    sheet: Annotated[
        int | str | None,
        _input("A workbook's sheet, by name or number from 1, or '*' for all.", metavar="NAME"),
    ] = None
    records: Annotated[
        str | None,
        _input("Where a JSON file has its rows: a key like data or a.b, or '.'.", metavar="PATH"),
    ] = None
    delimiter: Annotated[
        str | None, _input("CSV separator, or 'tab'. Default: detected.", metavar="CHAR")
    ] = None
    quoting: Annotated[
        Literal["double", "backslash", "none"] | None,
        _input("""How CSV has a quote in a cell: as "", as \\", or as plain text."""),
    ] = None
    comment: Annotated[
        str | None, _input("Leave out CSV lines that start with this, like '#'.", metavar="TEXT")
    ] = None
    skip_lines: Annotated[
        int | None, _input("Lines above the header of a CSV file or a sheet.", minimum=0)
    ] = None
    header: Annotated[
        Names | None, _input("Column names for tables that have no header.", metavar="A,B")
    ] = None
    file_column: Annotated[
        str | None, _input("Add a column with each row's input file.", metavar="NAME")
    ] = None
    line_column: Annotated[
        str | None, _input("Add a column with each row's line or record number.", metavar="NAME")
    ] = None
    media_column: Annotated[
        str | None,
        _input("A table's column with the images or audio, or their paths.", metavar="NAME"),
    ] = None
    outside_paths: Annotated[
        bool, _input("Follow a table's paths and URLs to media outside its folder.")
    ] = False
    max_pixels: Annotated[int, _limit("Most pixels in an image.", minimum=1)] = 100_000_000
    max_duration: Annotated[int, _limit("Longest recording, in seconds.", minimum=1)] = 600
    max_record_size: Annotated[Size, _limit("Largest record, up to 1GiB.", metavar="SIZE")] = (
        "256MB"
    )
    max_depth: Annotated[
        int, _limit("Deepest nesting of lists and objects.", minimum=1, maximum=200)
    ] = 32
    max_columns: Annotated[int, _limit("Most columns and nested fields.", minimum=1)] = 2000
    max_expansion: Annotated[
        int, _limit("How many times its size a compressed file may expand to.", minimum=1)
    ] = 500


@dataclass(frozen=True, kw_only=True)
class RowOptions:
    stage: Annotated[
        Stages,
        _rows(
            "Pass the rows through this first: one of `dataprep stages`, or your FILE.py:NAME.",
            metavar="STAGE",
        ),
    ] = None
    text_column: Annotated[
        str, _rows("The column, or nested field like meta.body, with the text.", metavar="NAME")
    ] = "text"
    template: Annotated[
        str | None, _rows(r"Build the text column from others: '{title}\n{body}'.", metavar="TEXT")
    ] = None
    columns: Annotated[
        Names | None, _rows("Input columns or nested fields to write.", metavar="A,B")
    ] = None
    rename: Annotated[Pairs | None, _rows("Rename columns.", metavar="OLD=NEW")] = None
    cast: Annotated[
        Pairs | None,
        _rows(
            "Give columns a type: string, json, int, float, bool, date, ...", metavar="NAME=TYPE"
        ),
    ] = None
    decimal_comma: Annotated[bool, _rows("For --cast, numbers are written like 1.250,75.")] = False
    where: Annotated[
        str | None, _rows("""Keep matching rows: 'lang == "en" and score > 0.5'.""", metavar="TEST")
    ] = None
    min_chars: Annotated[
        int | None, _rows("Keep rows whose text has at least this many characters.", minimum=0)
    ] = None
    max_chars: Annotated[
        int | None, _rows("Keep rows whose text has at most this many characters.", minimum=0)
    ] = None
    sample: Annotated[
        float | str | None, _rows("Keep this share of rows, like 0.1 or 10%.", metavar="SHARE")
    ] = None
    split: Annotated[
        Pairs | None,
        _rows("Write splits to DIR/NAME/: train=0.99,val=0.01.", metavar="NAME=SHARE"),
    ] = None
    hash_columns: Annotated[
        Names | None,
        _rows(
            "Columns that decide --sample, --split and --dedup. Default: the text.", metavar="A,B"
        ),
    ] = None
    seed: Annotated[int, _rows("Seed for --sample, --split and --shuffle.", minimum=0)] = 0
    limit: Annotated[int | None, _rows("Keep the first N rows that remain.", minimum=1)] = None


@dataclass(frozen=True, kw_only=True)
class GlobalStageOptions:
    dedup: Annotated[bool, _arranging("Keep only the first of rows with the same text.")] = False
    seq_len: Annotated[
        int | None,
        _arranging("Pack tokens into sequences of exactly this length.", minimum=1, maximum=2**22),
    ] = None
    packing: Annotated[
        Literal["concat", "best-fit"] | None,
        _arranging("Join and cut, or cut only what is too long. Default: concat; chats best-fit."),
    ] = None
    leftover: Annotated[
        Literal["drop", "pad"], _arranging("What concat does with tokens after the last sequence.")
    ] = "drop"
    pad: Annotated[
        bool,
        _arranging("Fill sequences up to --seq-len. TRL needs --no-pad, which leaves them short."),
    ] = True
    shuffle: Annotated[bool, _arranging("Shuffle all rows uniformly, through the disk.")] = False
    shuffle_documents: Annotated[
        bool, _arranging("Shuffle documents before --seq-len packs them, to part neighbours.")
    ] = False
    shards: Annotated[
        int | None, _arranging("Write this many shards, equal to within one row.", minimum=1)
    ] = None
    rows_per_shard: Annotated[
        int | None, _arranging("Put this many rows in every shard but the last.", minimum=1)
    ] = None
    check_disk: Annotated[
        bool, _run("Refuse to pack, shuffle or dedup if the disk looks too small.")
    ] = True


@dataclass(frozen=True, kw_only=True)
class WorkerOptions:
    workers: Annotated[
        int | None, _run("Worker processes; 0 for none. Default: one for each core.", minimum=0)
    ] = None
    memory: Annotated[
        Size | None, _run("Memory to plan for. Default: 3/4 of the machine's.", metavar="SIZE")
    ] = None
    executor: Annotated[
        Literal["local", "ray"], _run("Run on this machine's cores, or as Ray tasks.")
    ] = "local"
    ray_address: Annotated[
        str | None,
        _run("The cluster to join. Default: RAY_ADDRESS, or a new local one.", metavar="ADDRESS"),
    ] = None

    def resources(self) -> Resources:
        memory = None if self.memory is None else parse_size(self.memory, "--memory")
        if self.executor == "ray":
            return Resources.on_cluster(self.workers, memory, self.ray_address)
        if self.ray_address:
            raise DataprepError("--ray-address is for --executor ray", "Add --executor ray.")
        return Resources.choose(self.workers, memory)


@dataclass(frozen=True, kw_only=True)
class BuildOptions(ReadOptions, RowOptions, GlobalStageOptions, WorkerOptions):
    inputs: Annotated[
        PathLike | Sequence[PathLike],
        Doc("Files, folders, globs, URLs, or - for stdin.", "", "INPUT...", shapes_output=False),
    ] = field(kw_only=False)
    output: Annotated[PathLike, Doc("The folder to write.", metavar="DIR", shapes_output=False)] = (
        field(kw_only=False)
    )
    shard_size: Annotated[
        Size, Doc("Shards come as near this size as whole blocks allow.", "Output", "SIZE")
    ] = "128MB"
    compression: Annotated[
        Literal["none", "zstd", "gzip", "snappy"] | None,
        Doc("Default: zstd for Parquet, none for other formats.", "Output"),
    ] = None
    compression_level: Annotated[
        int | None,
        Doc("Higher is smaller and slower: 1 to 19 for zstd, 1 to 9 for gzip.", "Output", "N"),
    ] = None
    keep_dropped: Annotated[
        bool, Doc("Write the rows that stages drop to DIR/_dropped/, with the reasons.", "Output")
    ] = False
    card: Annotated[
        bool,
        Doc("Write DIR/README.md, a dataset card for the Hub.", "Output", shapes_output=False),
    ] = False
    on_error: Annotated[
        Literal["fail", "skip"],
        _input("Stop at a bad record, or set it aside in DIR/_rejected.log."),
    ] = "fail"
    max_skipped: Annotated[
        int | str | None,
        _input("Fail past this many bad records: 100 or 1%.", metavar="N", shapes_output=False),
    ] = None
    overwrite: Annotated[bool, _run("Replace an output that was made with other options.")] = False
    force: Annotated[bool, _run("Do all the work again, and replace whatever output is there.")] = (
        False
    )
    incremental: Annotated[
        bool, _run("Keep the stages' results, so that the next run redoes only changed rows.")
    ] = False
    device: Annotated[
        str, _run("Where a --stage runs its model: auto, cpu, cuda, ...", metavar="NAME")
    ] = "auto"
    dry_run: Annotated[bool, _run("Say what would be done, and write nothing.")] = False
    progress: bool | Progress = False
