"""Finding a model's settings and safetensors weights, and their digest, without torch."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from dataprep_kit.digests import digest_of, digest_of_value
from dataprep_kit.errors import DataprepError, Place
from dataprep_kit.storage import store_for, writable_store
from dataprep_kit.storage.local import user_cache
from dataprep_kit.tokens.files import NoAnswer, download, not_cached
from dataprep_kit.urls import without_secrets

_CONFIG, _WEIGHTS, _SHARDED = "config.json", "model.safetensors", "model.safetensors.index.json"
_LAYER_COUNTS = ("encoder_layers", "num_hidden_layers", "num_layers", "n_layer", "n_layers")
# Saving a model again changes these, and nothing that it computes.
_INCIDENTAL = ("transformers_version", "_name_or_path")
_ONLY_SAFETENSORS = (
    "Other weights are pickles, which can run code. If you trust them, convert them: "
    "AutoModel.from_pretrained(NAME).save_pretrained(FOLDER)."
)


@dataclass(frozen=True)
class ModelFiles:
    name: str
    folder: str
    digest: str
    layers: int | None
    watched: dict[str, str | None] = field(compare=False)


def read_settings(path: str | None) -> dict[str, Any]:
    try:
        return dict(json.loads((path and store_for(path).read(path)) or b"{}"))
    except (ValueError, TypeError) as error:
        cause = f"is not valid JSON ({error})"
        raise DataprepError(cause, "Correct it.", Place(path or "")) from None


def find_model(name: str, revision: str | None) -> ModelFiles:
    """`name` is a folder, or a model on the Hub."""
    path, place = os.path.expanduser(name), Place(without_secrets(name))
    locate: Callable[[str], str | None]
    if os.path.isdir(path):
        name, locate = os.path.basename(os.path.abspath(path)), partial(_in_folder, path)
    elif os.path.exists(path) or name.startswith((".", "/", "~")) or name.count("/") > 1:
        raise DataprepError("is not a model's folder", "Check the path.", place)
    else:
        locate = _OnHub(name, revision).locate
    if (config := locate(_CONFIG)) is None:
        raise DataprepError(f"has no {_CONFIG}", "Name a transformers model.", place)
    settings = read_settings(config)
    weights = _weights(locate, place)
    for other in ("transformers_weights", "quantization_config"):
        if settings.get(other):
            cause = f"has {other} in its {_CONFIG}, which is not supported"
            raise DataprepError(cause, "Use a model with plain safetensors weights.", place)
    if os.path.exists(os.path.join(folder := os.path.dirname(config), "adapter_config.json")):
        raise DataprepError("has an adapter", "Merge it into the weights first.", place)
    watched = {file: store_for(file).stamp(file) for file in (config, *weights)}
    shaping = {key: value for key, value in settings.items() if key not in _INCIDENTAL}
    digests = [_remembered_digest(file, watched[file]) for file in weights]
    text = settings.get("text_config") or settings
    counts = (text.get(key) for key in _LAYER_COUNTS) if isinstance(text, dict) else ()
    layers = next((count for count in counts if type(count) is int), None)
    return ModelFiles(name, folder, digest_of_value(shaping, digests), layers, watched)


def _in_folder(folder: str, file: str) -> str | None:
    return path if os.path.isfile(path := os.path.abspath(os.path.join(folder, file))) else None


class _OnHub:
    def __init__(self, name: str, revision: str | None) -> None:
        self._name, self._revision = name, revision
        self._snapshot: str | None = None

    def locate(self, file: str) -> str | None:
        """The first file settles the commit, and what is cached of it needs no request."""
        if self._snapshot and (cached := _in_folder(self._snapshot, file)):
            return cached
        if self._snapshot and file == _WEIGHTS and _in_folder(self._snapshot, _SHARDED):
            return None
        try:
            path = download(self._name, self._revision, file)
        except NoAnswer as silence:
            if file == _WEIGHTS:  # they may be in shards
                return None
            missing = _WEIGHTS if file == _SHARDED else file
            raise not_cached(self._name, missing, str(silence)) from None
        if path and os.path.dirname(path) != (self._snapshot or os.path.dirname(path)):
            cause = "changed on the Hub while it was being fetched"
            raise DataprepError(cause, "Run the command again.", Place(self._name))
        self._snapshot = self._snapshot or (path and os.path.dirname(path))
        return path


def _weights(locate: Callable[[str], str | None], place: Place) -> list[str]:
    if whole := locate(_WEIGHTS):
        return [whole]
    shards = read_settings(locate(_SHARDED)).get("weight_map")
    if not shards or not isinstance(shards, dict):
        raise DataprepError(f"has no {_WEIGHTS}", _ONLY_SAFETENSORS, place)
    paths = []
    for name in sorted(set(map(str, shards.values()))):
        if not name.endswith(".safetensors") or "/" in name:
            raise DataprepError(f"lists {name!r} among its weights", _ONLY_SAFETENSORS, place)
        if (path := locate(name)) is None:
            raise DataprepError(f"lacks {name}", "Download or copy it again.", place)
        paths.append(path)
    return paths


def _remembered_digest(path: str, stamp: str | None) -> str:
    """Kept in the user's cache folder, so that gigabytes are hashed once."""
    folder = user_cache("weights-1")
    note = os.path.join(folder, digest_of(os.fsencode(f"{os.path.realpath(path)}\0{stamp}")))
    store = writable_store(folder)
    with suppress(OSError, ValueError):
        if len(known := (store.read(note) or b"").decode()) == len(digest_of()):
            return bytes.fromhex(known).hex()
    digest = store.digest(path)
    with suppress(OSError):  # a read-only home is no reason to stop
        store.make_folder(folder)
        with store.create(note, folder, durable=False) as sink:
            sink.write(digest.encode())
    return digest
