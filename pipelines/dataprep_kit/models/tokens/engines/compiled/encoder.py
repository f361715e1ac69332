"""Runs the steps and the kernel on a batch, and holds the cache of words between batches."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from dataprep_kit.core import heap
from dataprep_kit.core.ids import Ids
from dataprep_kit.models.tokens.definition import Definition
from dataprep_kit.models.tokens.engines.compiled import constants as c
from dataprep_kit.models.tokens.engines.compiled.characters import Classes
from dataprep_kit.models.tokens.engines.compiled.machine_code import call
from dataprep_kit.models.tokens.engines.compiled.segments import Segments, steps_of
from dataprep_kit.models.tokens.engines.compiled.shape import Shape
from dataprep_kit.models.tokens.engines.compiled.strings import padded_buffers, zeros
from dataprep_kit.models.tokens.engines.compiled.vocabulary import tables_of

_SLOTS = 1 << 20  # of 32 bytes
_OVERFLOW = 1 << 22  # of 4 bytes


class Encoder:
    def __init__(self, shape: Shape, definition: Definition, tokenizer: Any) -> None:
        self._steps = steps_of(shape, tokenizer)
        self._classes = None if shape.splitter == c.UNMERGEABLE else Classes()
        overflow = zeros(_OVERFLOW, np.int32)
        overflow[:2] = 2, _OVERFLOW
        self._arguments = {
            **tables_of(shape, definition, tokenizer),
            "splitter": shape.splitter,
            "model": shape.model,
            "slots": zeros(4 * _SLOTS, np.int64),
            "slot_count": _SLOTS,
            "overflow": overflow,
            "words": np.empty(c.WORD * c.WORDS_AT_ONCE, np.int64),
            "misses": np.empty(c.MISS * (c.WORDS_AT_ONCE + 1), np.int64),
            "hits": np.empty(4 * c.WORDS_AT_ONCE + c.PADDING, np.int32),
            "lanes": np.empty(4 * c.LANES_PART, np.int32),
            "unfinished": np.empty(2 * c.WORDS_AT_ONCE, np.int64),
        }
        heap.trim()

    def encode(self, texts: pa.Array) -> tuple[Ids, list[int]]:
        """The ids, and the texts whose ids are wrong and must come from the reference."""
        segments = Segments.of_documents(texts)
        for step in self._steps:
            segments = step(segments)
        if self._classes:
            self._arguments["splitter_table"] = self._classes.table_for(segments.texts)
        given = padded_buffers(segments.texts)
        # Memory that is never written costs nothing, so these are sized for the worst case.
        longest = np.diff(given["offsets"]).max(initial=0) + c.PADDING
        out = np.empty(len(given["data"]) + given["count"], np.int32)
        offsets = np.empty(given["count"] + 1, np.int64)
        size = call(
            "encode",
            **given,
            kinds=segments.kinds,
            **self._arguments,
            marked=np.empty(longest, np.uint8),
            best=np.empty(longest),
            work=np.empty(5 * longest, np.int64),
            out=out,
            out_offsets=offsets,
        )
        failed = np.flatnonzero(segments.kinds == c.FOR_THE_REFERENCE)
        documents = np.searchsorted(segments.firsts, failed, "right") - 1
        ids = Ids(out[:size].view(np.uint32), offsets[segments.firsts])
        return ids, sorted(set(documents.tolist()))
