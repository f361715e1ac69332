"""A text encoder: from padded ids to one layer's states and a pooled vector."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from dataprep_kit.caching.model_files import ModelFiles
from dataprep_kit.caching.row_index import POOLED, STATES
from dataprep_kit.errors import DataprepError, Place
from dataprep_kit.lazy import np
from dataprep_kit.storage import store_for
from dataprep_kit.units import listed

_DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
_BODIES = ("text_model", "language_model", "encoder", "decoder")
_FINAL_NORMS = ("final_layer_norm", "final_layernorm", "final_norm", "norm", "norm_f", "ln_f")


@dataclass(frozen=True)
class Outputs:
    """All that decides the numbers, besides the weights and the ids."""

    layer: int
    final_norm: bool
    pooling: str | None  # None for the model's own, if it has one
    mask_padding: bool
    precision: str


@dataclass(frozen=True)
class ModelSpec:
    files: ModelFiles
    outputs: Outputs
    device: str
    batch_size: int
    threads: int  # 0 leaves torch as the caller has set it


class Model:
    """For one thread at a time, which is the batcher's."""

    def __init__(self, spec: ModelSpec) -> None:
        self._torch: Any = importlib.import_module("torch")
        self._spec, self._outputs, self._place = spec, spec.outputs, Place(spec.files.name)
        if spec.threads:
            self._torch.set_num_threads(spec.threads)
        try:
            self._torch.zeros(1, device=spec.device).cpu()
        except Exception as error:  # each kind of device fails in its own way
            cause = f"--device {spec.device} cannot be used ({_brief(error)})"
            raise DataprepError(cause, "Use --device cpu, or one that this torch has.") from None
        self._model, self._has_pooler = self._load()
        takes = inspect.signature(self._model.forward).parameters
        self._extras = {"use_cache": False} if "use_cache" in takes else {}
        self._norm = _final_norm(self._model)
        self._before_norm: Any = None
        if self._norm is not None and not self._outputs.final_norm:
            self._norm.register_forward_pre_hook(self._note_input_of_norm)
        if self._norm is None and self._outputs.final_norm and self._outputs.layer != -1:
            raise DataprepError("has no final norm", "Leave --final-norm out.", self._place)

    def _load(self) -> tuple[Any, bool]:
        files = self._spec.files
        dtype = getattr(self._torch, _DTYPES[self._outputs.precision])
        safely = {"local_files_only": True, "trust_remote_code": False}
        try:
            with _quiet_transformers() as transformers:
                config = transformers.AutoConfig.from_pretrained(files.folder, **safely)
                kind, config = _text_model(transformers, config)
                model, report = kind.from_pretrained(
                    files.folder,
                    config=config,
                    dtype=dtype,
                    use_safetensors=True,
                    output_loading_info=True,
                    **safely,
                )
            if "decoder_input_ids" in inspect.signature(model.forward).parameters:
                model = model.get_encoder()
            model.to(self._spec.device).eval()
        except MemoryError:
            raise
        except Exception as error:  # transformers raises no narrower type
            fix = (
                "It must be whole, and of a kind that transformers knows: its own code is not run."
            )
            raise DataprepError(f"cannot be loaded ({_brief(error)})", fix, self._place) from None
        if any(store_for(path).stamp(path) != stamp for path, stamp in files.watched.items()):
            raise DataprepError("was changed during the run", "Run again.", self._place)
        # transformers would fill them with random numbers.
        missing = sorted(report["missing_keys"])
        if needed := [name for name in missing if "pooler." not in name]:
            cause = f"its weights lack {listed(needed, 3)}"
            raise DataprepError(cause, "Check that they belong to its config.json.", self._place)
        return model, not missing

    def _note_input_of_norm(self, module: Any, inputs: tuple[Any, ...]) -> None:
        self._before_norm = inputs[0]

    def __call__(self, items: Sequence[tuple[Any, Any]]) -> list[dict[str, Any]]:
        """Each item is a row's ids and mask."""
        torch = self._torch
        ids, mask = (
            torch.from_numpy(np.stack(rows).astype(np.int64)).to(self._spec.device)
            for rows in zip(*items)
        )
        with torch.inference_mode():
            output = self._forward(ids, mask)
            results = {STATES: self._states(output), POOLED: self._pooled(output, mask)}
            results = {name: rows.cpu() for name, rows in results.items() if rows is not None}
            if not all(
                rows.sum(-1, dtype=torch.float32).isfinite().all() for rows in results.values()
            ):
                cause = f"gave numbers that are not finite in {self._outputs.precision}"
                raise DataprepError(cause, "Use --precision fp32 or bf16.", self._place)
        return [dict(zip(results, row)) for row in zip(*results.values())]

    def _forward(self, ids: Any, mask: Any) -> Any:
        try:
            return self._model(
                input_ids=ids,
                attention_mask=mask if self._outputs.mask_padding else None,
                output_hidden_states=self._outputs.layer != -1,
                return_dict=True,
                **self._extras,
            )
        except (RuntimeError, IndexError, ValueError, TypeError, AttributeError) as error:
            if "out of memory" in str(error).lower() or "can't allocate" in str(error):
                raise MemoryError from None  # the batcher then tries fewer rows
            fix = (
                "Check that it is a text encoder, that the tokenizer is its own, and --max-length."
            )
            raise DataprepError(
                f"failed on these ids ({_brief(error)})", fix, self._place
            ) from None

    def _states(self, output: Any) -> Any:
        layer, normed = self._outputs.layer, self._outputs.final_norm
        if layer == -1:  # models differ in whether the last of `hidden_states` has the norm
            return output.last_hidden_state if normed or self._norm is None else self._before_norm
        if not -len(output.hidden_states) <= layer < len(output.hidden_states):
            fix = f"It has {len(output.hidden_states) - 1}."
            raise DataprepError(f"has no layer {layer}", fix, self._place)
        return self._norm(output.hidden_states[layer]) if normed else output.hidden_states[layer]

    def _pooled(self, output: Any, mask: Any) -> Any:
        how, last = self._outputs.pooling, output.last_hidden_state
        if how in (None, "model"):
            own = output.get("text_embeds", output.get("pooler_output"))
            if how and (own is None or not self._has_pooler):
                fix = "Use --pooling mean, first or last."
                raise DataprepError("has no pooled output of its own", fix, self._place)
            return own if self._has_pooler else None
        if how == "mean":
            total = (last.float() * mask[..., None]).sum(1)
            return (total / mask.sum(1, keepdim=True).clamp(min=1)).to(last.dtype)
        if how == "none":
            return None
        places = (mask if how == "first" else mask.cumsum(1)).argmax(1)
        return last[range(len(last)), places]


def _text_model(transformers: Any, config: Any) -> tuple[Any, Any]:
    """The class that loads only the text encoder, and its settings."""
    if config.model_type == "clip":
        config.text_config.projection_dim = config.projection_dim
        return transformers.CLIPTextModelWithProjection, config.text_config
    if "CLIPTextModelWithProjection" in (config.architectures or ()):
        return transformers.CLIPTextModelWithProjection, config
    if type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING:
        return transformers.AutoModelForTextEncoding, config
    return transformers.AutoModel, config


def _final_norm(model: Any) -> Any:
    children = dict(model.named_children())
    found = [children[name] for name in _FINAL_NORMS if name in children]
    found += [_final_norm(children[name]) for name in _BODIES if name in children]
    return next((norm for norm in found if norm is not None), None)


def _brief(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:200].rstrip(". ")


@contextmanager
def _quiet_transformers() -> Iterator[Any]:
    transformers: Any = importlib.import_module("transformers")
    logging = transformers.utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
