"""What a worker needs to load an embedding model. Importing this does not import torch."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from dataprep_kit.core.errors import missing_extra
from dataprep_kit.core.ids import Ids
from dataprep_kit.models.embedding.modules import Mode
from dataprep_kit.models.embedding.settings import EmbeddingModel
from dataprep_kit.models.runner import Placement, load_once
from dataprep_kit.storage.content.keys import fingerprint_of

if TYPE_CHECKING:
    from dataprep_kit.models.embedding.embedder import Embedder

# Raise this when the same ids would get another vector, so that no cache gives the old one.
_VERSION = 1


@dataclass(frozen=True)
class EmbedderSpec:
    model: EmbeddingModel
    modes: tuple[Mode, ...]
    skipped: int  # tokens of the prompt that pooling leaves out
    steps: int  # how many of the model's steps after pooling are taken
    precision: str = "fp32"
    placement: Placement = field(default_factory=Placement)
    unpadded: bool = True  # False leaves every model to transformers

    @property
    def fingerprint(self) -> bytes:
        """All that decides a vector, besides the ids."""
        shaping = (self.modes, self.skipped, self.steps, self.precision)
        return fingerprint_of(f"embed {_VERSION}", self.model.digest, shaping)

    def on_cpu(self) -> EmbedderSpec:
        return replace(self, placement=replace(self.placement, device="cpu"))

    def load(self) -> Embedder:
        """The copy that this process keeps for the run."""
        return load_once(self.placement, self, self.new_embedder)

    def new_embedder(self) -> Embedder:
        """A copy that lasts only as long as the caller holds it."""
        try:
            from dataprep_kit.models.embedding.embedder import Embedder

            return Embedder(self)
        except ModuleNotFoundError:  # on another machine, or for a precision decided earlier
            extra = "int8" if self.precision == "int8" else "embed"
            raise missing_extra(f"embedding in {self.precision}", extra) from None

    def vectors(self, ids: Ids) -> tuple[Any, int]:
        """As `Embedder.__call__`, on this process's copy."""
        return self.load()(ids)

    def dimensions(self) -> int:
        """The width of the model's vectors, which takes loading it."""
        return self.load().dimensions
