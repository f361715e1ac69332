"""Calling a transformers model on one batch."""

from __future__ import annotations

import inspect
from contextlib import nullcontext
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention


class Forward:
    def __init__(self, model: Any, device: str) -> None:
        takes = inspect.signature(model.forward).parameters
        self._model, self._on_cpu = model, device == "cpu"
        self._extras = {"use_cache": False} if "use_cache" in takes else {}

    def __call__(self, **inputs: Any) -> Any:
        with nullcontext() if self._on_cpu else _SeparateHeads():
            return self._model(**inputs, **self._extras)


class _SeparateHeads(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Copies keys and values that all heads share in memory, as in multi-query models.

    Given those, CUDA's memory-efficient attention masks the last token wrongly, and silently,
    when a text is one token longer than a multiple of its block.
    """

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        named = dict(kwargs or {})
        if function is scaled_dot_product_attention:
            args = (*map(_separate, args[:3]), *args[3:])
            named |= {name: _separate(named[name]) for name in ("key", "value") if name in named}
        return function(*args, **named)


def _separate(tensor: Any) -> Any:
    return tensor.contiguous() if 0 in tensor.stride() else tensor
