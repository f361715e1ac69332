"""The engines, fastest first. Only the reference is trusted without proof."""

from dataprep_kit.models.tokens.definition import Definition
from dataprep_kit.models.tokens.engines.base import Engine, FastEngine
from dataprep_kit.models.tokens.engines.byte_pairs import Fastokens
from dataprep_kit.models.tokens.engines.compiled.engine import Compiled
from dataprep_kit.models.tokens.engines.reference import Reference
from dataprep_kit.models.tokens.engines.word_cache import WordCache
from dataprep_kit.models.tokens.engines.word_pieces import Nanotoken

__all__ = [
    "FAST_ENGINES",
    "Candidates",
    "Engine",
    "FastEngine",
    "Fastokens",
    "Reference",
    "candidates_for",
]

FAST_ENGINES: dict[str, type[FastEngine]] = {
    engine.name: engine for engine in (Compiled, Fastokens, Nanotoken, WordCache)
}
# By name, the sizes of input that each is for.
Candidates = dict[str, range]


def candidates_for(definition: Definition) -> Candidates:
    fitting = (kind for kind in FAST_ENGINES.values() if kind.fits(definition))
    return {kind.name: kind.input_sizes(definition) for kind in fitting}
