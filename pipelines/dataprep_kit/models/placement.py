"""Where a run's models go: on which device, in how many workers, and on how many cores in each."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from dataprep_kit.core.errors import DataprepError
from dataprep_kit.core.units import MB
from dataprep_kit.executors.resources import Resources
from dataprep_kit.models import devices
from dataprep_kit.models.runner import Placement, begin_run, end_run

if TYPE_CHECKING:
    from dataprep_kit.executors.base import Executor

_BESIDES_WEIGHTS = 600 * MB  # torch, the tokenizer and a batch
_COPIES = 2  # weights stored in half precision double in fp32


def memory_for(weights: Iterable[str]) -> int:
    """The bytes that a worker needs to run torch models from these weight files."""
    return _BESIDES_WEIGHTS + _COPIES * sum(map(os.path.getsize, weights))


def place(
    device: str,
    memory: int,
    tasks: int,
    executor: Executor,
    *,
    may_not_load: bool = False,
    may_be_apart: bool = False,
) -> Placement:
    """Fit the executor's workers to a run's models, and say where each worker puts them.

    Models that this process loads with the result are unloaded when the executor closes.

    Args:
        device: As torch names it. "cuda" is every GPU, which Ray waits for;
            "auto" tries cuda, mps, then cpu.
        memory: The bytes that one worker needs, with all the run's models loaded.
        tasks: About how many tasks there are. No more workers than that load a model.
        may_not_load: The run may need no model, so a missing GPU is no error until one is loaded.
        may_be_apart: All use of the run's models goes through `Placement.call`.
    """
    run = begin_run()
    executor.on_close.callback(end_run, run)
    return replace(_placement(device, memory, tasks, executor, may_not_load, may_be_apart), run=run)


def _placement(
    device: str, memory: int, tasks: int, executor: Executor, may_not_load: bool, may_be_apart: bool
) -> Placement:
    """Where it may, an accelerator gets a process of its own, which all the workers feed."""
    on_ray, cores = not executor.shares_a_machine, Resources.choose(None, 1 << 60).workers
    may_be_apart = may_be_apart and executor.can_add_device_workers
    if device in ("auto", "cuda"):
        if may_be_apart:
            if executor.add_device_workers(devices.count_gpus):
                return Placement("cuda", apart=True)
        elif executor.use_gpus(devices.count_gpus, device == "cuda"):
            return Placement("cuda")
    if device == "cuda" and not may_not_load:
        fix = "Check the driver and that torch is built for CUDA, or use --device cpu."
        raise DataprepError("--device cuda finds no GPU", fix)
    if on_ray and device not in ("auto", "cpu"):
        raise DataprepError(f"Ray cannot give tasks --device {device}", "Use cuda or cpu.")
    if device == "auto":
        device = "mps" if not on_ray and executor.gather([devices.has_mps])[0] else "cpu"
    if on_ray:
        executor.reserve(memory)
        return Placement(device)
    if may_be_apart and device not in ("cpu", "cuda") and executor.add_device_workers(None):
        return Placement(device, cores, apart=True)
    # Fewer workers lose little: each shares its one copy of the weights between more threads.
    wanted = tasks if device == "cpu" else 1
    executor.reserve(max(memory, executor.memory * executor.workers // wanted))
    executor.warm(executor.workers)
    return Placement(device, max(1, cores // executor.workers))
