"""Loading the likely tokenizer in the workers while the driver waits for the Hub to confirm it."""

import os
from contextlib import suppress

from dataprep_kit.models.tokens.choice import EngineChooser, worth_loading
from dataprep_kit.models.tokens.engines import candidates_for
from dataprep_kit.models.tokens.loaded import TokenizerSpec, load, try_engine
from dataprep_kit.models.tokens.memory import memory_of_tokenizer, worker_memory
from dataprep_kit.storage import store_for


def preload(
    name: str, revision: str | None, parse_special_tokens: bool, size: int, memory: int
) -> None:
    """Workers keep tokenizers by content, so a wrong guess costs only time.

    `size` is that of the input, or 0 if no fast engine is wanted.
    """
    from huggingface_hub.constants import HF_HUB_CACHE

    with suppress(Exception):  # the real load explains what is wrong
        model = os.path.join(HF_HUB_CACHE, "--".join(["models", *name.split("/")]))
        store = store_for(model)
        commit = store.read(os.path.join(model, "refs", revision or "main")) or b""
        path = os.path.join(model, "snapshots", commit.decode() or revision or "", "tokenizer.json")
        if worker_memory([memory_of_tokenizer(store.read(path) or b"")]) > memory:
            return  # the run will go on with fewer workers
        spec = TokenizerSpec(name, path, store.digest(path), parse_special_tokens)
        definition = load(spec).definition
        fitting = candidates_for(definition)
        if trusted := next(filter(EngineChooser(spec).trusts, worth_loading(fitting, size)), None):
            try_engine(spec, trusted, None)
