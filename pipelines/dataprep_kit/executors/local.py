"""Worker processes on this machine."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, wait
from typing import Any

from dataprep_kit.core.errors import DataprepError
from dataprep_kit.executors import worker
from dataprep_kit.executors.base import Assignment, Call, Executor
from dataprep_kit.executors.fork_server import (
    LOADS_BEFORE_FORKING,
    ForkServer,
    socket_pair,
    take_server,
)
from dataprep_kit.executors.sending import send

_ATTEMPTS = 3
# While one call has the GPU, the other prepares its input or copies its results.
_SLOTS_PER_GPU = 2


@dataclass(frozen=True, eq=False)
class _Process:
    server: ForkServer
    pid: int | None  # None if the server died first


@dataclass(eq=False)
class _Slot:
    """A thread of a worker, which runs one call at a time."""

    process: _Process
    connection: Connection
    gpu: str | None
    assignment: Assignment | None = None


def _start(server: ForkServer, gpu: str | None) -> list[_Slot]:
    pairs = [socket_pair() for _ in range(1 if gpu is None else _SLOTS_PER_GPU)]
    device = {} if gpu is None else {"CUDA_VISIBLE_DEVICES": gpu}
    process = _Process(server, server.fork([theirs for _, theirs in pairs], device))
    for _, theirs in pairs:
        theirs.close()
    return [_Slot(process, Connection(ours.detach()), gpu) for ours, _ in pairs]


def _gpu_names(count: int) -> list[str]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else list(map(str, range(count)))


class LocalProcesses(Executor):
    can_add_device_workers = True

    def __init__(self, workers: int, memory: int) -> None:
        super().__init__(workers, memory // workers)
        self._server: ForkServer | None = None
        self._wanted = 1  # workers that start with the first call
        self._slots: list[_Slot] = []
        self._gpus: list[str] = []
        self._devices: LocalProcesses | None = None  # its calls' tags are the slots that wait

    @property
    def busy(self) -> bool:
        return super().busy or any(slot.assignment for slot in self._slots)

    @property
    def has_news(self) -> bool:
        return bool(wait([slot.connection for slot in self._slots if slot.assignment], 0))

    @property
    def _running(self) -> int:
        return len({slot.process for slot in self._slots})

    @property
    def started(self) -> int:
        return max(self._wanted, self._running)

    def _live_server(self) -> ForkServer:
        if self._server and not self._server.is_alive:
            self._server.close()
            self._server = None
        self._server = self._server or take_server()
        return self._server

    def preload(self, call: Call) -> None:
        self._live_server().preload(call)

    def warm(self, workers: int) -> None:
        self._wanted = max(self._wanted, min(workers, self.workers))
        self._live_server()
        if not LOADS_BEFORE_FORKING:  # or else the driver would wait here for the loading
            self._fork(self._wanted)

    def _fork(self, workers: int) -> None:
        while self._running < min(workers, self.workers):
            taken = {slot.gpu for slot in self._slots}
            gpu = next((gpu for gpu in self._gpus if gpu not in taken), None)
            self._slots += _start(self._live_server(), gpu)

    def reserve(self, memory: int) -> None:
        total = self.memory * self.workers
        if (fitting := max(1, total // memory)) < self.workers and not self._gpus:
            self.workers, self.memory = fitting, total // fitting
            self.restart()

    def use_gpus(self, count: Callable[[], int], wait: bool = False) -> int:
        if not self._gpus and (found := self.gather([count])[0]):
            self._gpus = _gpu_names(min(found, self.workers))
            self.memory = self.memory * self.workers // (len(self._gpus) * _SLOTS_PER_GPU)
            self.workers = len(self._gpus)
            self.restart()
            self.warm(self.workers)
        return len(self._gpus)

    def add_device_workers(self, count: Callable[[], int] | None) -> bool:
        if count and not (found := min(self.gather([count])[0], self.workers)):
            return False
        self._devices = devices = LocalProcesses(found if count else 1, self.memory)
        if count:
            devices._gpus = _gpu_names(found)
            self.restart()  # the worker that counted has imported torch
        devices.warm(devices.workers)
        return True

    def submit(self, tag: Any, call: Call, needs_model: bool = True) -> None:
        super().submit(tag, call)
        self._dispatch()

    def _dispatch(self) -> None:
        while self._waiting:
            working = {slot.process for slot in self._slots if slot.assignment}
            self._fork(max(self._wanted, len(working) + 1))
            idle = [slot for slot in self._slots if not slot.assignment]
            if not idle:
                return
            slot = min(idle, key=lambda slot: slot.process in working)
            slot.assignment = self._waiting.popleft()
            send(slot.connection.fileno(), slot.assignment.call)

    def collect(self) -> tuple[Any, Any]:
        while True:
            pools = filter(None, (self, self._devices))
            running = {s.connection: (p, s) for p in pools for s in p._slots if s.assignment}
            ready = wait(list(running))[0]
            assert isinstance(ready, Connection)
            pool, slot = running[ready]
            try:
                kind, value = ready.recv()
            except (EOFError, OSError):
                pool._replace(slot.process)
                continue
            if kind == worker.PROGRESSED:
                self.on_progress(value)
                continue
            if kind == worker.PASSED_ON:
                assert self._devices is not None
                self._devices.submit(slot, partial(worker.answer, value))
                continue
            assignment, slot.assignment = slot.assignment, None
            if kind == worker.RAISED:
                raise value
            assert assignment is not None
            pool._dispatch()
            if pool is self:
                return assignment.tag, value
            with suppress(OSError):  # the worker that asked has died, or was stopped
                assignment.tag.connection.send_bytes(value)

    def _replace(self, process: _Process) -> None:
        before = list(self._slots)
        (code,) = self._stop({process})
        if not process.server.is_alive:  # so its other workers are dead too
            self._stop(
                {slot.process for slot in self._slots if slot.process.server is process.server}
            )
        lost = [slot.assignment for slot in before if slot not in self._slots]
        for assignment in filter(None, lost):
            assignment.attempts += 1
            if assignment.attempts == _ATTEMPTS:
                how = f"signal {-code}" if code < 0 else f"exit status {code}"
                raise DataprepError(
                    f"a worker died {_ATTEMPTS} times on the same task ({how})",
                    "If memory ran out, use fewer --workers. The same command resumes.",
                )
            self._waiting.appendleft(assignment)
        self._dispatch()

    def _stop(self, processes: set[_Process]) -> list[int]:
        """Returns their exit codes."""
        codes = []
        for server in {process.server for process in processes}:
            codes += server.stop([each.pid for each in processes if each.server is server])
        for slot in [slot for slot in self._slots if slot.process in processes]:
            slot.connection.close()
            self._slots.remove(slot)
        return codes

    def cancel(self) -> None:
        super().cancel()
        if self._devices:  # they keep their models, and the results of running calls go nowhere
            self._devices._waiting.clear()
        self._stop({slot.process for slot in self._slots if slot.assignment})

    def restart(self) -> None:
        self._stop({slot.process for slot in self._slots})
        if self._server:
            self._server.close()
        self._server, self._wanted = None, 1

    def close(self) -> None:
        with self.on_close:
            self.restart()
            if self._devices:
                self._devices.close()
