"""Calls as plain Ray tasks.

Only calls and their checkpoints pass through Ray, and the partitions of a stream that is dealt out.
"""

from __future__ import annotations

import os
import pickle
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from queue import Empty, SimpleQueue
from typing import Any

from dataprep_kit.core.errors import DataprepError, TransientError
from dataprep_kit.core.units import format_size
from dataprep_kit.executors import ray_worker, worker
from dataprep_kit.executors.base import Assignment, Call, Executor
from dataprep_kit.executors.ray_cluster import Node, connected, working_nodes
from dataprep_kit.executors.resources import WORKER_MEMORY, Resources
from dataprep_kit.storage import writable_store

# Nodes are taken away without notice, so a task gets more tries than on one machine.
_RETRIES = 7
_GPU_RETRIES = _RETRIES + 16  # each idle worker that holds another GPU costs one
_TRANSIENT_ATTEMPTS = 4  # each after a minute of its own retries
_CHECK_SECONDS = 300
_FILES_CHECKED = 5000  # spread over the input; a task names any other that it lacks
_RECOUNT_SECONDS = 5
_EMPTY_SECONDS = 900  # how long an autoscaler gets to bring a node
_NODES_NAMED = 5


class RayTasks(Executor):
    shares_a_machine = False

    def __init__(self, resources: Resources) -> None:
        super().__init__(1, WORKER_MEMORY)
        self._needed = 0  # by each task
        self._resources = resources
        self._driver = ray_worker.Driver.here(resources.libraries)
        self._running: dict[Any, Assignment] = {}  # by Ray's reference
        self._finished: SimpleQueue[tuple[Any, Any]] = SimpleQueue()
        self._on_gpus = False
        self._nodes: list[Node] = []
        self._counted_at = self._seen_at = time.monotonic()
        with ExitStack() as stack:
            self._ray = stack.enter_context(connected(resources))
            self.reserve(WORKER_MEMORY)
            self._connection = stack.pop_all()

    def reserve(self, memory: int) -> None:
        if self._on_gpus:
            return
        self._needed = self.memory = max(self._needed, memory)
        self._count_nodes()
        if self._nodes:
            self.memory = self._memory_for_each(lambda node: node.cpus)
        self._plain = self._with_model = self._remote(ray_worker.run_call)

    def _memory_for_each(self, slots: Callable[[Node], int]) -> int:
        """A task's share of the node that has least, or what a task needs if that is more."""
        nodes, needed = list(filter(slots, self._nodes)), self._needed
        if (most := max(node.memory for node in nodes)) < needed:
            cause = f"a task needs {format_size(needed)}, and no node has over {format_size(most)}"
            raise DataprepError(cause, "Use larger nodes, or lower --shard-size.")
        allowed = self._resources.memory or most
        return max(needed, min(min(node.memory, allowed) // slots(node) for node in nodes))

    def _remote(self, function: Callable[..., Any], **changes: Any) -> Any:
        # Ray keeps a pool of workers for each environment, so those on GPUs stay apart.
        pool = {"DATAPREP_WORKER": "gpu" if changes.get("num_gpus") else "cpu"}
        settings = {
            "num_cpus": 1,
            "memory": self._needed,  # not its whole share, which a slightly smaller node lacks
            "max_retries": _RETRIES,
            "max_calls": 0,  # or a worker on a GPU would load its model for each task
            "runtime_env": {"env_vars": worker.ALLOCATION | worker.ONE_THREAD | pool},
        }
        return self._ray.remote(**settings | changes)(function)

    def _count_nodes(self) -> None:
        """Count the nodes and task slots again, since the cluster grows and shrinks."""
        self._nodes, self._counted_at = working_nodes(self._ray), time.monotonic()
        total, given = sum(map(self._slots, self._nodes)), self._resources
        self.workers = max(1, min(total, given.workers or total))
        # Tasks that wait keep workers busy, and tell an autoscaler to add nodes.
        self._most_running = given.workers or self.workers * 2
        if given.memory:
            self._most_running = self.workers
        if total:
            self._seen_at = self._counted_at
        elif self._counted_at - self._seen_at > _EMPTY_SECONDS:
            node = "node with a GPU" if self._on_gpus else "working node"
            cause = f"the cluster has had no {node} for {_EMPTY_SECONDS // 60} minutes"
            raise DataprepError(cause, "Add a node; the same command resumes.")

    def _slots(self, node: Node) -> int:
        memory = min(node.memory, max(self._needed, self._resources.memory or node.memory))
        return min(node.gpus if self._on_gpus else node.cpus, memory // self._needed)

    def use_gpus(self, count: Callable[[], int], wait: bool = False) -> int:
        has_gpus = any(node.gpus for node in self._nodes)
        if (has_gpus or wait) and not self._on_gpus:  # a waiting task makes an autoscaler add one
            self._on_gpus = True
            if has_gpus:  # the rest is left for the tasks that join shards
                self.memory = self._memory_for_each(lambda node: 2 * node.gpus)
            self._with_model = self._remote(
                ray_worker.run_call, num_gpus=1, max_retries=_GPU_RETRIES
            )
            self._count_nodes()
        return self.workers if self._on_gpus else 0

    def check_reach(self, sizes: Mapping[str, int | None], scratch: str | None) -> None:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        mark = None  # a file that every node must see, to show that it shares the output
        if scratch is not None:
            mark = os.path.join(scratch, f"mark-{os.urandom(8).hex()}")
            with writable_store(mark).create(mark, scratch, durable=True) as sink:
                sink.write(ray_worker.MARK)
        check = self._remote(ray_worker.check_node, num_cpus=0, memory=None)
        shared = self._ray.put(dict(list(sizes.items())[:: 1 + len(sizes) // _FILES_CHECKED]))
        asked = {
            node: check.options(
                scheduling_strategy=NodeAffinitySchedulingStrategy(node.id, soft=False)
            ).remote(self._driver, shared, mark)
            for node in self._nodes
        }
        deadline = time.monotonic() + _CHECK_SECONDS
        answers = {node: self._answer(task, deadline) for node, task in asked.items()}
        self._count_nodes()  # a node that died meanwhile is not an error
        faults = [
            f"node {n.name} {', and '.join(answers[n])}" for n in self._nodes if answers.get(n)
        ]
        if faults:
            more = len(faults) - _NODES_NAMED
            cause = "; ".join(faults[:_NODES_NAMED]) + f"; and {more:,} more nodes" * (more > 0)
            fix = (
                "Every node needs the same installation, and the inputs and the output at the "
                "same paths: on a shared disk, or on S3 with credentials of its own."
            )
            raise DataprepError(cause, fix)

    def _answer(self, task: Any, deadline: float) -> list[str]:
        try:
            return list(self._ray.get(task, timeout=max(0.01, deadline - time.monotonic())))
        except self._ray.exceptions.GetTimeoutError:
            return [f"did not answer in {_CHECK_SECONDS} seconds"]
        except self._ray.exceptions.RayError as error:
            return [f"cannot run dataprep ({_one_line(error)})"]

    @property
    def has_room(self) -> bool:
        return not self._waiting and len(self._running) < self._most_running

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self._running)

    def submit(self, tag: Any, call: Call, needs_model: bool = True) -> None:
        super().submit(tag, call, needs_model)
        self._dispatch()

    def _dispatch(self) -> None:
        while self._waiting and len(self._running) < self._most_running:
            assignment = self._waiting.popleft()
            function = self._with_model if assignment.needs_model else self._plain
            task = function.remote(self._driver, pickle.dumps(assignment.call))
            self._running[task] = assignment
            # `ray.wait` would go through every running task for each one that ends.
            task.future().add_done_callback(lambda end, task=task: self._finished.put((task, end)))

    def collect(self) -> tuple[Any, Any]:
        while True:
            assignment, (kind, value, progress) = self._next_finished()
            assignment.attempts += 1
            again = isinstance(value, TransientError) and assignment.attempts < _TRANSIENT_ATTEMPTS
            if again:
                self._waiting.appendleft(assignment)
            elif kind == worker.RAISED:
                raise value
            self._dispatch()
            if not again:
                if progress:
                    self.on_progress(progress)
                return assignment.tag, value

    def _next_finished(self) -> tuple[Assignment, tuple[int, Any, int]]:
        task = None
        while task not in self._running:  # those that were cancelled end too
            if time.monotonic() - self._counted_at > _RECOUNT_SECONDS:
                self._count_nodes()
            with suppress(Empty):
                task, end = self._finished.get(timeout=_RECOUNT_SECONDS)
        try:
            return self._running.pop(task), end.result()
        except self._ray.exceptions.RayError as error:
            fix = "If memory ran out, use fewer --workers. The same command resumes."
            raise DataprepError(f"Ray gave up on a task ({_one_line(error)})", fix) from None

    def cancel(self) -> None:
        super().cancel()
        while self._running:
            self._ray.cancel(self._running.popitem()[0], force=True)

    def close(self) -> None:
        with self._connection, self.on_close:
            self.cancel()


def _one_line(error: Exception) -> str:
    """One line of Ray's error: the last if it holds a traceback, or else the first."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return f"{lines[-1] if 'Traceback' in str(error) else lines[0]:.300}"
