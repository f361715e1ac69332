"""Loading the likely tokenizer once for all workers, while the driver makes sure of it."""

import os
from contextlib import suppress

from dataprep_kit.core.digests import digest_of
from dataprep_kit.models.tokens.choice import EngineChooser
from dataprep_kit.models.tokens.engines import FAST_ENGINES, candidates_for
from dataprep_kit.models.tokens.files import DEFINITION
from dataprep_kit.models.tokens.loaded import TokenizerSpec, load, try_engine
from dataprep_kit.models.tokens.memory import memory_of_tokenizer, worker_memory
from dataprep_kit.storage import store_for


def preload(
    name: str, revision: str | None, parse_special_tokens: bool, size: int, memory: int
) -> None:
    """Workers keep tokenizers by content, so a wrong guess costs only time.

    `size` is that of the input, or 0 if no fast engine is wanted.
    """
    with suppress(Exception):  # the real load explains what is wrong
        path = _likely_file(name, revision)
        data = store_for(path).read(path) or b""
        if worker_memory([memory_of_tokenizer(data)]) > memory:
            return  # the run will go on with fewer workers
        spec = TokenizerSpec(name, path, digest_of(data), parse_special_tokens)
        del data  # memory peaks while it loads
        engine = EngineChooser(spec).likely(candidates_for(load(spec).definition), size)
        if engine and FAST_ENGINES[engine].survives_a_fork:
            try_engine(spec, engine, None)


def _likely_file(name: str, revision: str | None) -> str:
    if os.path.exists(path := os.path.expanduser(name)):
        return os.path.join(path, DEFINITION) if os.path.isdir(path) else path
    from huggingface_hub.constants import HF_HUB_CACHE

    model = os.path.join(HF_HUB_CACHE, "--".join(["models", *name.split("/")]))
    commit = store_for(model).read(os.path.join(model, "refs", revision or "main")) or b""
    return os.path.join(model, "snapshots", commit.decode() or revision or "", DEFINITION)
