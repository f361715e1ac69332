"""Choosing the engine: the first fast one that has passed the probe on this tokenizer."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from dataprep_kit.core.digests import digest_of_value
from dataprep_kit.core.units import MB
from dataprep_kit.executors.base import Executor
from dataprep_kit.models.tokens import probe
from dataprep_kit.models.tokens.engines import FAST_ENGINES, Candidates, Reference
from dataprep_kit.models.tokens.loaded import TokenizerSpec, try_engine
from dataprep_kit.models.tokens.verdicts import PASSED, Verdicts

# Stands for the input's size where a model or a check takes most of the time.
BESIDE_OTHER_WORK = MB


@dataclass(frozen=True)
class Choice:
    name: str
    version: str
    reason: str


class EngineChooser:
    def __init__(self, spec: TokenizerSpec) -> None:
        self._spec = spec
        self._verdicts = Verdicts()

    def choose(
        self, candidates: Candidates, executor: Executor, size: int = BESIDE_OTHER_WORK
    ) -> Choice:
        """`size` is that of the input, in bytes."""
        passed_over: list[str] = []
        names = worth_loading(candidates, size)
        if candidates and not names:
            return reference("the input is too small to repay loading a fast engine")
        for name in names:
            kind = FAST_ENGINES[name]
            version = kind.version()
            missing = f"needs the {kind.extra} extra" if kind.extra else "is not installed"
            verdict = self._verdict(name, executor) if version else missing
            if version and verdict == PASSED:
                reason = "matched the reference on the probe and on a sample of this data"
                return Choice(name, version, "; ".join([reason, *passed_over]))
            passed_over.append(f"{name} {verdict}")
        return reference("; ".join(passed_over) or "no fast engine is exact for this tokenizer")

    def likely(self, candidates: Candidates, size: int) -> str | None:
        """The fast engine that `choose` will load first."""
        for name in worth_loading(candidates, size):
            verdict = self._verdicts.get(self._key(name))
            if FAST_ENGINES[name].version() and verdict in (None, PASSED):
                return name
        return None

    def distrust(self, name: str, reason: str) -> None:
        self._verdicts.put(self._key(name), reason)

    def _verdict(self, name: str, executor: Executor) -> str:
        verdict = self._verdicts.get(self._key(name))
        if verdict not in (None, PASSED):
            return str(verdict)
        # Every worker has to load the engine anyway, so they share the probe.
        count = executor.started
        shares = [None if verdict else (number, count) for number in range(count)]
        faults = executor.gather(partial(try_engine, self._spec, name, share) for share in shares)
        outcome = next(filter(None, faults), PASSED)
        if verdict is None:
            self._verdicts.put(self._key(name), outcome)
        return outcome

    def _key(self, name: str) -> str:
        versions = [kind.version() for kind in (FAST_ENGINES[name], Reference)]
        spec = self._spec
        return digest_of_value(
            spec.digest, spec.parse_special_tokens, spec.normalizer, name, versions, probe.VERSION
        )


def reference(reason: str) -> Choice:
    return Choice(Reference.name, Reference.version() or "", reason)


def worth_loading(candidates: Candidates, size: int) -> list[str]:
    return [name for name, sizes in candidates.items() if size in sizes]
