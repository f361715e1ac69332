"""Batches, memory, precisions and devices. The CUDA path is run on the CPU, with faults put in."""

import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import pytest
import torch
from torch.nn.attention import varlen

from dataprep_kit.core.ids import Ids
from dataprep_kit.executors.choice import open_executor
from dataprep_kit.executors.resources import Resources
from dataprep_kit.models import devices
from dataprep_kit.models.embedding import attention, embedder, trials
from dataprep_kit.models.embedding.embedder import Embedder
from dataprep_kit.models.embedding.head import Head
from dataprep_kit.models.embedding.settings import find_embedding_model
from dataprep_kit.models.embedding.spec import EmbedderSpec
from dataprep_kit.models.embedding.token_batch import TokenBatch
from dataprep_kit.models.embedding.transfers import CudaTransfers, Transfers
from dataprep_kit.models.embedding.unpadded import Unpadded, load_unpadded, plain_linear
from dataprep_kit.models.placement import memory_for, place
from dataprep_kit.models.runner import Placement
from support import manifest, refusal, write
from support.embedding_models import (
    TEXTS,
    assert_close,
    cosines,
    edit,
    embed,
    plain_model,
    stored,
    theirs,
)

LENGTHS = np.random.default_rng(0).integers(1, 100, 200)
IDS = Ids.of_lengths(np.random.default_rng(0).integers(5, 300, LENGTHS.sum()), LENGTHS)
LIKE_A_GPU = "cpu:0"  # torch computes there, and embed takes it for some other device


def spec_of(folder, device="cpu", threads=1, **changes):
    changes["placement"] = Placement(device, threads)
    return EmbedderSpec(find_embedding_model(str(folder), None), ("mean",), 0, 0, **changes)


@pytest.fixture(scope="module")
def right(bert):
    return Embedder(spec_of(bert, unpadded=False))(IDS)[0]


@pytest.fixture
def batches(monkeypatch):
    """The batches that ran. `batches.fault` may raise, or change the states."""

    class Seen(list):
        fault = staticmethod(lambda batch, states: states)

    seen, call = Seen(), Unpadded.__call__

    def recording(self, batch):
        states = seen.fault(batch, call(self, batch))
        seen.append(batch)
        return states

    monkeypatch.setattr(Unpadded, "__call__", recording)
    return seen


@pytest.fixture
def cuda(monkeypatch):
    """Streams whose copies to the host arrive only when they are waited for."""
    streams, empty, copy = {}, torch.empty, torch.Tensor.copy_

    class Stream:
        def __init__(self, device):
            self.copies, self.waits = [], 0
            streams[threading.get_ident()] = self

        def synchronize(self):
            self.waits += 1
            with torch.inference_mode():
                while self.copies:
                    copy(*self.copies.pop())

    def late_copy(target, source, non_blocking=False):
        if not non_blocking:
            return copy(target, source)
        streams[threading.get_ident()].copies.append((target, source))
        return target.fill_(7)

    def one_by_one(query, key, value, query_boundaries, key_boundaries, longest_query, longest_key):
        assert query_boundaries.dtype == torch.int32 and longest_key == key_boundaries.diff().max()
        attend = torch.nn.functional.scaled_dot_product_attention
        parts = [
            attend(*(each[start:end].transpose(0, 1) for each in (query, key, value)))
            for start, end in pairwise(query_boundaries.tolist())
        ]
        return torch.cat(parts, 1).transpose(0, 1)

    monkeypatch.setattr(torch.cuda, "Stream", Stream)
    monkeypatch.setattr(torch.cuda, "stream", lambda stream: nullcontext())
    monkeypatch.setattr(torch.cuda, "synchronize", lambda device: None)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    monkeypatch.setattr(torch.Tensor, "copy_", late_copy)
    monkeypatch.setattr(torch, "empty", lambda *a, pin_memory=False, **k: empty(*a, **k))
    monkeypatch.setattr(varlen, "varlen_attn", one_by_one)
    monkeypatch.setattr(embedder, "transfers_for", CudaTransfers)
    return streams


@pytest.mark.parametrize("threads", [1, 3])
def test_batches_are_sorted_full_and_put_back_in_order(threads, bert, right, batches):
    model = Embedder(spec_of(bert, threads=threads))
    batches.clear()
    assert_close(model(IDS)[0], right)
    assert sum(len(batch.values) for batch in batches) == LENGTHS.sum()
    assert all(len(batch.lengths) * batch.longest <= model.runner.budget.limit for batch in batches)
    assert len(batches) <= 1.3 * LENGTHS.sum() / model.runner.budget.limit + threads
    assert torch.get_num_threads() == 1


def test_two_threads_have_a_stream_each_and_wait_once(bert, right, cuda, batches):
    model = Embedder(spec_of(bert, device=LIKE_A_GPU))
    model.runner.budget.limit = model.runner.budget.max_cost = 2000
    together = threading.Barrier(2)
    cuda.clear()

    def run(_):
        together.wait()
        return model(IDS)[0]

    with ThreadPoolExecutor(2) as pool:
        for vectors in pool.map(run, range(2)):
            assert_close(vectors, right)
    assert len(batches) > 10 and [stream.waits for stream in cuda.values()] == [1, 1]


@pytest.mark.parametrize("kernel", [None, lambda query, *_: query], ids=["absent", "wrong"])
def test_fused_attention_is_used_only_where_it_works(kernel, bert, right, cuda, monkeypatch):
    arguments = (Transfers(LIKE_A_GPU), torch.float32, 4, 8)
    assert attention.choose(*arguments, has_bias=False) is attention.fused
    assert attention.choose(*arguments, has_bias=True) is attention.padded
    monkeypatch.setattr(varlen, "varlen_attn", kernel)
    assert attention.choose(*arguments, has_bias=False) is attention.padded
    assert_close(Embedder(spec_of(bert, device=LIKE_A_GPU))(IDS)[0], right)


@pytest.mark.parametrize("enabled", [True, False])
def test_cudnn_attention_is_off_only_while_a_batch_is_issued(enabled, bert, cuda, batches, request):
    backend, seen = torch.backends.cuda, set()
    request.addfinalizer(partial(backend.enable_cudnn_sdp, backend.cudnn_sdp_enabled()))
    backend.enable_cudnn_sdp(enabled)
    batches.fault = lambda batch, states: seen.add(backend.cudnn_sdp_enabled()) or states
    Embedder(spec_of(bert, device=LIKE_A_GPU))(IDS)
    assert seen == {False} and backend.cudnn_sdp_enabled() == enabled


def test_padded_attention_with_a_bias(tmp_path):
    spec = spec_of(plain_model(tmp_path / "m", "MPNetModel"))
    right = Embedder(replace(spec, unpadded=False))(IDS)[0]
    assert_close(Embedder(replace(spec, placement=Placement(LIKE_A_GPU)))(IDS)[0], right)


@pytest.mark.parametrize("attend", [attention.fused, attention.padded])
def test_a_batch_reads_nothing_back_from_the_device(attend, bert, monkeypatch):
    """Meta tensors have no values, so whatever would wait for a GPU fails on them."""
    monkeypatch.setattr(attention, "choose", lambda *_: attend)
    transfers = Transfers("meta")
    body = load_unpadded(spec_of(bert).model.files, torch.float16, transfers, plain_linear)
    head = Head(("cls", "max", "mean", "weightedmean", "lasttoken"), 2, (), "meta")
    vectors = head(body(batch := TokenBatch(IDS, transfers)), batch)
    assert (vectors.shape, vectors.dtype) == ((200, 5 * 32), torch.float32)


def test_running_out_of_memory_splits_the_batch_and_the_budget_recovers(bert, right, cuda, batches):
    model, room = Embedder(spec_of(bert, device=LIKE_A_GPU)), 700

    def short_of_memory(batch, states):
        if len(batch.values) > room:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return states

    batches.fault = short_of_memory
    assert_close(model(IDS)[0], right)
    assert room / 2 < (low := model.runner.budget.limit) < 2 * room
    room = 10**6
    for _ in range(5):
        model(IDS)
    assert model.runner.budget.limit > 2 * low
    room = 50
    assert "even with one text at a time" in refusal(model, IDS, exit_code=2)


@pytest.mark.parametrize(("device", "callers"), [(LIKE_A_GPU, 2), ("cpu", 1)])
def test_one_lane_does_not_starve_another_of_memory(device, callers, bert, right, batches):
    model, memory = Embedder(spec_of(bert, device=device, threads=2)), threading.Lock()

    def room_for_one_batch(batch, states):
        if not memory.acquire(blocking=False):
            raise torch.OutOfMemoryError
        time.sleep(0.05)
        memory.release()
        return states

    batches.fault = room_for_one_batch
    with ThreadPoolExecutor(callers) as pool:
        for vectors, _ in pool.map(model, [IDS.take(np.arange(16))] * callers):
            assert_close(vectors, right[:16])


@pytest.mark.parametrize("fp32_fits", [True, False])
def test_a_row_that_overflows_in_half_precision_is_redone(fp32_fits, model, batches, tmp_path):
    def overflowing(batch, states):
        if states.dtype == torch.float16:
            states[torch.from_numpy(batch.lengths == 3)] = torch.nan
        elif batch.send.__self__.device == LIKE_A_GPU and not fp32_fits:
            raise torch.OutOfMemoryError
        return states

    batches.fault = overflowing
    summary = embed(TEXTS, tmp_path, model, precision="fp16", device=LIKE_A_GPU)
    assert "redid 1 text in fp32, since fp16 overflowed" in summary.warnings
    vectors, right = stored(tmp_path / "out"), theirs(model)
    assert_close(vectors[[TEXTS.index("x")]], right[[TEXTS.index("x")]], 1e-5)
    assert cosines(vectors, right).min() > 0.999 and np.abs(vectors - right).max() > 1e-5


def test_a_vector_that_is_not_finite_in_fp32_is_a_bad_record(model, batches, tmp_path):
    batches.fault = lambda batch, states: states / torch.tensor(batch.lengths != 3)[:, None, None]
    assert "in.jsonl, line 15: its vector" in refusal(embed, TEXTS, tmp_path, model)
    assert embed(TEXTS, tmp_path, model, on_error="skip").rejected == 1
    assert_close(stored(tmp_path / "out"), theirs(model, [t for t in TEXTS if t != "x"]))


def test_bf16_on_a_cpu(model, tmp_path):
    summary = embed(TEXTS[:3], tmp_path, model, precision="bf16")
    assert 0.99 < cosines(stored(tmp_path / "out"), theirs(model, TEXTS[:3])).min() < 0.9999999
    assert bool(summary.warnings) != devices.is_native("bf16", "cpu")


@pytest.mark.parametrize(("error", "chosen"), [(0.0, "bf16"), (0.1, "fp16")])
def test_auto_takes_the_fastest_whose_worst_row_is_close(error, chosen, bert, monkeypatch):
    def timed(spec, ids, dimensions):
        vectors = np.tile([1.0, 0.0], (9, 1))
        if spec.precision == "bf16":
            vectors[4] = np.cos(error), np.sin(error)
        return vectors, {"fp32": 4, "fp16": 2, "bf16": 1, "int8": 5}[spec.precision]

    monkeypatch.setattr(trials, "_timed", timed)
    monkeypatch.setattr(devices, "is_native", lambda *_: True)
    precision, reason = trials.choose_precision(spec_of(bert), IDS, None)
    assert (
        precision == chosen and f"bf16 ran at 4.0x with worst cosine {np.cos(error):.4f}" in reason
    )


@pytest.mark.parametrize(
    ("config", "on_a_recent_gpu", "on_an_old_gpu"),
    [
        ({}, "fp16", "fp16"),
        ({"dtype": "bfloat16"}, "bf16", "fp32"),
        ({"dtype": None, "torch_dtype": "bfloat16"}, "bf16", "fp32"),
        ({"model_type": "gemma3_text"}, "bf16", "fp32"),
        ({"model_type": "t5"}, "bf16", "fp32"),
    ],
)
def test_the_default_precision(config, on_a_recent_gpu, on_an_old_gpu, bert, tmp_path, monkeypatch):
    edit(shutil.copytree(bert, tmp_path / "m") / "config.json", **config)
    overflows = spec_of(tmp_path / "m").model.files.overflows_fp16
    assert devices.default_precision("cpu", overflows) == "fp32"
    for capability, right in ((8, on_a_recent_gpu), (7, on_an_old_gpu)):
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _, c=capability: (c, 0))
        assert devices.default_precision("cuda", overflows) == right


def test_auto_says_what_it_chose(model, tmp_path):
    summary = embed(TEXTS, tmp_path, model, precision="auto")
    assert "against fp32 on 16 rows" in summary.precision_reason
    assert manifest(tmp_path / "out")["vectors"]["precision"] == summary.precision
    assert cosines(stored(tmp_path / "out"), theirs(model)).min() >= 0.999


@pytest.mark.parametrize(
    ("gpus", "mps", "device"), [(2, True, "cuda"), (0, True, "mps"), (0, False, "cpu")]
)
def test_auto_prefers_cuda_then_mps(gpus, mps, device, monkeypatch):
    monkeypatch.setattr(devices, "count_gpus", lambda: gpus)
    monkeypatch.setattr(devices, "has_mps", lambda: mps)
    arguments = (10**9, 9, open_executor(Resources(0, 10**10)))
    assert place("auto", *arguments).device == device
    if not gpus:
        assert "finds no GPU" in refusal(place, "cuda", *arguments, exit_code=2)


@pytest.mark.parametrize(
    ("memory", "tasks", "workers"), [(8e9, 99, 4), (1.5e9, 99, 2), (8e9, 1, 1)]
)
def test_fewer_workers_have_more_threads(memory, tasks, workers, bert, monkeypatch):
    monkeypatch.setattr("dataprep_kit.executors.resources.usable_cores", lambda: 4)
    with closing(open_executor(Resources(4, int(memory)))) as executor:
        needed = memory_for(spec_of(bert).model.files.weights)
        threads = place("cpu", needed, tasks, executor).threads
        assert (executor.workers, threads) == (workers, 4 // workers)


@pytest.mark.parametrize("options", [{}, {"precision": "auto", "dtype": "int8"}], ids=str)
def test_an_accelerator_is_fed_by_workers_that_never_import_torch(options, model, tmp_path):
    code = "import sys\ndef no_torch(table):\n  assert 'torch' not in sys.modules\n  return table"
    check = write(tmp_path / "check.py", code)
    options = {"device": LIKE_A_GPU, "workers": 2, "stage": f"{check}:no_torch", **options}
    embed(TEXTS, tmp_path, model, **options)
    assert cosines(stored(tmp_path / "out").astype(np.float32), theirs(model)).min() > 0.999


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("kind", ["BertModel", "MPNetModel", "LlamaForCausalLM"])
@pytest.mark.parametrize("precision", [None, "fp32", "bf16", "auto"])
def test_on_a_gpu(kind, precision, tmp_path):
    folder = plain_model(tmp_path / "m", kind)
    summary = embed(TEXTS, tmp_path, folder, device="auto", precision=precision, workers=None)
    assert summary.device == "cuda" and (precision or summary.precision == "fp16")
    least = {"fp32": 0.99999, "fp16": 0.999, "bf16": 0.99}[summary.precision]
    assert cosines(stored(tmp_path / "out"), theirs(folder)).min() > least


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_a_recent_gpu_has_fused_attention():
    works = attention.fused_works(CudaTransfers("cuda"), torch.float16, 12, 32)
    assert works == (torch.cuda.get_device_capability()[0] >= 8)


def test_the_fp32_copy_gives_way_when_it_leaves_no_room(bert, right, batches):
    model = Embedder(spec_of(bert, device=LIKE_A_GPU, precision="fp16"))

    def crowded(batch, states):
        if states.dtype == torch.float16 and model._in_fp32:
            raise torch.OutOfMemoryError
        return states * torch.nan if states.dtype == torch.float16 else states

    batches.fault = crowded
    for _ in range(2):
        assert_close(model(IDS.take(np.arange(4)))[0], right[:4])


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_a_gpu_masks_the_last_token_of_a_multi_query_model(tmp_path):
    folder = plain_model(tmp_path / "m", "LlamaForCausalLM", num_key_value_heads=1)
    spec, ids = replace(spec_of(folder), modes=("lasttoken",)), IDS.values[:105]
    ids = Ids.of_lengths(ids, [65, 40])
    assert_close(
        Embedder(replace(spec, placement=Placement("cuda")))(ids)[0], Embedder(spec)(ids)[0]
    )
