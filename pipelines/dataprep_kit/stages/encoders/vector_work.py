"""What the stages that embed share on the driver: their cache, their decisions and their report."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from dataprep_kit.core.errors import DataprepError, SourceLocation, missing_extra
from dataprep_kit.core.manifest import REJECTED
from dataprep_kit.core.summary import EmbedSummary, Summary
from dataprep_kit.core.units import MB, counted
from dataprep_kit.formats.vectors import INT8_LIMIT
from dataprep_kit.models import devices
from dataprep_kit.models.embedding import trials
from dataprep_kit.models.embedding.cache import EmbeddingCache
from dataprep_kit.models.files import ModelFiles
from dataprep_kit.models.placement import memory_for
from dataprep_kit.models.runner import Placement
from dataprep_kit.outputs.workspace import Workspace
from dataprep_kit.stages.encoders.add_vectors import EMBEDDED, NOT_FINITE, REDONE, REUSED
from dataprep_kit.stages.encoders.decisions import (
    Decisions,
    options_digest,
    read_decisions,
    save_decisions,
)
from dataprep_kit.stages.model_setup import ModelPlacer
from dataprep_kit.stages.setup import Context, Run
from dataprep_kit.storage import is_url, store_for
from dataprep_kit.storage.content.folder import Folder

if TYPE_CHECKING:
    from dataprep_kit.stages.encoders.embed import Embed
    from dataprep_kit.stages.encoders.embed_media import EmbedsMedia

_Result = TypeVar("_Result")
_RUN_STORE = "vectors"  # in the workspace, until the run is done
# Workers write to a cache one at a time, more slowly than an accelerator runs a model this small.
_SMALL_MODEL = 1000 * MB


class VectorWork:
    """A setup makes one, and calls `uses`, `place` and `decide` in that order."""

    def __init__(self, stage: Embed | EmbedsMedia, run: Run) -> None:
        if stage.precision == "int8" and not run.checked:
            if run.device not in ("auto", "cpu"):
                fix = "Use fp16, or --device cpu."
                raise DataprepError("--precision int8 runs only on a CPU", fix)
            if not trials.has_int8():
                raise missing_extra("--precision int8", "int8")
        self._stage, self._run = stage, run
        self.cache = None if run.checked else _cache_for(stage.cache, run)

    def uses(
        self, files: ModelFiles, digest: str, warnings: list[str], may_be_apart: bool = False
    ) -> None:
        """`digest` covers all of the model that shapes a vector. See `ModelPlacer` for the last."""
        self._files, self._digest, self._warnings = files, digest, warnings
        self._placer = ModelPlacer(self._run, memory_for(files.weights), warnings, may_be_apart)

    def place(self, context: Context) -> tuple[Placement, str]:
        """Where the model runs, and its precision, which may still be "auto"."""
        if self._run.checked:
            return self._placer.place(context), "fp32"
        if self.cache and self.cache.lasting:
            Folder.open(self.cache.folder, create=True)  # refused now, if it is something else
        self._earlier = None
        if not self._run.force:
            self._earlier = read_decisions(self._run.output, context.options, self._digest)
        precision = self._earlier.precision if self._earlier else self._stage.precision
        placement = self._placer.place(context, "cpu" if precision == "int8" else None)
        is_small = sum(map(os.path.getsize, self._files.weights)) < _SMALL_MODEL
        if placement.apart and is_small and self.cache and not self.cache.lasting:
            self.cache = None
        if precision is None:
            ask = partial(devices.default_precision, placement.device, self._files.overflows_fp16)
            precision = _asked(context, placement, ask)
        return placement, precision

    def decide(
        self,
        context: Context,
        spec: trials.Spec,
        draw: Callable[[], list[Any]],
        dimensions: int | None,
        normalize: bool,
    ) -> Decisions:
        """Settle the precision under "auto", and the scale of int8. `draw` gives a sample."""
        decided = self._earlier or self._try(context, spec, draw, dimensions, normalize)
        save_decisions(context.workspace, decided)
        self._device, self._precision = device, precision = spec.placement.device, decided.precision
        self._limited = context.limited or bool(context.options.get("limit"))
        warning = f"{device} only emulates {precision}, so fp32 may be much faster"
        if precision in ("bf16", "fp16") and warning not in self._warnings:
            native = _asked(context, spec.placement, partial(devices.is_native, precision, device))
            self._warnings += [] if native else [warning]
        return decided

    def _try(
        self,
        context: Context,
        spec: trials.Spec,
        draw: Callable[[], list[Any]],
        dimensions: int | None,
        normalize: bool,
    ) -> Decisions:
        is_auto, has_scale = spec.precision == "auto", self._stage.dtype == "int8"
        precision = "fp32" if is_auto else spec.precision
        digest = options_digest(context.options, self._digest)
        decided = Decisions(options=digest, precision=precision)
        if not is_auto and not has_scale:
            return decided
        if not (sample := draw()):  # the run will fail, and say why; the next must decide afresh
            return Decisions(options="", precision=precision, scale=1 / INT8_LIMIT)
        if is_auto:
            trial = partial(trials.choose_precision, spec, sample, dimensions)
            decided.precision, decided.reason = _asked(context, spec.placement, trial)
        if has_scale:
            spec = replace(spec, precision=decided.precision)
            scale = partial(trials.choose_scale, spec, sample, dimensions, normalize)
            decided.scale = _asked(context, spec.placement, scale)
        return decided

    def rejected_a_vector(self) -> bool:
        """The list is not trusted for which rows those were: the model finds them again."""
        checked, path = self._run.checked, os.path.join(self._run.output, REJECTED)
        if not (checked and checked.counts.rejected and store_for(path).info(path)):
            return False
        with store_for(path).open(path) as lines:
            return any(NOT_FINITE.encode() in line for line in lines)

    def report(self, summary: Summary) -> None:
        if redone := summary.events.get(REDONE):
            texts = counted(redone, "text")
            summary.warnings.append(f"redid {texts} in fp32, since {self._precision} overflowed")
        if isinstance(summary, EmbedSummary):
            summary.device = self._device
            if not self._limited:
                summary.embedded = summary.events.get(EMBEDDED, 0)
                summary.reused = summary.events.get(REUSED, 0)
        # The run is done, so its own cache goes, as does one that a killed run has left.
        shutil.rmtree(_own_cache(self._run).folder, ignore_errors=True)


def _asked(context: Context, placement: Placement, call: Callable[[], _Result]) -> _Result:
    """The result of a call that needs the model's device."""
    return context.executor.gather([partial(placement.call, call)])[0]


def _cache_for(folder: str | None, run: Run) -> EmbeddingCache:
    if folder is None:
        return _own_cache(run)
    path = os.path.expanduser(folder)
    if is_url(path) or not path:
        raise DataprepError("--cache must be a local folder", "Give its path.")
    real, output = os.path.realpath(path), os.path.realpath(run.output)
    if os.path.commonpath([real, output]) in (real, output):
        cause = "--cache and -o cannot lie one within the other"
        raise DataprepError(cause, "Put it beside the output.", SourceLocation(path))
    # In a folder of its own, which pruning a store at the same path leaves alone.
    lasting = EmbeddingCache(os.path.join(real, "vectors"), lasting=True)
    return _own_cache(run) if run.force else lasting


def _own_cache(run: Run) -> EmbeddingCache:
    """The one that lasts only until the run is done, for texts that repeat."""
    if is_url(run.output) or run.resources.on_ray:
        return EmbeddingCache(store_for(run.output).canonical(run.output), on_each_machine=True)
    return EmbeddingCache(os.path.abspath(Workspace(run.output).path(_RUN_STORE)))
