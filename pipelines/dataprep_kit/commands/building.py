"""What commands that write an output share: from their options to a request and a job."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, replace
from typing import TYPE_CHECKING, Any

import msgspec

from dataprep_kit.commands.arranging import arrangement
from dataprep_kit.commands.declaring import names, options_of, pairs, paths
from dataprep_kit.commands.options import BuildOptions
from dataprep_kit.commands.reading import read_settings
from dataprep_kit.digests import digest_of_value
from dataprep_kit.errors import DataprepError
from dataprep_kit.formats import FORMATS
from dataprep_kit.jobs.job import Job
from dataprep_kit.jobs.progress import progress_for
from dataprep_kit.jobs.request import Request
from dataprep_kit.stages.by_content import Content, Fingerprint, Sample, Split
from dataprep_kit.stages.cast import Cast, check_type
from dataprep_kit.stages.select import Select
from dataprep_kit.stages.template import Template, parse_template
from dataprep_kit.stages.text_length import TextLength
from dataprep_kit.stages.where import Condition, Where
from dataprep_kit.units import format_size, parse_share, parse_size
from dataprep_kit.version import __version__, installed_version

if TYPE_CHECKING:
    from dataprep_kit.output.manifest import Tokens
    from dataprep_kit.reading.settings import ReadSettings
    from dataprep_kit.stages import Stage

_SMALLEST_PIECE = 16_000
_FILTERS = ("where", "sample", "limit", "min_chars", "max_chars", "columns")
_SPLIT_NAME = re.compile(r"[A-Za-z0-9]\w*", re.ASCII)


class Pipeline:
    """The shared options, checked and turned into stages.

    `needs_text` is for commands that work on the text, and write other columns only if asked.
    With `text_from`, the command's own stage makes that text from whichever of those columns
    the input has, which records give as JSON. `tokens` says that the rows written are tokens.
    """

    def __init__(
        self,
        command: str,
        options: BuildOptions,
        output_format: str,
        needs_text: bool,
        tokens: bool = False,
        text_from: Sequence[str] = (),
    ) -> None:
        self._options = options
        self.writer_class = FORMATS[output_format].writer_class(tokens)
        self._arrangement = arrangement(options, self.writer_class, tokens)
        self._needs_text = needs_text
        self._renames = pairs(options.rename, "--rename", "body=text")
        self._old_names = {new: old for old, new in self._renames.items()}
        self._casts = {
            self._source(name): kind
            for name, kind in pairs(options.cast, "--cast", "id=int").items()
        }
        self._splits = _splits(pairs(options.split, "--split", "train=0.99,val=0.01"))
        self._sample = None if options.sample is None else parse_share(options.sample, "--sample")
        self._shard_size = parse_size(options.shard_size, "--shard-size")
        self._compression = self._checked_compression(output_format)
        self._kept = [self._source(name) for name in names(options.columns)]
        self._read: list[str] = [*self._kept, *self._renames]
        self.text_column = self._source(options.text_column)
        self.text_from = tuple(map(self._source, text_from))
        self._early_stages = self._stages_before_text()
        self._late_stages = self._stages_on_text()
        self._reading = self._read_settings()
        self.request = self._request(command, output_format)

    def _source(self, name: str) -> str:
        """Flags may use a column's new name. Renaming comes last, so stages see the old one."""
        return self._old_names.get(name, name)

    def _reads(self, wanted: Sequence[str]) -> tuple[str, ...]:
        sources = tuple(map(self._source, wanted))
        self._read += sources
        return sources

    @property
    def _uses_text(self) -> bool:
        options = self._options
        return self._needs_text or options.min_chars is not None or options.max_chars is not None

    @property
    def _hashes(self) -> bool:
        return bool(self._splits or self._sample is not None or self._options.dedup)

    def _stages_before_text(self) -> list[Stage]:
        options = self._options
        stages: list[Stage] = []
        if self._casts:
            for name, kind in self._casts.items():
                check_type(name, kind)
            self._read += [name.partition("[]")[0] for name in self._casts]
            stages.append(Cast(self._casts))
        if options.where is not None:
            named = Condition(options.where).columns
            stages.append(Where(options.where, dict(zip(named, self._reads(named)))))
        if options.template is not None:
            literals, named_fields = parse_template(options.template)
            if self.text_column in self._kept:
                self._read.remove(self.text_column)  # it is made, so the input need not have it
            stages.append(Template(literals, self._reads(named_fields), self.text_column))
        elif self._uses_text and not self.text_from:
            self._read.append(self.text_column)
        return stages

    def _stages_on_text(self) -> list[Stage]:
        options = self._options
        stages: list[Stage] = []
        if self._uses_text:
            lengths = (options.min_chars, options.max_chars)
            stages.append(TextLength(self.text_column, self._needs_text, *lengths))
        made = options.template is not None or self.text_from
        if self._hashes and self.text_column != "text" and not made:  # "text" need not exist
            self._read.append(self.text_column)
        content = Content(self._reads(names(options.hash_columns)), self.text_column, options.seed)
        if self._sample is not None:
            stages.append(Sample(content, self._sample))
        if self._splits:
            stages.append(Split(content, tuple(self._splits.values())))
        if options.dedup:
            stages.append(Fingerprint(content))
        return stages

    def _read_settings(self) -> ReadSettings:
        options, plain = self._options, read_settings(self._options)
        reads_text = self._uses_text and options.template is None and not self.text_from
        as_text = {n: "json" if kind == "json" else "string" for n, kind in self._casts.items()}
        return replace(
            plain,
            piece_size=min(plain.piece_size, max(_SMALLEST_PIECE, self._shard_size)),
            columns=tuple(dict.fromkeys([*self._read, *self.text_from])),
            optional_columns=tuple(name for name in self.text_from if name not in self._read),
            all_columns=not self._needs_text and (not self._kept or self._hashes),
            text_column=self.text_column if reads_text else None,
            as_text=dict.fromkeys(self.text_from, "json") | as_text,
        )

    def _checked_compression(self, output_format: str) -> str:
        writer = self.writer_class
        if writer.largest_shard and self._shard_size > writer.largest_shard:
            cause = f"{output_format} shards cannot be past {format_size(writer.largest_shard)}"
            raise DataprepError(cause, "Lower --shard-size.")
        chosen = self._options.compression or writer.codecs[0]
        if chosen not in writer.codecs:
            cause = f"{output_format} cannot have --compression {chosen}"
            raise DataprepError(cause, f"Use one of: {', '.join(writer.codecs)}.")
        return chosen

    def _request(self, command: str, output_format: str) -> Request:
        options, reading = self._options, self._reading
        declared = [option for option in options_of(options) if option.doc.shapes_output]
        # One spelling for each value, so that 1MB and 1000KB are the same option.
        canonical = {option.name: getattr(options, option.name) for option in declared} | {
            "shard_size": self._shard_size,
            "compression": self._compression,
            "max_record_size": reading.max_record_size,
            "encoding": reading.encoding,
            "delimiter": reading.delimiter,
            "header": list(reading.header) or None,
            "columns": names(options.columns) or None,
            "hash_columns": names(options.hash_columns) or None,
            "rename": _spelled(self._renames),
            "cast": _spelled(self._casts),
            "split": _spelled(self._splits),
            "sample": self._sample,
        }
        (output,) = paths(options.output)
        if not output:
            raise DataprepError("the output's name is empty", "Give -o a folder.")
        return Request(
            command=command,
            inputs=paths(options.inputs),
            output=output,
            format=output_format,
            options=dict(sorted(canonical.items())),
            defaults={o.name: o.default for o in declared if o.default is not MISSING},
            resources=options.resources(),
            reading=reading,
            max_skipped=_max_skipped(options.max_skipped),
            check_disk=options.check_disk,
            overwrite=options.overwrite,
            dry_run=options.dry_run,
            progress=progress_for(options.progress),
        )

    def job(
        self,
        resolved: Mapping[str, Any],
        stages: Sequence[Stage] = (),
        made: Sequence[str] = (),
        libraries: Sequence[str] = (),
        distinct: Any = None,
        writer_options: Mapping[str, Any] | None = None,
        tokens: Tokens | None = None,
        text_stages: Sequence[Stage] = (),
    ) -> Job:
        """The shared stages, then the command's own `stages`, which add the columns `made`.

        Receipts are not shared between jobs that differ in `distinct`.
        """
        if self._options.template is not None and not self._needs_text:
            made = [self.text_column, *made]
        kept = tuple(self._kept) if self._kept or self._needs_text else None
        versions = {name: installed_version(name) or "" for name in ("pyarrow", *libraries)}
        versions = {"dataprep": __version__, **versions}
        # Clean units are good under either --on-error, so following an error's advice keeps them.
        shaping = {name: value for name, value in resolved.items() if name != "on_error"}
        shaping = {n: v["digest"] if isinstance(v, dict) else v for n, v in shaping.items()}
        if tokens and self._options.seq_len:
            tokens = msgspec.structs.replace(tokens, seq_len=self._options.seq_len)
        wanted = self._arrangement
        if wanted and tokens and tokens.chat and self._options.packing is None:
            wanted = replace(wanted, best_fit=True)
        select = Select(kept, self._renames, tuple(made))
        return Job(
            key=digest_of_value(self.request.command, shaping, versions, distinct),
            reading=self._reading,
            stages=(*self._early_stages, *text_stages, *self._late_stages, *stages, select),
            writer=self.writer_class(self._compression, tokens, **(writer_options or {})),
            shard_size=self._shard_size,
            keeps_most=not any(getattr(self._options, name) for name in _FILTERS),
            revisits=self.request.revisits,
            skip_bad_records=self._options.on_error == "skip",
            limit=None if self._options.dedup else self._options.limit,
            arrangement=wanted,
            tokens=tokens,
            splits=tuple(self._splits),
            libraries=versions,
        )


def _spelled(values: Mapping[str, Any]) -> list[str] | None:
    return [f"{key}={value}" for key, value in values.items()] or None


def _splits(written: dict[str, str]) -> dict[str, float]:
    shares = {name: parse_share(share, f"--split {name}") for name, share in written.items()}
    for name in shares:
        if not _SPLIT_NAME.fullmatch(name):
            raise DataprepError(
                f"--split cannot name a folder {name!r}", "Use letters, digits and _."
            )
    if shares and abs(sum(shares.values()) - 1) > 1e-9:
        cause = f"the shares of --split add up to {sum(shares.values()):g}"
        raise DataprepError(cause, "Make them add up to 1; --sample keeps a part of the data.")
    return shares


def _max_skipped(value: int | str | None) -> int | float | None:
    if value is None:
        return None
    return int(value) if str(value).isdecimal() else parse_share(value, "--max-skipped")
