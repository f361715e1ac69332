"""The engine as the rest of dataprep sees it. Importing this loads nothing heavy."""

from __future__ import annotations

import threading

from dataprep_kit.core.ids import Ids
from dataprep_kit.core.lazy import pa
from dataprep_kit.core.units import MB
from dataprep_kit.models.tokens.definition import Definition
from dataprep_kit.models.tokens.engines.base import FastEngine
from dataprep_kit.models.tokens.engines.byte_pairs import Fastokens
from dataprep_kit.models.tokens.engines.compiled import constants as c
from dataprep_kit.models.tokens.engines.compiled.shape import shape_of
from dataprep_kit.models.tokens.engines.reference import Reference

_FAST_IN_FASTOKENS = (c.GPT2, c.LLAMA3, c.QWEN, c.O200K)
_LARGE_VOCABULARY = 2 * MB  # of JSON, which is about 100,000 tokens


class Compiled(FastEngine):
    name = "compiled"
    package = "numba"
    extra = "fast"
    reads_arrow = survives_a_fork = True
    bytes_per_character = 50
    smallest_input = 4 * MB  # its first use on a machine takes seconds to compile

    @staticmethod
    def fits(definition: Definition) -> bool:
        return shape_of(definition) is not None

    @classmethod
    def input_sizes(cls, definition: Definition) -> range:
        """Where fastokens is not far behind, it takes more input to repay compiling."""
        sizes, shape = super().input_sizes(definition), shape_of(definition)
        if not (shape and shape.splitter in _FAST_IN_FASTOKENS and Fastokens.version()):
            return sizes
        loads_slowly = len(definition.model["vocab"]) > _LARGE_VOCABULARY
        return sizes if loads_slowly else range(100 * MB, sizes.stop)

    @classmethod
    def version(cls) -> str | None:
        from dataprep_kit.models.tokens.engines.compiled.machine_code import source_digest

        numba = super().version()
        return numba and f"{numba}+{source_digest()[:12]}"

    def __init__(self, definition: Definition, reference: Reference) -> None:
        from dataprep_kit.models.tokens.engines.compiled.encoder import Encoder

        super().__init__(definition, reference)
        shape = shape_of(definition)
        assert shape is not None
        self._encoder = Encoder(shape, definition, reference.tokenizer)
        self._lock = threading.Lock()  # kernels run without the GIL, and share the cache

    def encode_trusted(self, texts: list[str]) -> Ids:
        return self.encode_array(pa.array(texts, pa.large_string()))

    def encode_array(self, texts: pa.Array) -> Ids:
        with self._lock:
            ids, wrong = self._encoder.encode(texts)
        return self.corrected(ids, wrong, [texts[index].as_py() for index in wrong])
