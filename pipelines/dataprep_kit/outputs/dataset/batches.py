"""`collate`: batches for a causal language model."""

import importlib
import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any, Literal, cast

import numpy as np
from numpy.typing import NDArray

from dataprep_kit.core.errors import DataprepError
from dataprep_kit.formats.access.base import Sample
from dataprep_kit.formats.base import LABEL_COLUMN, LENGTHS_COLUMN, NOT_TRAINED, TOKEN_COLUMN

POSITIONS_COLUMN = "position_ids"
Mask = Literal["additive", "documents", "padding"] | None
# Fewer rows than this may have one length by chance.
_LOOKS_PACKED = 4


class _Default(str):
    """Equal to its text, but can be told from a value that the caller passed."""


_DEFAULT_MASK = cast(Mask, _Default("documents"))


def collate(
    samples: Sequence[Sample],
    mask: Mask = _DEFAULT_MASK,
    tensors: Literal["torch", "numpy"] = "torch",
    pad_id: int = 0,
    mask_dtype: Any = None,
) -> dict[str, Any]:
    """Make a batch of samples, as a transformers model takes it.

        loader = DataLoader(data, batch_size=8, collate_fn=partial(collate, mask="additive"))
        loss = model(**next(iter(loader))).loss

    The batch has `input_ids`, `labels`, `position_ids` and, unless `mask` is None,
    `attention_mask`. Positions start again with each document of a packed row. Labels are not
    shifted. They are -100 on padding, and on each document's first token, which nothing before it
    predicts. Documents and padding are found from `seq_lengths` or `position_ids`, never from the
    ids, so a real EOS is trained on even if it is also the pad id.

    Args:
        samples: Dicts with `input_ids`, and optionally `labels`, `seq_lengths` and `position_ids`.
        mask: The kind of attention mask. Leaving it out means "documents", and warns once.
            "additive": floats of [batch, 1, length, length], which let a token see only earlier
                tokens of its own document. It is right for both eager and SDPA attention.
                It replaces the model's own mask, so a sliding window no longer applies.
            "documents": the same as booleans. Only SDPA attention reads it correctly.
            "padding": [batch, length], 1 for tokens and 0 for padding. The documents in a row
                see each other.
            None: no mask. Given `use_cache=False`, most models find the documents from
                `position_ids`. Use this with a sliding window, or with FlashAttention.
        tensors: Whether to return torch tensors or NumPy arrays.
        pad_id: The id that fills rows which are shorter than the longest.
        mask_dtype: The torch or NumPy type of an additive mask. The default is float32.
    """
    if mask not in ("additive", "documents", "padding", None) or tensors not in ("torch", "numpy"):
        fix = "mask is 'additive', 'documents', 'padding' or None. tensors is 'torch' or 'numpy'."
        raise DataprepError(f"mask={mask!r}, tensors={tensors!r} cannot be used", fix)
    if not samples or not all(TOKEN_COLUMN in sample for sample in samples):
        raise DataprepError(f"the samples have no {TOKEN_COLUMN}", "Run `dataprep tokenize` first.")
    if mask is _DEFAULT_MASK:
        _warn_once(
            "collate was given no mask, so it makes one of booleans. With eager attention, that "
            "lets the model see later tokens. Use functools.partial(collate, mask='additive'), "
            "which is right for both eager and SDPA attention."
        )
    if _packed_without_boundaries(samples):
        _warn_once(
            "megatron and formats like it store no document boundaries: to keep them, tokenize "
            "with --format mds. These rows all have one length, but no seq_lengths or "
            "position_ids, so collate takes each as one document, padding included. If the "
            "format does store them, transformers' Trainer may have removed them: give it "
            "remove_unused_columns=False."
        )
    shape = len(samples), max(len(sample[TOKEN_COLUMN]) for sample in samples)
    ids, labels = np.full(shape, pad_id, np.int64), np.full(shape, NOT_TRAINED, np.int64)
    columns = np.arange(shape[1])
    positions, is_token = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
    for row, sample in enumerate(samples):
        tokens, own_labels = sample[TOKEN_COLUMN], sample.get(LABEL_COLUMN)
        own = _positions_before_padding(sample)
        used = len(own)
        ids[row, : len(tokens)] = tokens
        labels[row, :used] = np.asarray(tokens if own_labels is None else own_labels)[:used]
        positions[row, :used] = own
        # Padding is one more document, since a token that attends to nothing would give NaN.
        positions[row, used:] = columns[: shape[1] - used]
        is_token[row, :used] = 1
    labels[positions == 0] = NOT_TRAINED
    batch: dict[str, Any] = {TOKEN_COLUMN: ids, LABEL_COLUMN: labels, POSITIONS_COLUMN: positions}
    if mask in ("additive", "documents"):
        document_starts = (columns - positions)[:, None, :, None]
        batch["attention_mask"] = (document_starts <= columns) & (columns <= columns[:, None])
    elif mask == "padding":
        batch["attention_mask"] = is_token
    library: Any = np if tensors == "numpy" else importlib.import_module("torch")
    batch = {name: library.asarray(array) for name, array in batch.items()}
    if mask == "additive":
        dtype = library.float32 if mask_dtype is None else mask_dtype
        shown, hidden = library.asarray([0, library.finfo(dtype).min], dtype=dtype)
        batch["attention_mask"] = library.where(batch["attention_mask"], shown, hidden)
    return batch


def position_ids(lengths: Any, size: int) -> NDArray[np.int64]:
    """Return each token's position in its document, for a packed row of `size` tokens.

    Padding has position 0. That keeps it recognizable without `lengths`, and it is never trained
    on, like any first token. For example, `position_ids([3, 2], 7)` is `[0, 1, 2, 0, 1, 0, 0]`.
    """
    lengths = np.asarray(lengths, np.int64)
    used = int(lengths.sum())
    if used > size or (lengths < 0).any():
        cause = f"{LENGTHS_COLUMN} add up to {used:,} in a row of {size:,} tokens"
        raise DataprepError(cause, "If you cut the ids, cut the lengths too.")
    positions = np.zeros(size, np.int64)
    positions[:used] = np.arange(used) - (lengths.cumsum() - lengths).repeat(lengths)
    return positions


def _positions_before_padding(sample: Sample) -> NDArray[np.int64]:
    size = len(sample[TOKEN_COLUMN])
    if (lengths := sample.get(LENGTHS_COLUMN)) is not None:
        return position_ids(lengths, size)[: int(np.sum(np.asarray(lengths)))]
    if sample.get(POSITIONS_COLUMN) is None:
        return np.arange(size)
    # transformers' Trainer removes seq_lengths, since the model has no argument of that name.
    given = np.asarray(sample[POSITIONS_COLUMN], np.int64)
    if len(given) != size:
        cause = f"there are {len(given):,} {POSITIONS_COLUMN} in a row of {size:,} tokens"
        raise DataprepError(cause, "If you cut the ids, cut the positions too.")
    starts = np.union1d(0, np.flatnonzero(given == 0))
    return np.trim_zeros(position_ids(np.diff(starts, append=size), size), "b")


def _packed_without_boundaries(samples: Sequence[Sample]) -> bool:
    return (
        len(samples) >= _LOOKS_PACKED
        and len({len(sample[TOKEN_COLUMN]) for sample in samples}) == 1
        and not any(LENGTHS_COLUMN in sample or POSITIONS_COLUMN in sample for sample in samples)
    )


@cache
def _warn_once(message: str) -> None:
    """Python's own filter forgets what it has shown whenever a library changes the filters."""
    warnings.warn(message, stacklevel=3)
