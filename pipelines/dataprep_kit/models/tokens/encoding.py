"""Adds `input_ids`, and checks a sample of a fast engine's work against the reference."""

from __future__ import annotations

import random
from dataclasses import dataclass
from typing import TypeAlias

from dataprep_kit.core.errors import DataprepError
from dataprep_kit.core.ids import Ids, runs_of_about
from dataprep_kit.core.lazy import np, pa, pc
from dataprep_kit.core.tables.rows import Rows
from dataprep_kit.core.tables.schema import single_array
from dataprep_kit.core.units import format_size
from dataprep_kit.executors.worker import StartOver
from dataprep_kit.formats.base import TOKEN_COLUMN
from dataprep_kit.models.tokens.cutting import split_text
from dataprep_kit.models.tokens.engines import FAST_ENGINES, Reference
from dataprep_kit.models.tokens.loaded import TokenizerSpec, load

Texts: TypeAlias = "list[str] | pa.Array"

_PIECE = 1 << 17  # longer documents are cut, where that is safe
_GROUP = 1 << 21  # characters given to an engine at once
# The reference is about 50 times slower, so checking this share costs about 5%.
_CHECKED_SHARE = 1 / 1000
_CHECKED_AT_LEAST = 2000  # characters


class EngineMismatch(StartOver):
    """Its arguments are the engine's name and what it did wrong."""


@dataclass(frozen=True)
class TokenEncoder:
    tokenizer: TokenizerSpec
    engine: str
    column: str
    prefix: tuple[int, ...]
    suffix: tuple[int, ...]
    dtype: str
    memory: int  # for one worker

    def add_ids(self, rows: Rows) -> Rows:
        engine = FAST_ENGINES.get(self.engine, Reference)
        column = single_array(rows.table[self.column])
        lengths = pc.binary_length(column).to_numpy()
        pieces, counts = column.cast(pa.large_string()), None
        if lengths.max() > _PIECE:
            pieces, counts = self._cut(pieces, np.flatnonzero(lengths > _PIECE).tolist(), rows)
            lengths = pc.utf8_length(pieces).to_numpy()
        texts: Texts = pieces
        if not engine.reads_arrow:
            texts = pieces.to_pylist() if counts else rows.strings(self.column)
        parts = []
        for run in runs_of_about(_GROUP, lengths):
            values, offsets = self._encode(texts[run])
            parts.append(Ids(values.astype(self.dtype), offsets))
        ids = Ids.concatenate(parts)
        parts.clear()
        self._check_sample(texts, lengths.tolist(), ids)
        del texts, pieces
        ids = (ids.joined(counts) if counts else ids).framed(self.prefix, self.suffix, self.dtype)
        lists = pa.ListArray.from_arrays(pa.array(ids.offsets, pa.int32()), ids.values)
        return rows.with_column(TOKEN_COLUMN, lists)

    def _cut(self, texts: pa.Array, long: list[int], rows: Rows) -> tuple[pa.Array, list[int]]:
        """With the `long` ones in parts. Also returns how many parts each text has."""
        loaded = load(self.tokenizer)
        cost = FAST_ENGINES.get(self.engine, Reference).bytes_per_character
        cut, counts, done = [], [1] * len(texts), 0
        for index in long:
            parts = list(split_text(texts[index].as_py(), loaded.cuts, _PIECE))
            longest = max(parts, key=len)
            needed = cost * len(longest.encode())
            if len(longest) > _GROUP and needed > self.memory:
                raise DataprepError(
                    f"{len(longest):,} characters have no place where this tokenizer can safely "
                    f"be cut, and need about {format_size(needed)} of memory in one worker",
                    "Raise --memory, use fewer --workers, or leave it out with --max-chars.",
                    rows.place(index),
                )
            cut += [texts[done:index], pa.array(parts, texts.type)]
            counts[index], done = len(parts), index + 1
        return pa.concat_arrays([*cut, texts[done:]]), counts

    def _encode(self, texts: Texts) -> Ids:
        loaded = load(self.tokenizer)
        try:
            engine = loaded.engine(self.engine)  # another machine may lack it
            return engine.encode(texts) if isinstance(texts, list) else engine.encode_array(texts)
        except (KeyboardInterrupt, SystemExit, MemoryError):
            raise
        except BaseException as error:  # Rust panics are not Exceptions
            if self.engine != Reference.name:
                raise EngineMismatch(self.engine, f"failed on this data ({error!s:.120})") from None
            cause = f"the tokenizer {self.tokenizer.name} failed ({error!s:.200})"
            raise DataprepError(cause, "Check that it has a token for unknown text.") from None

    def _check_sample(self, texts: Texts, lengths: list[int], ids: Ids) -> None:
        if self.engine == Reference.name:
            return
        # Seeded by the data, so that a rerun checks the same documents.
        characters = sum(lengths)
        rng = random.Random(characters)
        budget = max(_CHECKED_AT_LEAST, characters * _CHECKED_SHARE)
        chosen = []
        for index in rng.sample(range(len(texts)), min(len(texts), int(budget))):
            length = lengths[index]
            # A document longer than what is left is taken with a chance that evens it out.
            if length <= _GROUP and length * rng.random() < budget:
                chosen.append(index)
            if (budget := budget - length) <= 0:
                break
        chosen = chosen or [min(range(len(texts)), key=lengths.__getitem__)]
        sample = [str(texts[index]) for index in chosen if lengths[index] <= _GROUP]
        if not sample:
            return
        wrong = load(self.tokenizer).first_difference(sample, ids.take(chosen))
        if wrong is not None:
            reason = f"differed from the reference on a document that starts {sample[wrong][:40]!a}"
            raise EngineMismatch(self.engine, reason)
