"""An embedding model that takes no time, and `embed_work.py` with it in place of the real one."""

import runpy
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from dataprep_kit.models.embedding import plan
from dataprep_kit.models.embedding.spec import EmbedderSpec

_DIMENSIONS = 384


@cache
def _vectors() -> np.ndarray:
    return np.random.default_rng(0).standard_normal((4096, _DIMENSIONS), np.float32)


@dataclass(frozen=True)
class Instant(EmbedderSpec):
    def vectors(self, ids):
        return _vectors()[: len(ids.offsets) - 1], 0

    def dimensions(self):
        return _DIMENSIONS


if __name__ == "__main__":
    import instant_model  # under the name by which workers import it

    plan.EmbedderSpec = instant_model.Instant
    runpy.run_path(str(Path(__file__).with_name("embed_work.py")), run_name="__main__")
