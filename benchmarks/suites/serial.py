"""The share of tokenizing that more cores cannot speed up, and what Amdahl's law makes of it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil

from harness.bench import MB, Bench, cores, median
from harness.inputs import gzipped, leading_part
from harness.models import locate
from harness.report import Table

_MANY_CORES = 64


@dataclass(frozen=True)
class Profile:
    start_up: float
    driver: float  # its CPU time during the pass over the input
    commit: float
    parallel: float
    tasks: int

    @property
    def serial(self) -> float:
        return self.start_up + self.driver + self.commit

    def times(self, copies: int) -> "Profile":
        driver, parallel = self.driver * copies, self.parallel * copies
        return replace(self, driver=driver, parallel=parallel, tasks=self.tasks * copies)

    def seconds_on(self, count: int) -> float:
        """Tasks cannot be divided, so the workers take as many rounds as they need."""
        return self.serial + self.parallel / self.tasks * ceil(self.tasks / count)


def run(bench: Bench) -> Iterator[Table]:
    tokenizer, _ = locate("gpt2", bench.corpus)
    one_document = leading_part(bench.corpus, 1, bench.scratch)
    floor = bench.dataprep("tokenize", one_document, "--tokenizer", tokenizer)
    sources = {"plain": bench.corpus, "gzip": gzipped(bench.corpus, bench.scratch)}
    commands = {
        kind: bench.script("harness/phases.py", source, tokenizer, bench.out)
        for kind, source in sources.items()
    }
    bench.run("probe the engine", floor)
    runs = bench.in_turn({"one document": floor, **commands})
    fixed = median(runs["one document"])
    worker_start_up = fixed.cpu_seconds - fixed.driver_cpu_seconds

    measured = Table(
        f"Serial share of tokenizing with gpt2: measured on {cores()} cores",
        "Start-up is the whole command on one document. The commit runs from the end of the last "
        "task to the exit, and includes joining the last shard.",
    )
    calculated = Table(
        f"Amdahl's law on {_MANY_CORES} cores: a calculation, not a measurement",
        "Serial time is start-up, the commit, and the driver's CPU time in the pass, although that "
        "overlaps the workers'. Parallel time is the workers' CPU time, less their start-up and "
        "the commit, in whole tasks. At ten times the corpus only the pass is taken to grow. "
        "Disk and memory bandwidth are taken to keep up. Speed-up is over one core.",
    )
    for kind in sources:
        result = median(runs[kind])
        workers = result.cpu_seconds - result.driver_cpu_seconds
        commit = result.started_at + result.seconds - result.said["pass_ended_at"]
        tasks = result.said["tasks"]
        parallel = max(0.0, workers - worker_start_up * min(cores(), tasks) - commit)
        profile = Profile(fixed.seconds, result.said["pass_cpu_seconds"], commit, parallel, tasks)
        measured.rows.append(
            {
                "Input": kind,
                "Seconds": result.seconds,
                "Workers' CPU s": workers,
                "Driver's CPU s": result.driver_cpu_seconds,
                "Driver's CPU s in the pass": profile.driver,
                "Start-up s": profile.start_up,
                "Commit s": profile.commit,
            }
        )
        for copies in (1, 10):
            scaled = profile.times(copies)
            calculated.rows.append(
                {
                    "Input": kind,
                    "JSONL MB": copies * bench.corpus.stat().st_size / MB,
                    "Tasks": scaled.tasks,
                    "Serial s": scaled.serial,
                    "Parallel s": scaled.parallel,
                    "Serial %": 100 * scaled.serial / scaled.seconds_on(1),
                    "Seconds": scaled.seconds_on(_MANY_CORES),
                    "Speed-up": scaled.seconds_on(1) / scaled.seconds_on(_MANY_CORES),
                }
            )
    yield measured
    yield calculated
