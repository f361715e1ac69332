"""What running batches on a thread and on an event loop have in common."""

from __future__ import annotations

import os
import weakref
from abc import ABC, abstractmethod
from dataclasses import replace

from dataprep_kit.batching.calls import ENCLOSING, Call
from dataprep_kit.batching.options import Options
from dataprep_kit.batching.queue import Ledger, Queue, closed_error
from dataprep_kit.batching.stats import Stats

_every_runner: set[weakref.ref[Runner]] = set()


class Runner(ABC):
    def __init__(self, options: Options) -> None:
        self.options = options
        self.ledger = Ledger(options)
        self.reset()
        _every_runner.add(weakref.ref(self, _every_runner.discard))

    @abstractmethod
    def reset(self) -> None:
        """Begin with nothing queued and nothing running."""

    @abstractmethod
    def submit(self, call: Call) -> Queue:
        """Queue the call, and see to it that something takes the batches."""

    @abstractmethod
    def queues(self) -> list[Queue]: ...

    @abstractmethod
    def finish(self, wait: bool) -> None:
        """Run what is queued without waiting for more."""

    def must_call_directly(self) -> bool:
        enclosing = ENCLOSING.get()
        return bool(enclosing) and any(batch.runner is self for batch in enclosing)

    def close(self, cancel: bool) -> None:
        with self.ledger.lock:
            self.ledger.closed = True
        if cancel:
            for queue in self.queues():
                queue.fail_all(closed_error)
        self.finish(wait=not cancel)

    def stats(self) -> Stats:
        with self.ledger.lock:
            return replace(
                self.ledger.stats,
                queue_size=sum(queue.size for queue in self.queues()),
                waiting_calls=sum(len(queue.outside) for queue in self.queues()),
                cost_limit=self.ledger.budget.limit,
            )


def _after_fork_in_child() -> None:
    """The queued calls belong to threads of the parent, and any of those may hold a lock."""
    for reference in _every_runner.copy():
        if runner := reference():
            closed = runner.ledger.closed
            runner.ledger = Ledger(runner.options)
            runner.ledger.closed = closed
            runner.reset()


os.register_at_fork(after_in_child=_after_fork_in_child)
