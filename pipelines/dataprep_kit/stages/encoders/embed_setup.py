"""The part of `embed` that needs the model. An up-to-date rerun never imports it."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec

from dataprep_kit.core.manifest import Manifest
from dataprep_kit.core.summary import Summary
from dataprep_kit.core.tables.rows import Rows
from dataprep_kit.core.units import listed
from dataprep_kit.models.embedding.plan import require_extra, vectors_made_by
from dataprep_kit.models.embedding.texts import Texts
from dataprep_kit.models.trust import Trust
from dataprep_kit.stages.encoders.add_vectors import AddVectors, with_null_vectors, with_tokens
from dataprep_kit.stages.encoders.embedding_model_setup import EmbeddingModelSetup
from dataprep_kit.stages.encoders.vector_work import VectorWork
from dataprep_kit.stages.filters.length import NotEmpty
from dataprep_kit.stages.setup import Context, Prepared, Run

if TYPE_CHECKING:
    from dataprep_kit.stages.encoders.embed import Embed

_SAMPLE_ROWS = 128


class EmbedSetup(EmbeddingModelSetup):
    stage: Embed

    def __init__(self, stage: Embed, run: Run) -> None:
        require_extra()
        self._work = VectorWork(stage, run)
        super().__init__(stage, run, Trust.of(stage))
        model = self._plan.model
        self._work.uses(model.files, model.digest, self.warnings, may_be_apart=True)
        named = [name for name, text in model.prompts.items() if text and name != "query"]
        if not self._plan.prompt and named and stage.prompt is stage.prompt_name is None:
            self.warnings.append(f"no prompt was used; --prompt-name takes {listed(named)}")
        self.warnings += model.warnings

    def prepare(self, context: Context) -> Prepared:
        if self._run.checked:
            return self._prepare_checking(self._run.checked, context)
        stage, plan, executor = self.stage, self._plan, context.executor
        placement, precision = self._work.place(context)
        texts, cache = self._texts(context), self._work.cache
        spec = plan.spec(texts.added, precision, placement)
        draw = partial(context.sample, partial(_ids_of_rows, stage.column, texts), _SAMPLE_ROWS)
        dimensions = stage.dimensions or plan.model.dimensions
        decided = self._work.decide(context, spec, draw, dimensions, plan.normalize)
        spec = replace(spec, precision=decided.precision)
        # Every worker is asked, so that they all load the model at the same time.
        full = executor.gather([partial(placement.call, spec.dimensions)] * executor.started)[0]
        vectors = plan.vectors(full, decided.precision, decided.scale)
        engine = self._engine
        return Prepared(
            AddVectors(stage.column, texts, spec, vectors, plan.normalize, cache).run_rows,
            vectors=vectors,
            costly=True,
            runs_model=True,
            also_depends_on=(
                engine.name,
                engine.version,
                decided.precision,
                decided.scale,
                texts.room,
            ),
            libraries=("tokenizers",),
            # Their versions redo nothing: vectors agree only to a tolerance, and are costly.
            other_libraries=(
                "torch",
                "transformers",
                *["onnxruntime"] * (spec.precision == "int8"),
            ),
            notes={"engine": engine.name, "engine_reason": engine.reason},
        )

    def _prepare_checking(self, checked: Manifest, context: Context) -> Prepared:
        """Vectors by the plainest way: `tokenizers`, transformers, fp32 and no cache."""
        plan, column = self._plan, self.stage.column
        recorded = vectors_made_by(checked, plan.model.name, plan.model.digest)
        vectors = msgspec.structs.replace(recorded, dtype="fp32", scale=None)
        if context.preview and not self._work.rejected_a_vector():
            stand_in = partial(_add_null_vectors, column, self._texts(context))
            return Prepared(stand_in, vectors=vectors, costly=True)
        placement, _ = self._work.place(context)
        texts = self._texts(context)
        spec = replace(plan.spec(texts.added, "fp32", placement), unpadded=False)
        exact = AddVectors(column, texts, spec, vectors, plan.normalize, None)
        return Prepared(exact.run_rows, vectors=vectors, costly=True, runs_model=True)

    def report(self, summary: Summary) -> None:
        super().report(summary)
        self._work.report(summary)


def _ids_of_rows(column: str, texts: Texts, rows: Rows) -> list[Any]:
    rows, ids, _ = with_tokens(column, texts, rows)
    return [ids.document(number) for number in range(len(rows))]


def _add_null_vectors(column: str, texts: Texts, rows: Rows) -> Rows:
    """Keeps the rows that `AddVectors` would, without the model."""
    if texts.added.prefix or texts.added.suffix:  # then every text has tokens
        rows = NotEmpty(column).run_rows(rows)
    else:
        rows = with_tokens(column, texts, rows)[0]
    return with_null_vectors(rows)
