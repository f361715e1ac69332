"""What a suite is given: the settings, a scratch folder, and ways to run commands in turn."""

import os
import shutil
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from harness.measure import Measurement, measure

BENCHMARKS = Path(__file__).resolve().parents[1]
BUILD = BENCHMARKS.parent / "build" / "bench"
DATAPREP = Path(sys.executable).with_name("dataprep")
MB = 1_000_000
LAST_RELEASE = "7d4b7ff"


def log(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def cores() -> int:
    """Every command inherits them, so `taskset` on the harness restricts all alike."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def median(runs: Iterable[Measurement], said: str | None = None) -> Measurement:
    """The middle run by wall time, or by a number that it printed. Of two, the slower."""
    ordered = sorted(runs, key=lambda run: run.said[said] if said else run.seconds)
    return ordered[len(ordered) // 2]


def median_cpu_seconds(runs: Sequence[Measurement]) -> float:
    return sorted(run.cpu_seconds for run in runs)[len(runs) // 2]


@dataclass
class Bench:
    corpus: Path
    scratch: Path  # this suite's own, and deleted after it
    tokenizers: Sequence[str]
    repeat: int
    peer_bytes: int
    long: bool  # a suite may then add parts that take many minutes
    against: str = LAST_RELEASE  # the git revision that the release suite compares with
    pages: Path | None = None  # a folder of web pages with their main text
    runs: list[dict[str, Any]] = field(default_factory=list)

    @property
    def out(self) -> Path:
        return self.scratch / "out"

    @property
    def verdicts(self) -> Path:
        return self.scratch / "verdicts"

    def run(
        self, label: str, command: Sequence[object], *, fresh: bool = True, dense: bool = False
    ) -> Measurement:
        """Measure and record. Unless `fresh` is off, `out` does not exist at the start."""
        if fresh:
            shutil.rmtree(self.out, ignore_errors=True)
        os.sync()  # so that nobody pays for flushing another's writes
        run = measure(command, {"DATAPREP_CACHE": str(self.verdicts)}, dense=dense)
        log(f"  {label}: {run.seconds:.2f} s")
        self.runs.append({"label": label, **asdict(run)})
        return run

    def in_turn(
        self,
        commands: Mapping[str, Sequence[object]],
        after_each: Callable[[str], None] = lambda label: None,
    ) -> dict[str, list[Measurement]]:
        """Interleaved, so that a machine whose speed drifts treats all alike."""
        runs: dict[str, list[Measurement]] = {label: [] for label in commands}
        for _ in range(self.repeat):
            for label, command in commands.items():
                runs[label].append(self.run(label, command))
                after_each(label)
        return runs

    def dataprep(self, command: str, source: Path, *options: object) -> list[object]:
        return [DATAPREP, command, source, "-o", self.out, "--json", *options]

    def script(self, name: str, *arguments: object) -> list[object]:
        return [sys.executable, BENCHMARKS / name, *arguments]
