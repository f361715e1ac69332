"""Running calls on worker processes, in no particular order.

Workers are fresh interpreters. Forking is unsafe beside Arrow's and Rust's threads, and
`multiprocessing`'s other ways run the caller's main module again.
"""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

from dataprep_kit.errors import DataprepError
from dataprep_kit.jobs import worker
from dataprep_kit.jobs.request import Resources

Call = Callable[[], Any]
_Result = TypeVar("_Result")
_ATTEMPTS = 3
_START = (
    "import sys; sys.path[:] = sys.argv[3:]; from dataprep_kit.jobs import worker; worker.main()"
)
# The cores are shared out by process, so no library may start a pool of its own.
_ONE_THREAD = dict.fromkeys(
    ("RAYON_NUM_THREADS", "FASTOKENS_BPE_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"
) | {"TOKENIZERS_PARALLELISM": "false"}
# One allocator for all libraries, which reuses a task's buffers for the next.
_ALLOCATION = {
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}


class Executor(ABC):
    """A call's exception is raised by `collect`. `on_progress` gets what calls report."""

    workers = 1
    memory = 0  # that one call may use

    def __init__(self) -> None:
        self.on_progress: Callable[[int], None] = lambda size: None
        self._waiting: deque[_Assignment] = deque()

    @property
    def started(self) -> int:
        """How many calls can run at once without starting a worker."""
        return 1

    @property
    def has_room(self) -> bool:
        """One call may wait, so that a worker that finishes has its next at once."""
        return not self._waiting

    @property
    def busy(self) -> bool:
        return bool(self._waiting)

    def submit(self, tag: Any, call: Call) -> None:
        self._waiting.append(_Assignment(tag, call))

    @abstractmethod
    def collect(self) -> tuple[Any, Any]:
        """Wait for any submitted call, and return its tag and result."""

    def cancel(self) -> None:
        """Abandon all submitted calls."""
        self._waiting.clear()

    def warm(self, workers: int) -> None:
        """Start workers ahead of their first call."""
        del workers

    def close(self) -> None:
        self.cancel()

    def use_gpus(self, count: Callable[[], int]) -> int:
        """Give each worker a GPU of its own, as device 0. Returns how many there are.

        `count` runs on a worker, and says how many its machine has. With none, nothing changes.
        """
        return self.gather([count])[0]

    def ordered(self, calls: Iterable[Callable[[], _Result]]) -> Iterator[_Result]:
        """The results of any number of calls, in their order, with few held at a time."""
        pending, results = enumerate(calls), {}
        issued = taken = 0
        try:
            while True:
                room = self.has_room and issued - taken < 4 * self.workers
                if taken in results:
                    yield results.pop(taken)
                    taken += 1
                elif room and (entry := next(pending, None)):
                    self.submit(*entry)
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


@dataclass
class _Assignment:
    tag: Any
    call: Call
    attempts: int = 0


class InProcess(Executor):
    """For debuggers and profilers."""

    def collect(self) -> tuple[Any, Any]:
        assignment = self._waiting.popleft()
        token = worker.PROGRESS.set(self.on_progress)
        try:
            return assignment.tag, assignment.call()
        finally:
            worker.PROGRESS.reset(token)


class _Process:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        arguments = [str(theirs.fileno()), str(os.getpid()), *sys.path]
        # The mask is inherited, so Ctrl-C reaches the driver alone, even during start-up.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _START, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=_ALLOCATION | os.environ | _ONE_THREAD,
            )
        finally:
            theirs.close()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self.connection = Connection(ours.detach())
        self.assignment: _Assignment | None = None


class LocalProcesses(Executor):
    def __init__(self, workers: int) -> None:
        super().__init__()
        self.workers = workers
        self._processes: list[_Process] = []

    @property
    def busy(self) -> bool:
        return super().busy or any(process.assignment for process in self._processes)

    @property
    def started(self) -> int:
        return max(1, len(self._processes))

    def warm(self, workers: int) -> None:
        while len(self._processes) < min(workers, self.workers):
            self._processes.append(_Process())

    def submit(self, tag: Any, call: Call) -> None:
        super().submit(tag, call)
        self._dispatch()

    def _dispatch(self) -> None:
        while self._waiting:
            if all(process.assignment for process in self._processes):
                self.warm(len(self._processes) + 1)
            idle = next((process for process in self._processes if not process.assignment), None)
            if idle is None:
                return
            idle.assignment = self._waiting.popleft()
            with suppress(ConnectionError):  # `collect` finds that it has died
                idle.connection.send(idle.assignment.call)

    def collect(self) -> tuple[Any, Any]:
        while True:
            running = {p.connection: p for p in self._processes if p.assignment}
            ready = wait(list(running))[0]
            assert isinstance(ready, Connection)
            process = running[ready]
            try:
                kind, value = ready.recv()
            except (EOFError, OSError):
                self._replace(process)
                continue
            if kind == worker.PROGRESSED:
                self.on_progress(value)
                continue
            assignment, process.assignment = process.assignment, None
            if kind == worker.RAISED:
                raise value
            self._dispatch()
            assert assignment is not None
            return assignment.tag, value

    def _replace(self, process: _Process) -> None:
        assignment = process.assignment
        assert assignment is not None
        with suppress(subprocess.TimeoutExpired):  # to learn how it ended
            process.process.wait(timeout=5)
        self._stop([process])
        assignment.attempts += 1
        if assignment.attempts == _ATTEMPTS:
            code = process.process.returncode
            how = f"signal {-code}" if code < 0 else f"exit status {code}"
            raise DataprepError(
                f"a worker died {_ATTEMPTS} times on the same task ({how})",
                "If memory ran out, use fewer --workers. The same command resumes.",
            )
        self._waiting.appendleft(assignment)
        self._dispatch()

    def _stop(self, processes: list[_Process]) -> None:
        for process in processes:
            process.process.kill()
        for process in processes:
            process.process.wait()
            process.connection.close()
            self._processes.remove(process)

    def cancel(self) -> None:
        super().cancel()
        self._stop([process for process in self._processes if process.assignment])

    def close(self) -> None:
        self._stop(list(self._processes))


def open_executor(resources: Resources) -> Executor:
    executor = LocalProcesses(resources.workers) if resources.workers else InProcess()
    executor.memory = resources.memory // executor.workers
    return executor
