"""DataLoader, batches for a language model, and a run that stops and resumes."""

from functools import partial
from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from dataprep_kit import collate, mix, open_dataset
from dataprep_kit.outputs.dataset.batches import _warn_once
from support import refusal

EOS = 1
additive = partial(collate, mask="additive")
PACKED = {"seq_len": 32, "packing": "best-fit", "shards": 3}
pytestmark = [pytest.mark.filterwarnings("ignore:This DataLoader will create"), pytest.mark.torch]


def batches(loader):
    return [batch["input_ids"].tolist() for batch in loader]


def test_workers_give_the_batches_that_one_process_does(tokenized):
    data = mix([open_dataset(tokenized(format=f, **PACKED)) for f in ("mds", "parquet")], None, 203)
    data[0], data[-1]  # the workers inherit open shards
    place = {"seed": 2, "rank": 1, "world_size": 2, "start": 10}
    rows = [sample["input_ids"].tolist() for sample in data.stream(**place)]
    expected = [rows[start : start + 5] for start in range(0, len(rows), 5)]
    for workers in (0, 3):
        options = {"batch_size": 5, "num_workers": workers, "collate_fn": additive}
        for loader in (
            DataLoader(data, sampler=data.indices(**place), **options),
            DataLoader(data.stream(**place, batch_size=5), **options),
        ):
            assert len(loader) == len(expected)
            assert batches(loader) == expected


def test_megatron_rows_warn_of_their_format(tokenized):
    data = open_dataset(tokenized(format="megatron", seq_len=32))
    _warn_once.cache_clear()
    with pytest.warns(UserWarning, match="^megatron.* no document boundaries.*--format mds"):
        additive([data[n] for n in range(4)])


def test_a_spawned_worker_and_torchs_own_collation(tokenized):
    data = open_dataset(tokenized(**PACKED))
    options = {"num_workers": 1, "multiprocessing_context": "spawn"}
    loader = DataLoader(data.stream(batch_size=64), 64, **options)
    assert batches(loader) == batches(DataLoader(data, 64, sampler=data.indices()))


def test_padding_that_equals_eos_does_not_hide_the_real_one():
    packed = {"input_ids": np.array([5, 6, EOS, 7, EOS, EOS]), "seq_lengths": np.array([3, 2])}
    chat = {"input_ids": np.array([8, 9, 4, EOS]), "labels": np.array([-100, -100, 4, EOS])}
    batch = collate([packed, chat], mask="padding", tensors="numpy", pad_id=EOS)
    assert {name: array.tolist() for name, array in batch.items()} == {
        "input_ids": [[5, 6, EOS, 7, EOS, EOS], [8, 9, 4, EOS, EOS, EOS]],
        "labels": [[-100, 6, EOS, -100, EOS, -100], [-100, -100, 4, EOS, -100, -100]],
        "position_ids": [[0, 1, 2, 0, 1, 0], [0, 1, 2, 3, 0, 1]],
        "attention_mask": [[1, 1, 1, 1, 1, 0], [1, 1, 1, 1, 0, 0]],
    }
    cut = packed | {"input_ids": packed["input_ids"][:4]}
    assert "cut the lengths too" in refusal(additive, [cut], exit_code=2)


def tiny_model():
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=400, num_hidden_layers=1, **sizes))


@pytest.mark.parametrize("mask", ["additive", "documents", None])
def test_packed_documents_do_not_see_each_other(mask):
    model, ids = tiny_model(), np.arange(10, 22)
    batch = collate([{"input_ids": ids, "seq_lengths": [4, 6]}], mask)
    together = model(**batch, use_cache=False).logits[0]
    apart = [model(torch.tensor(part)[None]).logits[0] for part in (ids[:4], ids[4:10])]
    assert torch.allclose(together[:10], torch.cat(apart), atol=1e-6)
    assert together.isfinite().all()


def test_training_stops_resumes_and_sees_the_same_batches(tokenized, tmp_path):
    out, checkpoint = tokenized(format="mds", **PACKED), tmp_path / "checkpoint.pt"

    def train(steps, workers, resume=False):
        model, consumed, seen, losses = tiny_model(), 0, [], []
        optimizer = torch.optim.Adam(model.parameters(), 0.02)
        if resume:
            weights, moments, consumed = torch.load(checkpoint)
            model.load_state_dict(weights)
            optimizer.load_state_dict(moments)
        data = open_dataset(out)
        sampler = data.indices(seed=1, start=consumed)
        loader = DataLoader(data, 4, sampler=sampler, num_workers=workers, collate_fn=additive)
        for batch in islice(loader, steps):
            loss = model(**batch).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            consumed += len(batch["input_ids"])
            seen.append(batch["input_ids"].tolist())
            losses.append(loss.item())
        torch.save((model.state_dict(), optimizer.state_dict(), consumed), checkpoint)
        return seen, losses

    seen, losses = train(12, workers=0)
    before, after = train(5, workers=2), train(7, workers=1, resume=True)
    assert before[0] + after[0] == seen
    assert before[1] + after[1] == pytest.approx(losses)
    assert losses[-1] < losses[0] - 0.5
