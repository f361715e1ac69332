"""Runs an `async def`'s batches on its callers' event loop, where its connections belong."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from contextvars import Context

from dataprep_kit.batching.calls import Batch, Call
from dataprep_kit.batching.queue import Queue
from dataprep_kit.batching.runner import Runner
from dataprep_kit.errors import DataprepError


class LoopRunner(Runner):
    """Each loop has a queue and a task, but only while it has calls."""

    def reset(self) -> None:
        self.drains: dict[asyncio.AbstractEventLoop, _Drain] = {}

    def submit(self, call: Call) -> Queue:
        loop = asyncio.get_running_loop()
        drain = self.drains.get(loop)
        if drain is None or drain.task.done():
            for other in self.drains.copy():
                if other.is_closed():
                    self.drains.pop(other, None)
            drain = self.drains[loop] = _Drain(self, loop)
        drain.queue.add(call)
        return drain.queue

    def queues(self) -> list[Queue]:
        return [drain.queue for drain in self.drains.copy().values()]

    def finish(self, wait: bool) -> None:
        """Never waits, as that would stall the loop that has the work to do."""
        for loop, drain in self.drains.copy().items():
            with suppress(RuntimeError):  # the loop is closed
                loop.call_soon_threadsafe(drain.bell.set)


class _Drain:
    def __init__(self, runner: LoopRunner, loop: asyncio.AbstractEventLoop) -> None:
        self._runner, self._loop = runner, loop
        self.bell = asyncio.Event()
        self.queue = Queue(runner.ledger, self.bell.set)
        # A fresh context: the batches belong to no one caller.
        self.task = loop.create_task(self._work(), name="dynamically", context=Context())
        self.task.add_done_callback(self._ended)

    async def _work(self) -> None:
        while (step := self.queue.take()) is not None:
            if isinstance(step, Batch):
                await self._run(step)
                await asyncio.sleep(0)  # the function may never yield to the loop by itself
            else:
                self.bell.clear()
                timer = self._loop.call_later(step, self.bell.set)
                await self.bell.wait()
                timer.cancel()

    async def _run(self, batch: Batch) -> None:
        try:
            shares = batch.share(await batch.start(self._runner))
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            batch.end()
            if isinstance(error, asyncio.CancelledError) and self.task.cancelling():
                raise
            self.queue.failed(batch, error)
        else:
            batch.end()
            self.queue.succeeded(batch, shares)

    def _ended(self, task: asyncio.Task[None]) -> None:
        if self._runner.drains.get(self._loop) is self:
            del self._runner.drains[self._loop]
        cause = "the task that runs the batches was cancelled"
        self.queue.fail_all(lambda: DataprepError(cause, "Call again."))
