"""An output's model and job, from its manifest, for checking it.

The vectors come by the plainest way: the `tokenizers` library, transformers, fp32 and no store.
"""

from __future__ import annotations

import math
from dataclasses import fields, replace
from typing import TYPE_CHECKING

import msgspec

from dataprep_kit.commands.embed import EmbedOptions, pipeline_of, require_extra
from dataprep_kit.embedding.plan import Plan
from dataprep_kit.embedding.settings import find_embedding_model
from dataprep_kit.embedding.texts import ends_of
from dataprep_kit.errors import DataprepError, Place
from dataprep_kit.stages.embed import Embed
from dataprep_kit.tokens.engines import Reference

if TYPE_CHECKING:
    from dataprep_kit.jobs.job import Job
    from dataprep_kit.output.manifest import Manifest, Vectors

_LEAST_COSINE = {"fp32": 0.99999, "fp16": 0.999, "bf16": 0.99, "int8": 0.9}
_MEMORY = 1 << 32


def model_digest(name: str, revision: str | None = None) -> str:
    """What `Vectors.digest` would be. It covers the weights, the tokenizer and the settings."""
    return find_embedding_model(name, revision).digest


def least_cosine(vectors: Vectors) -> float:
    """Between a stored vector and the reference's, once both went through `as_stored` and back."""
    least = _LEAST_COSINE[vectors.precision]
    if vectors.dtype == "bits":  # an angle flips its share of the signs, and chance a few more
        flipped = 2 * math.acos(least) / math.pi + 2 / vectors.dimensions
        return 1 - 2 * flipped
    return min(least, 0.999) if vectors.dtype == "int8" else least


def plan_of(manifest: Manifest, model: str, revision: str | None) -> Plan:
    """Refuses a model that is not the output's."""
    require_extra()
    assert manifest.vectors
    found = find_embedding_model(model, revision)
    if found.digest != manifest.vectors.digest:
        cause = f"is not the model that made these vectors, {manifest.vectors.model}"
        raise DataprepError(cause, "Name that one, as it was then.", Place(model))
    known = {field.name for field in fields(EmbedOptions)}
    given = {name: value for name, value in manifest.options.items() if name in known}
    given["model"] = model
    return Plan(EmbedOptions((), "unused", **given), found)


def reference_job(
    manifest: Manifest,
    model: str,
    revision: str | None = None,
    device: str = "cpu",
    memory: int = _MEMORY,
) -> Job:
    """Its stages give the output's rows again, with `embedding` as float32 before storing.

    This loads the tokenizer, but not torch: the model is loaded where the stages run.
    """
    plan = plan_of(manifest, model, revision)
    assert manifest.vectors
    ends = ends_of(plan.tokenizer, plan.prompt)
    texts = plan.texts(plan.tokenizer, Reference.name, ends, memory)
    spec = replace(plan.spec(ends, "fp32", device, threads=1), unpadded=False)
    vectors = msgspec.structs.replace(manifest.vectors, dtype="fp32", scale=None)
    pipeline = pipeline_of(plan.options)
    embed = Embed(pipeline.text_column, texts, spec, vectors, plan.normalize, None)
    job = plan.job(pipeline, manifest.options, texts, embed, None)
    return replace(job, reading=replace(job.reading, piece_size=manifest.piece_size))
