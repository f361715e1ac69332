"""Finding a tokenizer's files, on disk or on the Hub, and its BOS and EOS in them."""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec

from dataprep_kit.digests import digest_of, digest_of_value
from dataprep_kit.errors import DataprepError, Place
from dataprep_kit.storage import store_for

DEFINITION = "tokenizer.json"
# In order of authority.
_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json", "config.json")
_LAST_RESORT = "generation_config.json"
_CONVERT = (
    "If it has only older files, convert them with transformers: "
    "AutoTokenizer.from_pretrained(NAME).save_pretrained(FOLDER)."
)


@dataclass(frozen=True)
class TokenizerFiles:
    name: str
    revision: str | None
    definition: bytes
    bos: str | int | None
    eos: str | int | None
    watched: dict[str, str | None]  # path: stamp, for all that decided the above

    @property
    def definition_digest(self) -> str:
        return digest_of(self.definition)

    @property
    def digest(self) -> str:
        return digest_of_value(self.definition_digest, self.bos, self.eos)


def find_tokenizer(name: str, revision: str | None = None) -> TokenizerFiles:
    """`name` is a tokenizer.json, a folder that holds one, or a model on the Hub."""
    path = os.path.expanduser(name)
    if os.path.exists(path):
        path = os.path.abspath(path)
        definition = os.path.join(path, DEFINITION) if os.path.isdir(path) else path
        folder = os.path.dirname(definition)
        if not os.path.isfile(definition):
            raise DataprepError(f"has no {DEFINITION}", _CONVERT, Place(name))
        return _read(os.path.basename(path), None, definition, partial(os.path.join, folder), [])
    if name.startswith((".", "/", "~")) or name.endswith(".json") or name.count("/") > 1:
        raise DataprepError("no such tokenizer file or folder", "Check the path.", Place(name))
    return _from_hub(name, revision)


def _read(
    name: str,
    revision: str | None,
    definition: str,
    locate: Callable[[str], str | None],
    also_watched: list[str],
) -> TokenizerFiles:
    store = store_for(definition)
    watched = {path: store.stamp(path) for path in (definition, *also_watched)}
    tokens: dict[str, Any] = {}
    for file in (*_SETTINGS, _LAST_RESORT):
        if len(tokens) == 2:
            break
        if (path := locate(file)) is None:
            continue
        watched[path] = store.stamp(path)
        try:
            settings = msgspec.json.decode(store.read(path) or b"{}", type=dict[str, Any])
        except (msgspec.DecodeError, UnicodeDecodeError):
            settings = _lenient_settings(path)
        for role in ("bos", "eos"):
            if (token := _token_in(settings, role)) is not None:
                tokens.setdefault(role, token)
    content = store.read(definition) or b""
    return TokenizerFiles(name, revision, content, tokens.get("bos"), tokens.get("eos"), watched)


def _lenient_settings(path: str) -> dict[str, Any]:
    """Python writes `Infinity`, and some model settings hold it."""
    import json

    try:
        return dict(json.loads(store_for(path).read(path) or b"{}"))
    except (ValueError, TypeError) as error:
        raise DataprepError(f"is not valid JSON ({error})", "Correct it.", Place(path)) from None


def _token_in(settings: dict[str, Any], role: str) -> str | int | None:
    token = settings.get(f"{role}_token")
    if token is None:
        token = settings.get(f"{role}_token_id")
    if isinstance(token, dict):
        token = token.get("content")
    if isinstance(token, list):  # every token that may end generation; the first is the plain one
        token = token[0] if token else None
    return token if isinstance(token, str | int) and token != "" else None


def _from_hub(name: str, revision: str | None) -> TokenizerFiles:
    from huggingface_hub.utils.tqdm import disable_progress_bars

    download = partial(_download, name, revision)
    with disable_progress_bars(), ThreadPoolExecutor(len(_SETTINGS) + 2) as pool:
        files = (DEFINITION, *_SETTINGS, _LAST_RESORT)
        downloads = {file: pool.submit(download, file) for file in files}
    definition = downloads[DEFINITION].result()
    if definition is None:
        raise DataprepError(f"has no {DEFINITION} on the Hub", _CONVERT, Place(name))
    snapshot = os.path.dirname(definition)
    # Another tool may move this branch in the cache, which an up-to-date check must notice.
    branch = os.path.normpath(os.path.join(snapshot, "..", "..", "refs", revision or "main"))
    commit = os.path.basename(snapshot)
    return _read(name, commit, definition, lambda file: downloads[file].result(), [branch])


def _download(name: str, revision: str | None, file: str) -> str | None:
    """The file's path in the Hugging Face cache, or None if the model has no such file."""
    from huggingface_hub import errors, hf_hub_download

    try:
        return hf_hub_download(name, file, revision=revision)
    except errors.GatedRepoError:
        cause = "is a gated model, and you have no access"
        fix = (
            f"Accept its terms at huggingface.co/{name}, then run `hf auth login` or set HF_TOKEN."
        )
    except errors.RevisionNotFoundError:
        cause, fix = f"has no revision {revision!r}", "Check --revision."
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        cause = "is neither a local path nor a model on the Hub"
        fix = "Check the name. For a private model, run `hf auth login` or set HF_TOKEN."
    except errors.LocalEntryNotFoundError as error:
        status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
        # With no answer from the Hub, a cached model has the files that are in the cache.
        if file != DEFINITION and status in (None, 403, 404):
            return None
        reason = f"the Hub answered {status}" if status else "the Hub is offline or out of reach"
        cause = f"is not a local path, its {file} is not in the Hugging Face cache, and {reason}"
        fix = "Check the name, the network and HF_HUB_OFFLINE, or give a local folder."
    except errors.EntryNotFoundError:
        return None
    except errors.HfHubHTTPError as error:
        cause = f"the Hub answered {error.response.status_code} for its {file}"
        fix = "Check HF_TOKEN, or try again later."
    raise DataprepError(cause, fix, Place(name))
