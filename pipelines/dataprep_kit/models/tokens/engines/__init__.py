"""The engines, fastest first. Only the reference is trusted without proof."""

from dataprep_kit.models.tokens.engines.base import Engine, FastEngine
from dataprep_kit.models.tokens.engines.byte_pairs import Fastokens
from dataprep_kit.models.tokens.engines.compiled.engine import Compiled
from dataprep_kit.models.tokens.engines.reference import Reference
from dataprep_kit.models.tokens.engines.word_cache import WordCache
from dataprep_kit.models.tokens.engines.word_pieces import Nanotoken

__all__ = ["FAST_ENGINES", "Engine", "FastEngine", "Fastokens", "Reference"]

FAST_ENGINES: dict[str, type[FastEngine]] = {
    engine.name: engine for engine in (Compiled, Fastokens, Nanotoken, WordCache)
}
