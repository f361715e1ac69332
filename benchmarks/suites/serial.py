"""The share of tokenizing that more cores cannot speed up, and what Amdahl's law makes of it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil

from harness.bench import Bench, cores, median
from harness.inputs import gzipped, in_zstd, in_zstd_frames, leading_part
from harness.models import locate
from harness.report import Table, under

_MANY_CORES = 64
_LOADS_AN_ENGINE = 30_000  # bytes
_SERIAL_PERCENT = 5


@dataclass(frozen=True)
class Profile:
    start_up: float
    driver: float  # the CPU time of its busiest thread during the pass over the input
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
    start = leading_part(bench.corpus, _LOADS_AN_ENGINE, bench.scratch)
    floor = bench.dataprep("tokenize", start, "--tokenizer", tokenizer)
    gzip, zstd = gzipped(bench.corpus, bench.scratch), in_zstd(bench.corpus, bench.scratch)
    frames = in_zstd_frames(bench.corpus, bench.scratch)
    sources = {"plain": bench.corpus, "zstd": zstd, "gzip": gzip}
    in_threads = {"zstd, of many frames": frames, "gzip, by rapidgzip": gzip}
    sources |= in_threads
    commands = {
        kind: bench.script(
            "harness/phases.py", source, tokenizer, bench.out, *["threads"] * (kind in in_threads)
        )
        for kind, source in sources.items()
    }
    for command in (floor, commands["plain"]):
        bench.run("probe the engine", command)
    runs = bench.in_turn({"start-up": floor, **commands})
    fixed = median(runs["start-up"])
    worker_start_up = fixed.cpu_seconds - fixed.driver_cpu_seconds  # once, in the fork server

    measured = Table(
        f"Serial share of tokenizing with gpt2: measured on {cores()} cores",
        "Each input is one file. Start-up is the whole command on a few documents. The commit runs "
        "from the end of the last task to the exit. The last three columns are CPU seconds in the "
        "driver: of the thread that decompresses or feeds those that do, of the one that deals "
        "out, and of all that work side by side, to decompress or to send. Several threads "
        "decompress from 12 workers on; in the last two rows that is forced.",
    )
    calculated = Table(
        f"Amdahl's law on {_MANY_CORES} cores: a calculation, not a measurement",
        "For ten times the corpus, where only the pass is taken to grow. Serial time is start-up, "
        "the commit, and the CPU time of the busier of the driver's first two threads, although "
        "that overlaps the workers'. Parallel time is the workers' CPU time, less their start-up "
        "and the commit, in whole tasks. Disk and memory bandwidth are taken to keep up. Speed-up "
        "is over one core.",
    )
    for kind in sources:
        result = median(runs[kind])
        workers = result.cpu_seconds - result.driver_cpu_seconds
        commit = result.started_at + result.seconds - result.said["pass_ended_at"]
        tasks = result.said["tasks"]
        parallel = max(0.0, workers - worker_start_up - commit)
        threads = result.said["ahead_cpu_seconds"], result.said["pass_cpu_seconds"]
        profile = Profile(fixed.seconds, max(threads), commit, parallel, tasks)
        measured.rows.append(
            {
                "Input": kind,
                "Seconds": result.seconds,
                "Workers' CPU s": workers,
                "Start-up s": profile.start_up,
                "Commit s": profile.commit,
                "Decompressing": threads[0],
                "Dealing out": threads[1],
                "Other threads": result.said["pools_cpu_seconds"],
            }
        )
        scaled = profile.times(10)
        percent = 100 * scaled.serial / scaled.seconds_on(1)
        calculated.rows.append(
            {
                "Input": kind,
                "Serial s": scaled.serial,
                "Parallel s": scaled.parallel,
                "Serial %": percent,
                "Seconds": scaled.seconds_on(_MANY_CORES),
                "Speed-up": scaled.seconds_on(1) / scaled.seconds_on(_MANY_CORES),
                "Target": under(percent, _SERIAL_PERCENT, "%"),
            }
        )
    yield measured
    yield calculated
