"""The one model runner: a process's copy of a model, and batches that fit its device.

It knows nothing of texts, and needs no torch. A model is whatever `load(device)` returns, and an
item is an index with a cost, such as a text's tokens or an image's pixels.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar, cast

from dataprep_kit.core.errors import DataprepError, SourceLocation
from dataprep_kit.core.lazy import np
from dataprep_kit.executors.batching.budget import Budget, is_out_of_memory
from dataprep_kit.executors.worker import pass_on

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

Indices: TypeAlias = "NDArray[np.intp]"
Model = TypeVar("Model")
Result = TypeVar("Result")

# Held while batches are issued to an accelerator, but not while it works on them. A batch holds
# memory only while it is issued, so one that does not fit is too large in itself.
DEVICE_LOCK = threading.RLock()

_loading = threading.RLock()
_loaded: dict[str, dict[Hashable, Any]] = {}  # by run, then by key
_driven_here: set[str] = set()  # the unfinished runs whose driver is this process


@dataclass(frozen=True)
class Placement:
    """Where a worker runs a model. `models.placement.place` chooses it."""

    device: str = "cpu"
    threads: int = 1  # 0 leaves torch as the caller has set it
    run: str = ""  # the run that owns the loaded copy
    apart: bool = False  # the model is in a device worker, which the other workers feed

    def call(self, function: Callable[[], Result]) -> Result:
        """Run a function that uses the model or its device, in the process that has them."""
        return pass_on(function) if self.apart else function()


class TooLarge(DataprepError):
    """The model, or one item, does not fit in the device's memory."""


def begin_run() -> str:
    """Return the name of a new run, whose models stay loaded in this process until `end_run`."""
    _driven_here.add(run := os.urandom(8).hex())
    return run


def end_run(run: str) -> None:
    """Unload the models of this run, and no others."""
    _driven_here.discard(run)
    _loaded.pop(run, None)


def load_once(placement: Placement, key: Hashable, load: Callable[[], Model]) -> Model:
    """Return this process's copy of what `load` makes, for the run in `placement`."""
    if (found := _loaded.get(placement.run, {}).get(key)) is not None:
        return cast(Model, found)
    with _loading:
        # A Ray worker outlives a run and is not told of its end, so the next run makes the room.
        for run in _loaded.copy().keys() - _driven_here - {placement.run}:
            _loaded.pop(run, None)
        models = _loaded.setdefault(placement.run, {})
        if key not in models:
            models[key] = load()
        return cast(Model, models[key])


class ModelRunner(Generic[Model]):
    """A loaded model, which it calls on batches that fit. Any number of threads may share it.

    A batch costs its number of items times the cost of the largest, as padding would. When memory
    runs out the batch is split and the budget shrinks; it grows back as batches succeed.

    Args:
        load: Returns the model, on the device that it is given.
        name: What errors call the model.
        max_cost, max_items: The most that a batch may cost and hold. None is no limit.
        thread_safe: The model may run several batches at once. On a CPU each core then takes its
            own batches, which is faster than all cores working on one.
        item, advice: For the error when a single item does not fit: what an item is called, and
            what the user can do.

    Example:
        runner = ModelRunner(load, Placement("cpu"), "my model", max_cost=4096)
        scores = runner.map(lambda model, batch: model(batch), texts, list(map(len, texts)))
    """

    def __init__(
        self,
        load: Callable[[str], Model],
        placement: Placement,
        name: str,
        *,
        max_cost: float | None = None,
        max_items: int | None = None,
        thread_safe: bool = False,
        item: str = "row",
        advice: str = "Use a smaller model or smaller rows, or another device.",
    ) -> None:
        self.budget = Budget(max_cost, max_items)
        self._placement, self._name, self._item, self._advice = placement, name, item, advice
        on_cpu = placement.device == "cpu"
        self._in_parallel = thread_safe and on_cpu
        self._turn = threading.RLock() if on_cpu else DEVICE_LOCK
        with self.explaining_memory():
            self.model = load(placement.device)

    def map(
        self,
        function: Callable[[Model, list[Any]], Sequence[Result]],
        items: Sequence[Any],
        costs: ArrayLike,
    ) -> list[Result]:
        """Return a result for each item, in order. `function` gives one for each of its batch."""
        results: list[Any] = [None] * len(items)
        batches = self.run(lambda model, some: function(model, [items[n] for n in some]), costs)
        for indices, batch in batches:
            for index, result in zip(indices.tolist(), batch, strict=True):
                results[index] = result
        return results

    def run(
        self,
        function: Callable[[Model, Indices], Result],
        costs: ArrayLike,
        group_by: Callable[[Any], Hashable] | None = None,
    ) -> list[tuple[Indices, Result]]:
        """Call `function(model, indices)` on batches, and return each one's indices and result.

        `costs` has a number for each item. Items share a batch only if `group_by` gives the same
        value for their costs.
        """
        costs = np.asarray(costs)
        # Largest first, so that a budget that is too high fails at once.
        order = np.argsort(-costs.astype(np.float64), kind="stable")

        def run_share(share: Indices, budget: Budget, stop: threading.Event) -> list[Any]:
            done: list[tuple[Indices, Result]] = []

            def call(batch: slice) -> None:
                if stop.is_set():
                    raise KeyboardInterrupt
                done.append((share[batch], function(self.model, share[batch])))

            ordered = costs[share].tolist()
            groups = [list(g) for _, g in groupby(ordered, group_by)] if group_by else [ordered]
            with self.explaining_memory():
                for group in groups:
                    list(budget.run(call, group))
                    share = share[len(group) :]
            return done

        if not self._in_parallel:
            with self._turn, _torch_threads(self._placement.threads):
                return run_share(order, self.budget, threading.Event())
        # A thread is worth starting for a quarter of a batch.
        worthwhile = int(costs.sum() * 4 // self.budget.max_cost)
        if (threads := min(self._placement.threads, len(order), worthwhile)) > 1:
            try:
                return self._share_out(run_share, order, threads)
            except TooLarge:
                pass  # the other threads may have had the memory
        return self._share_out(run_share, order, 1)

    def _share_out(
        self, run_share: Callable[..., list[Any]], order: Indices, count: int
    ) -> list[Any]:
        """Deal the items to `count` threads, which divide the cores between them."""
        stop, cores = threading.Event(), self._placement.threads // count

        def run_thread(number: int) -> list[Any]:
            # The threads run at once, so each learns on a budget of its own.
            return run_share(order[number::count], copy(self.budget), stop)

        # A new thread takes the number of cores that torch was last given.
        with _torch_threads(cores), ThreadPoolExecutor(count) as pool:
            try:
                others = pool.map(run_thread, range(1, count))
                return [batch for share in (run_thread(0), *others) for batch in share]
            finally:
                stop.set()  # or Ctrl-C would wait for them

    @contextmanager
    def explaining_memory(self) -> Iterator[None]:
        """Raise `TooLarge` in place of any framework's error for memory that ran out."""
        try:
            yield
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            device, item = self._placement.device, self._item
            cause = f"does not fit in the memory of {device}, even with one {item} at a time"
            raise TooLarge(cause, self._advice, SourceLocation(self._name)) from None


@contextmanager
def _torch_threads(count: int) -> Iterator[None]:
    """Have torch, if the model uses it, compute on this many cores for a while."""
    torch = sys.modules.get("torch")
    if torch is None or not count:
        yield
        return
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
