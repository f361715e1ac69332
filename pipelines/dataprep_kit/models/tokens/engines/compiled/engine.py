"""The engine as the rest of dataprep sees it. Importing this loads nothing heavy."""

from __future__ import annotations

import threading

from dataprep_kit.core.ids import Ids
from dataprep_kit.core.lazy import pa
from dataprep_kit.core.units import MB
from dataprep_kit.models.tokens.definition import Definition
from dataprep_kit.models.tokens.engines.base import FastEngine
from dataprep_kit.models.tokens.engines.compiled.shape import shape_of
from dataprep_kit.models.tokens.engines.reference import Reference


class Compiled(FastEngine):
    name = "compiled"
    package = "numba"
    extra = "fast"
    reads_arrow = True
    bytes_per_character = 50
    smallest_input = 4 * MB  # its first use on a machine takes seconds to compile

    @staticmethod
    def fits(definition: Definition) -> bool:
        return shape_of(definition) is not None

    @classmethod
    def version(cls) -> str | None:
        from dataprep_kit.models.tokens.engines.compiled.machine_code import source_digest

        return super().version() and source_digest()[:12]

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
