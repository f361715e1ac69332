"""Threads of this process, for short work that releases the GIL. They start at once."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from typing import Any

from dataprep_kit.executors import worker
from dataprep_kit.executors.base import Call, InProcess


class _Abandoned(BaseException):
    """Ends a call at its next report of progress."""


class Threads(InProcess):
    def __init__(self, workers: int, memory: int) -> None:
        super().__init__(workers, memory)
        self._pool: ThreadPoolExecutor | None = None
        self._running: dict[Future[Any], Any] = {}

    @property
    def has_room(self) -> bool:
        return len(self._running) <= self.workers

    @property
    def busy(self) -> bool:
        return bool(self._running)

    def submit(self, tag: Any, call: Call, needs_model: bool = True) -> None:
        self._pool = self._pool or ThreadPoolExecutor(self.workers)
        context = copy_context()
        context.run(worker.PROGRESS.set, self._reporter(self._pool))
        self._running[self._pool.submit(context.run, call)] = tag

    def _reporter(self, pool: ThreadPoolExecutor) -> Callable[[int], None]:
        def report(size: int) -> None:
            if self._pool is not pool:
                raise _Abandoned
            self.on_progress(size)

        return report

    def collect(self) -> tuple[Any, Any]:
        future = wait(self._running, return_when=FIRST_COMPLETED).done.pop()
        return self._running.pop(future), future.result()

    def cancel(self) -> None:
        pool, self._pool = self._pool, None
        self._running.clear()
        if pool:
            pool.shutdown(cancel_futures=True)
