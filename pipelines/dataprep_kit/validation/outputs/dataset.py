"""Checking all the shards of one dataset on workers, and adding up the results."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from dataprep_kit.core.errors import DATA_FAULT, DataprepError
from dataprep_kit.core.units import counted
from dataprep_kit.core.urls import without_secrets
from dataprep_kit.executors.base import Executor, InProcess
from dataprep_kit.executors.threads import Threads
from dataprep_kit.formats import FORMATS
from dataprep_kit.formats.checks.shards import ShardResult, ShardToCheck
from dataprep_kit.formats.checks.tally import Tally
from dataprep_kit.storage import is_url, store_for
from dataprep_kit.validation.outputs.check_shard import NO_FORMAT, check_shard
from dataprep_kit.validation.recorded import Upgrade
from dataprep_kit.validation.results import Profile, Verification

if TYPE_CHECKING:
    from dataprep_kit.core.progress import Progress
    from dataprep_kit.validation.inspection.decoding import Decoder, Token
    from dataprep_kit.validation.options import VerifyOptions

_SAMPLES = 6
# Starting workers takes about as long as checking this many bytes of plain ids.
_WORTH_WORKERS = 1 << 30
# Up to this many, a few threads are done sooner. More would only wait for each other.
_WORTH_PROCESSES, _MOST_THREADS = 1 << 33, 4
_COST_OF_DECODING = 32  # how many times slower than checking plain ids


@dataclass(frozen=True)
class Session:
    """What is shared by the checks of every path in one call of `verify`."""

    options: VerifyOptions
    executor: Executor
    progress: Progress
    result: Verification
    upgrade: Upgrade


@dataclass
class DatasetCheck:
    """The checks of one output, or of one set of another tool's shards."""

    session: Session
    path: str
    description: str
    tally: Tally = field(default_factory=Tally)
    _unread: int = 0
    _histograms: dict[str, Counter[int]] = field(default_factory=dict)
    _shards: list[tuple[str, int, int]] = field(default_factory=list)
    _samples: list[tuple[str, str | list[Token]]] = field(default_factory=list)

    def scan(self, shards: Sequence[ShardToCheck]) -> Iterator[ShardResult]:
        """Check the shards, and yield their results in order."""
        session, executor = self.session, self._executor(shards)
        session.progress.start("verify", sum(shard.size for shard in shards))
        executor.on_progress = session.progress.advance
        calls = (partial(check_shard, shard) for shard in _sampled(shards))
        try:
            for seen, shard in zip(executor.ordered(calls), shards):
                self._add(shard, seen)
                yield seen
        finally:
            session.progress.close()

    def _executor(self, shards: Sequence[ShardToCheck]) -> Executor:
        options, executor = self.session.options, self.session.executor
        if options.executor == "ray":
            # Nodes need only reach the files that exist here. A missing one becomes a finding.
            paths = [file.path for shard in shards for file in shard.files]
            seen = filter(None, store_for(self.path).infos(paths))
            executor.check_reach({info.path: info.size for info in seen}, None)
        elif options.workers is None and not is_url(self.path):
            costs = sorted(map(_cost, shards))
            if sum(costs[:-1]) < _WORTH_WORKERS:
                return InProcess(1, executor.memory)
            if sum(costs) == sum(shard.size for shard in shards) < _WORTH_PROCESSES:
                return Threads(min(executor.workers, _MOST_THREADS), executor.memory)
        executor.warm(len(shards))
        return executor

    def _add(self, shard: ShardToCheck, seen: ShardResult) -> None:
        result = self.session.result
        self.tally.add(seen.tally)
        result.files += len(shard.files)
        result.bytes += shard.size
        result.rows += seen.rows
        self._unread += not seen.whole and shard.expected.format != NO_FORMAT
        if shard.expected.profiled and shard.expected.format != NO_FORMAT:
            name = without_secrets(shard.path.removeprefix(self.path.rstrip("/") + "/"))
            self._shards.append((name, shard.size, seen.rows))
            self._samples += [(f"{name}, row {n}", row) for n, row in enumerate(seen.samples, 1)]
            for what, counts in seen.histograms.items():
                self._histograms.setdefault(what, Counter()).update(counts)

    def report(self, check: str, error: DataprepError) -> None:
        """Record an error in the dataset's manifest or index as a fault of `check`."""
        if error.exit_code != DATA_FAULT:
            raise error
        self.tally.fault(check, error.cause, error.place.file if error.place else self.path)

    def check_claim(
        self, shard: ShardToCheck, seen: ShardResult, rows: object, lister: str
    ) -> None:
        """Compare a shard's rows with the count in the index file `lister`."""
        if seen.whole and rows != seen.rows:
            cause = f"has {seen.rows:,} rows, but {lister} says {rows!s:.40}"
            self.tally.fault("indexes", cause, shard.path)

    def finish(self, decoder: Decoder | None) -> None:
        result = self.session.result
        result.checks += self.tally.finished(self.path)
        if self._unread:
            rest = f"the rest of {counted(self._unread, 'shard')} that could not be read to the end"
            result.not_checked.append(f"{without_secrets(self.path)}: {rest}")
        if not self.session.options.html:
            return
        histograms = {what: _bins(+counts) for what, counts in self._histograms.items()}
        samples = [(place, _text(row, decoder)) for place, row in self._samples]
        path = without_secrets(self.path)
        result.profiles.append(Profile(path, self.description, histograms, self._shards, samples))


def _cost(shard: ShardToCheck) -> int:
    expected = shard.expected
    quick = expected.format == NO_FORMAT or FORMATS[expected.format].load_checks().is_quick(
        expected
    )
    return shard.size * (1 if quick else _COST_OF_DECODING)


def _sampled(shards: Sequence[ShardToCheck]) -> Iterator[ShardToCheck]:
    """Ask a few shards, spread over the dataset, to return their first rows."""
    shown = [shard for shard in shards if shard.expected.profiled]
    chosen = {shown[n * len(shown) // _SAMPLES].path for n in range(_SAMPLES if shown else 0)}
    for shard in shards:
        yield replace(shard, samples=_SAMPLES // len(chosen)) if shard.path in chosen else shard


def _bins(counts: Counter[int]) -> list[tuple[int, int, int]]:
    return [
        (2**bits // 2, 2**bits - 1, counts[bits]) for bits in range(min(counts), max(counts) + 1)
    ]


def _text(row: str | list[Token], decoder: Decoder | None) -> str:
    if isinstance(row, str):
        return row
    from dataprep_kit.validation.inspection.decoding import as_ids

    segments = decoder.segments(row) if decoder else as_ids(row)
    text = "".join(f"⟦{part.text}⟧" if part.trained else part.text for part in segments)
    return text.replace("⟧⟦", "")
