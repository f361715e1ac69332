"""The one way that anything is measured: as a whole process, with all of its descendants."""

import json
import os
import shlex
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psutil

_SAMPLE_SECONDS = 0.02
_SAMPLER_SHARE_OF_A_CORE = 0.01


class BenchError(Exception):
    """A command failed, or its result was wrong, so there is no number to report."""


@dataclass(frozen=True)
class Measurement:
    started_at: float  # since the epoch
    seconds: float
    cpu_seconds: float
    driver_cpu_seconds: float  # of the first process alone, with its threads
    peak_bytes: int  # the largest sampled sum over the tree, of PSS or else RSS
    said: dict[str, Any]  # the JSON object on the last line of stdout, if there is one


def measure(
    command: Sequence[object], env: Mapping[str, str] | None = None, *, dense: bool = False
) -> Measurement:
    """`dense` samples memory often, for a truer peak, and so may slow the command."""
    words = [str(word) for word in command]
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        started_at, start = time.time(), time.perf_counter()
        process = subprocess.Popen(
            words,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            env={**os.environ, **(env or {})},
        )
        sampler = _Sampler(process.pid, dense)
        sampler.start()
        try:
            if hasattr(os, "waitid"):  # until it is reaped, its own CPU time can still be read
                os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
                sampler.note_cpu(sampler.driver)
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start
            process.returncode = os.waitstatus_to_exitcode(status)
        finally:
            sampler.stop()
            if process.returncode is None:
                process.terminate()
                process.wait()
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode:
            tail = stderr.read()[-2000:].decode(errors="replace")
            raise BenchError(f"`{shlex.join(words)}` exited with {process.returncode}:\n{tail}")
        last_line = stdout.read().strip().rpartition(b"\n")[2]
    return Measurement(
        started_at=started_at,
        seconds=seconds,
        # The kernel's total is exact, but leaves out descendants that nobody waited for.
        cpu_seconds=max(usage.ru_utime + usage.ru_stime, sum(sampler.cpu.values())),
        driver_cpu_seconds=sampler.cpu.get(process.pid, 0.0),
        peak_bytes=sampler.peak_bytes,
        said=json.loads(last_line) if last_line.startswith(b"{") else {},
    )


class _Sampler(threading.Thread):
    def __init__(self, pid: int, dense: bool) -> None:
        super().__init__(daemon=True)
        self.driver = psutil.Process(pid)
        self.peak_bytes = 0
        self.cpu: dict[int, float] = {}
        self._dense = dense
        self._stopped = threading.Event()

    def run(self) -> None:
        pause = _SAMPLE_SECONDS
        while not self._stopped.wait(pause):
            before = time.thread_time()
            with suppress(psutil.Error):
                tree = [self.driver, *self.driver.children(recursive=True)]
                self.peak_bytes = max(self.peak_bytes, sum(map(_memory, tree)))
                for process in tree:
                    self.note_cpu(process)
            if not self._dense:
                cost = time.thread_time() - before
                pause = max(_SAMPLE_SECONDS, cost / _SAMPLER_SHARE_OF_A_CORE)

    def note_cpu(self, process: psutil.Process) -> None:
        with suppress(psutil.Error):
            times = process.cpu_times()
            self.cpu[process.pid] = max(self.cpu.get(process.pid, 0.0), times.user + times.system)

    def stop(self) -> None:
        self._stopped.set()
        self.join()


def _memory(process: psutil.Process) -> int:
    try:
        return int(process.memory_full_info().pss if psutil.LINUX else process.memory_info().rss)
    except psutil.Error:  # it has just ended
        return 0
