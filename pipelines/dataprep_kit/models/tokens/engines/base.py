"""What an engine does: texts to ids, with nothing added around them."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

from dataprep_kit.core.ids import Ids
from dataprep_kit.core.lazy import np, pa
from dataprep_kit.core.version import installed_version
from dataprep_kit.models.tokens.definition import Definition

if TYPE_CHECKING:
    from dataprep_kit.models.tokens.engines.reference import Reference


class Engine(ABC):
    name: ClassVar[str]
    package: ClassVar[str]  # the distribution whose version decides its results
    # Peak memory for each character of a text that is encoded in one go.
    bytes_per_character: ClassVar[int] = 200
    reads_arrow: ClassVar[bool] = False  # so `encode_array` is the faster way

    @classmethod
    def version(cls) -> str | None:
        """None if it is not installed."""
        return installed_version(cls.package)

    @abstractmethod
    def encode(self, texts: list[str]) -> Ids: ...

    def encode_array(self, texts: pa.Array) -> Ids:
        """For an array of large strings."""
        return self.encode(texts.to_pylist())


class FastEngine(Engine):
    extra: ClassVar[str | None] = None  # the one that installs it
    # In bytes. The reference is done with less before this engine has loaded.
    smallest_input: ClassVar[int] = 20_000
    survives_a_fork: ClassVar[bool] = False  # a library's pool of threads would not

    def __init__(self, definition: Definition, reference: Reference) -> None:
        self.reference = reference

    @staticmethod
    @abstractmethod
    def fits(definition: Definition) -> bool:
        """Whether it is worth probing on this tokenizer."""

    @classmethod
    def input_sizes(cls, definition: Definition) -> range:
        """The sizes of input, in bytes, at which it is faster than the engines after it."""
        return range(cls.smallest_input, sys.maxsize)

    @abstractmethod
    def encode_trusted(self, texts: list[str]) -> Ids: ...

    def gets_wrong(self, texts: list[str]) -> list[int]:
        """Which of the texts it is known to get wrong."""
        return []

    def encode(self, texts: list[str]) -> Ids:
        wrong = self.gets_wrong(texts)
        trusted = list(texts)
        for index in wrong:
            trusted[index] = ""
        return self.corrected(self.encode_trusted(trusted), wrong, [texts[i] for i in wrong])

    def corrected(self, ids: Ids, wrong: list[int], texts: list[str]) -> Ids:
        """With the reference's ids for `texts`, which are those at the places `wrong`."""
        if not wrong:
            return ids
        order = np.arange(len(ids.offsets) - 1)
        order[wrong] = len(order) + np.arange(len(wrong))
        return Ids.concatenate([ids, self.reference.encode(texts)]).take(order)
