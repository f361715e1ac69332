"""What a command asks of the runner."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dataprep_kit.reading.settings import ReadSettings
from dataprep_kit.units import MB

if TYPE_CHECKING:
    from dataprep_kit.jobs.executor import Call, Executor
    from dataprep_kit.jobs.job import Job
    from dataprep_kit.jobs.progress import Progress
    from dataprep_kit.jobs.worker import StartOver
    from dataprep_kit.output.workspace import Workspace
    from dataprep_kit.reading.sources import Source

WORKER_MEMORY = 400 * MB


@dataclass(frozen=True)
class Identity:
    """Options that stand for files, such as a tokenizer, resolved to what is in those files."""

    options: Mapping[str, Any] = field(default_factory=dict)
    watched: Mapping[str, str | None] = field(default_factory=dict)  # path: stamp
    assets: Mapping[str, bytes] = field(default_factory=dict)  # digest: content, for the workers


@dataclass(frozen=True)
class Resources:
    workers: int
    memory: int
    on_ray: bool = False
    ray_address: str | None = None

    @classmethod
    def choose(cls, workers: int | None, memory: int | None) -> Resources:
        """A `memory` that is given outranks `workers`."""
        capped = workers is None or memory is not None
        memory = memory or _machine_memory() * 3 // 4
        workers = _cores() if workers is None else workers
        if capped:
            workers = min(workers, max(1, memory // WORKER_MEMORY))
        return cls(workers, memory)

    @classmethod
    def on_cluster(cls, workers: int | None, memory: int | None, address: str | None) -> Resources:
        """A zero stands for as much as the cluster has."""
        return cls(workers or 0, memory or 0, True, address)


@dataclass(frozen=True, kw_only=True)
class Request:
    command: str
    inputs: tuple[str, ...]
    output: str
    format: str
    options: Mapping[str, Any]  # those that shape the output, as JSON values
    defaults: Mapping[str, Any]  # for options that an older manifest does not have
    resources: Resources
    reading: ReadSettings
    max_skipped: int | float | None  # a count, or a share of the records
    check_disk: bool
    overwrite: bool
    dry_run: bool
    progress: Progress
    revisits: bool = False  # as in Job: it is never up to date without a pass over the input
    # Options that are not stored, but whose change must be looked into.
    also_depends_on: tuple[Any, ...] = ()
    # Gives a call for each worker to run while the driver makes the JobMaker.
    head_start: Callable[[], Call | None] = lambda: None

    def growth(self, sources: Sequence[Source]) -> int:
        from dataprep_kit.reading.tasks import growth

        return growth(sources, self.reading.piece_size, self.options["shard_size"])


class JobMaker(ABC):
    """A command's part. The runner makes one only when there may be work to do."""

    def identify(self) -> Identity:
        return Identity()

    @abstractmethod
    def job(self, options: Mapping[str, Any], executor: Executor, workspace: Workspace) -> Job: ...

    def start_over(self, reason: StartOver) -> None:
        """Make the next `job` one that will not raise this again."""
        raise reason


def _cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError):  # a container's quota
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(cores or 1, -(-quota // period))
    return cores or 1


def _machine_memory() -> int:
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):
        return min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total
