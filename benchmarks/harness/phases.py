"""Tokenize through the Python API, noting when the pass over the input starts and ends.

usage: phases.py INPUT TOKENIZER OUT [threads]
"""

import json
import sys
import time

import dataprep_kit
from dataprep_kit.formats.reading import compression

spent_ahead = [0.0]


class Stopwatch:
    """Takes the place of a progress bar."""

    def start(self, label: str, total: int) -> None:
        self._cpu_at_start, self._all_at_start = time.thread_time(), time.process_time()

    def advance(self, size: int) -> None:
        self.pass_ended_at = time.time()
        self.pass_cpu_seconds = time.thread_time() - self._cpu_at_start
        self.all_cpu_seconds = time.process_time() - self._all_at_start

    def close(self) -> None:
        pass


def timed(chunks, next_chunk=compression._next_chunk):
    """It is run by the thread that decompresses."""
    chunk = next_chunk(chunks)
    spent_ahead[0] = time.thread_time()
    return chunk


if __name__ == "__main__":
    source, tokenizer, out, *parallel = sys.argv[1:]
    compression._next_chunk = timed
    if parallel:  # as with many workers
        compression._WORKERS_PER_THREAD = compression._FEWEST_THREADS = 1
    watch = Stopwatch()
    summary = dataprep_kit.tokenize(source, output=out, tokenizer=tokenizer, progress=watch)
    phases = {"pass_ended_at": watch.pass_ended_at, "pass_cpu_seconds": watch.pass_cpu_seconds}
    phases["ahead_cpu_seconds"] = spent_ahead[0]
    others = watch.all_cpu_seconds - watch.pass_cpu_seconds - spent_ahead[0]
    phases["pools_cpu_seconds"] = max(0.0, others)
    print(json.dumps({"tasks": summary.tasks_run, **phases}))
