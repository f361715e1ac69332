"""Tokenize through the Python API, noting when the pass over the input starts and ends.

usage: phases.py INPUT TOKENIZER OUT
"""

import json
import sys
import time

import dataprep_kit


class Stopwatch:
    """Takes the place of a progress bar."""

    def start(self, label: str, total: int) -> None:
        self._cpu_at_start = time.process_time()

    def advance(self, size: int) -> None:
        self.pass_ended_at = time.time()
        self.pass_cpu_seconds = time.process_time() - self._cpu_at_start

    def close(self) -> None:
        pass


if __name__ == "__main__":
    source, tokenizer, out = sys.argv[1:]
    watch = Stopwatch()
    summary = dataprep_kit.tokenize(source, output=out, tokenizer=tokenizer, progress=watch)
    phases = {"pass_ended_at": watch.pass_ended_at, "pass_cpu_seconds": watch.pass_cpu_seconds}
    print(json.dumps({"tasks": summary.tasks_run, **phases}))
