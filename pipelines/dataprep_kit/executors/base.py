"""The one interface that all parallel work goes through."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, TypeVar

from dataprep_kit.executors import worker

Call = Callable[[], Any]
_Result = TypeVar("_Result")


@dataclass
class Assignment:
    tag: Any
    call: Call
    needs_model: bool
    attempts: int = 0


class Executor(ABC):
    """Runs calls on workers.

    `collect` raises the exception of a call that failed. `on_progress` receives the number of
    bytes that calls report as done.
    """

    shares_a_machine = True  # so that sending data to a worker is cheap
    can_add_device_workers = False

    def __init__(self, workers: int, memory: int) -> None:
        self.workers = workers
        self.memory = memory  # that one call may use
        self.on_progress: Callable[[int], None] = lambda size: None
        self.on_close = ExitStack()  # for what a run holds in this process, such as a model
        self._waiting: deque[Assignment] = deque()
        # Once glibc has freed a block this large, it reuses smaller ones instead of faulting
        # their pages in afresh. Workers get that from `worker.ALLOCATION`.
        bytes(1 << 24)

    @property
    def started(self) -> int:
        """How many workers are sure to be running."""
        return 1

    @property
    def has_room(self) -> bool:
        """Whether to submit more. One call waits, so that a worker has its next at once."""
        return not self._waiting

    @property
    def busy(self) -> bool:
        return bool(self._waiting)

    @property
    def has_news(self) -> bool:
        """Whether a worker is known to have answered, or to be about to."""
        return False

    def submit(self, tag: Any, call: Call, needs_model: bool = True) -> None:
        """Queue a call. One that needs no model does not wait for a GPU."""
        self._waiting.append(Assignment(tag, call, needs_model))

    @abstractmethod
    def collect(self) -> tuple[Any, Any]:
        """Wait for any submitted call, and return its tag and result."""

    def cancel(self) -> None:
        """Abandon all submitted calls."""
        self._waiting.clear()

    def preload(self, call: Call) -> None:
        """Where workers can share memory, run `call` once for all that have yet to start."""
        del call

    def warm(self, workers: int) -> None:
        """Start workers ahead of their first call."""
        del workers

    def reserve(self, memory: int) -> None:
        """Give each call at least this much memory, by running fewer at once if need be."""
        del memory

    def restart(self) -> None:
        """Free what idle workers have loaded, where that is cheap."""
        self.cancel()

    def close(self) -> None:
        with self.on_close:
            self.cancel()

    def check_reach(self, sizes: Mapping[str, int | None], scratch: str | None) -> None:
        """Raise unless every worker sees these paths at these sizes, and can write in `scratch`."""
        del sizes, scratch

    def use_gpus(self, count: Callable[[], int], wait: bool = False) -> int:
        """Give each worker a GPU of its own, as device 0. Returns how many there are.

        `count` runs on a worker, and says how many its machine has. With none, nothing changes.
        With `wait`, a cluster that has none now is asked for one.
        """
        del wait
        return min(1, self.gather([count])[0])

    def add_device_workers(self, count: Callable[[], int] | None) -> bool:
        """Start a worker for each GPU, which runs only the calls that the others `pass_on`.

        `count` is as in `use_gpus`. Without it there is one, for whatever device the calls name.
        Returns False if there is no GPU, or if this executor cannot do that.
        """
        del count
        return False

    def ordered(
        self, calls: Iterable[Callable[[], _Result]], needs_model: bool = True
    ) -> Iterator[_Result]:
        """The results of any number of calls, in their order, with few held at a time."""
        pending = enumerate(calls)
        results: dict[int, _Result] = {}
        issued = taken = 0
        try:
            while True:
                room = self.has_room and issued - taken < 4 * self.workers
                if taken in results:
                    yield results.pop(taken)
                    taken += 1
                elif room and (entry := next(pending, None)):
                    self.submit(*entry, needs_model)
                    issued += 1
                elif taken < issued:
                    number, results[number] = self.collect()
                else:
                    return
        finally:
            self.cancel()

    def gather(self, calls: Iterable[Callable[[], _Result]]) -> list[_Result]:
        """The results of a few calls, in their order."""
        for number, call in enumerate(calls):
            self.submit(number, call)
        results = {}
        while self.busy:
            number, results[number] = self.collect()
        return [results[number] for number in sorted(results)]


class InProcess(Executor):
    """Runs calls in this process: for debuggers, profilers, and very short work."""

    def collect(self) -> tuple[Any, Any]:
        assignment = self._waiting.popleft()
        token = worker.PROGRESS.set(self.on_progress)
        try:
            return assignment.tag, assignment.call()
        finally:
            worker.PROGRESS.reset(token)
