"""Any encoder or decoder that transformers knows, on rows that are padded at their ends.

Padding there leaves every token the position that it has in a batch of one.
"""

from __future__ import annotations

import inspect
from typing import Any

import torch

from dataprep_kit.caching.loading import load_transformer
from dataprep_kit.caching.model_files import ModelFiles
from dataprep_kit.embedding.batch import Batch
from dataprep_kit.embedding.unpadded import NewLinear, plain_linear


class General:
    pads = True

    def __init__(
        self, files: ModelFiles, precision: str, device: str, new_linear: NewLinear
    ) -> None:
        self._model, _ = load_transformer(files, precision, device)
        self.vocab_size: int = self._model.get_input_embeddings().weight.shape[0]
        padding = getattr(self._model.config, "pad_token_id", None)
        self._padding = padding if type(padding) is int and 0 <= padding < self.vocab_size else 0
        takes = inspect.signature(self._model.forward).parameters
        self._extras = {"use_cache": False} if "use_cache" in takes else {}
        if new_linear is not plain_linear:
            for module in self._model.modules():
                if type(module) is torch.nn.Linear:
                    module.forward = new_linear(module.weight, module.bias)
                elif type(module).__name__ == "Conv1D":  # GPT-2's, which is transposed
                    module.forward = new_linear(module.weight.T, module.bias)

    def __call__(self, batch: Batch) -> Any:
        ids = batch.padded(batch.ids).masked_fill(~batch.mask, self._padding)
        output = self._model(input_ids=ids, attention_mask=batch.mask.long(), **self._extras)
        return output.last_hidden_state
