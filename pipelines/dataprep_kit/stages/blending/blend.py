"""The `blend` stage: it plans the steps that count, sample, repeat and shuffle documents."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil, isfinite
from operator import attrgetter
from typing import TYPE_CHECKING

from dataprep_kit.core.errors import DataprepError
from dataprep_kit.core.lazy import np
from dataprep_kit.core.manifest import BlendedSource
from dataprep_kit.core.tables.rows import SOURCE_COLUMN
from dataprep_kit.outputs.checkpoints import Checkpoint
from dataprep_kit.stages.blending.steps import (
    AddUp,
    Documents,
    FindLastKey,
    ListDocuments,
    Quota,
    Repeat,
)
from dataprep_kit.stages.blending.targets import held_out_targets, training_targets
from dataprep_kit.stages.global_stage import GlobalStage
from dataprep_kit.stages.phases.runner import Phases, Runs, Work, rows_in, size_of, total
from dataprep_kit.stages.phases.sort import bits_for, buckets, first_pass
from dataprep_kit.stages.phases.steps import Spilled

if TYPE_CHECKING:
    from numpy.typing import NDArray

_BYTES_PER_DOCUMENT = 16  # in the list of keys, sources and lengths


@dataclass(frozen=True)
class Blend(GlobalStage):
    """Give each source its share of the tokens, and shuffle the documents.

    A small source repeats in whole epochs, and then as a sample. A large one is sampled uniformly.
    It needs tokens, and a `mark_source` before it. `dataprep blend` adds both.

    Args:
        weights: Each source's name and its weight. Only their ratios count.
        tokens: How many tokens to make. Default: as many as can be had without repeating any.
        seed: Another seed gives another sample and another order.
        held_out: The splits in which nothing may repeat, each with its most tokens, or None.
        max_epochs: Refuse to use a source more than this many times over.

    Example:
        Blend(weights={"en": 3, "de": 1}, tokens=1_000_000)
    """

    weights: Mapping[str, float]
    tokens: int | None = None
    seed: int = 0
    held_out: Mapping[str, int | None] = field(default_factory=dict)
    max_epochs: float | None = None

    writes = ()
    works_on_batches = False
    needs_tokens = True
    only_once = True
    drops_most_on_purpose = True

    def __post_init__(self) -> None:
        weights = self.weights.values()
        if not all(isfinite(weight) and weight >= 0 for weight in weights) or not any(weights):
            fix = "Give numbers from 0 up, and at least one above 0."
            raise DataprepError(f"a blend cannot have the weights {list(weights)}", fix)
        for name, value in (("tokens", self.tokens), ("max_epochs", self.max_epochs)):
            if value is not None and not (isfinite(value) and value > 0):
                raise DataprepError(f"a blend cannot have {name}={value}", "Give a number above 0.")

    @property
    def follows(self) -> str:
        return "mark_source"

    @property
    def uses_up(self) -> Sequence[str]:
        return (SOURCE_COLUMN,)

    def targets(self, split: str, available: Mapping[str, int]) -> dict[str, int]:
        """How many tokens each source must give to a split, from how many it has there."""
        if split in self.held_out:
            return held_out_targets(self.weights, available, self.held_out[split])
        return training_targets(self.weights, available, self.tokens, self.max_epochs)

    def described_sources(
        self, split: str, available: Mapping[str, int], given: Mapping[str, int]
    ) -> list[BlendedSource]:
        """For the manifest, from the tokens that each source has and gives."""
        return [
            BlendedSource(
                name=name,
                split=split or None,
                weight=round(weight / sum(self.weights.values()), 9),
                available_tokens=available[name],
                tokens=given[name],
                share=round(given[name] / max(1, sum(given.values())), 9),
                epochs=round(given[name] / max(1, available[name]), 9),
            )
            for name, weight in self.weights.items()
        ]

    def run_phases(self, blocks: Sequence[Spilled], phases: Phases) -> Runs:
        names, split = tuple(sorted(self.weights)), phases.position[1]
        runs = [(Documents(names, self.seed, first), run) for first, run in phases.runs(blocks)]

        bits = bits_for(rows_in(blocks) * _BYTES_PER_DOCUMENT, phases)
        listing = [(ListDocuments(documents, first_pass(bits)), run) for documents, run in runs]
        listed = phases.run("blend", listing, release=False)
        tokens_by_run = _results(listed)
        available = dict(zip(names, tokens_by_run.sum(axis=0).tolist()))
        targets = self.targets(split, available)
        by_key = list(buckets("blend", listed, bits, phases).values())
        quotas = _quotas([(available[name], targets[name]) for name in names], by_key, phases)
        given = {name: quota.tokens for name, quota in zip(names, quotas)}
        phases.sources += self.described_sources(split, available, given)

        # How many times larger each run becomes.
        epochs = np.array([quota.epochs for quota in quotas])
        growth = tokens_by_run @ epochs / np.maximum(1, tokens_by_run.sum(axis=1))
        if phases.check_disk:
            phases.check_disk(int(growth @ [total(run, attrgetter("size")) for _, run in runs]))
        bits = bits_for(int(growth @ [size_of(run) for _, run in runs]), phases)
        work = list(_repeating(runs, growth.tolist(), quotas, first_pass(bits)))
        found = buckets("blend", phases.run("blend", work), bits, phases)
        return Runs(list(found.values()), unsorted=True)


def _results(checkpoints: Sequence[Checkpoint]) -> NDArray[np.int64]:
    """Tokens, with a row for each step and a column for each source."""
    return np.array([checkpoint.result for checkpoint in checkpoints], np.int64)


def _quotas(
    sources: Sequence[tuple[int, int]], by_key: Sequence[Sequence[Spilled]], phases: Phases
) -> tuple[Quota, ...]:
    """`sources` has the tokens that each has, and must give. `by_key` is the sorted list.

    A source's sample is its documents in the order of their random keys, up to the one that
    reaches its target. The buckets' totals say which bucket holds that document.
    """
    adding = [(AddUp(len(sources)), bucket) for bucket in by_key]
    totals = _results(phases.run("blend", adding, release=False))
    before = np.cumsum(totals, axis=0) - totals
    searches: dict[int, tuple[int, Work]] = {}
    for source, (available, target) in enumerate(sources):
        if rest := target % max(1, available):
            bucket = int(np.searchsorted(before[:, source], rest)) - 1
            passed = int(before[bucket, source])
            searches[source] = passed, (FindLastKey(source, rest - passed), by_key[bucket])
    work = [each for _, each in searches.values()]
    found = dict(zip(searches, phases.run("blend", work, release=False)))
    phases.release(block for bucket in by_key for block in bucket)

    quotas = []
    for source, (available, target) in enumerate(sources):
        whole, last_key, sampled = target // max(1, available), None, 0
        if source in found:
            last_key, in_bucket = found[source].result
            sampled = searches[source][0] + in_bucket
        quotas.append(Quota(available, whole * available + sampled, last_key))
    return tuple(quotas)


def _repeating(
    runs: Sequence[tuple[Documents, Sequence[Spilled]]],
    growth: Sequence[float],
    quotas: tuple[Quota, ...],
    bits: int,
) -> Iterator[Work]:
    """A run that grows is shared among several steps, so that none holds much more than it read."""
    for (documents, run), times in zip(runs, growth):
        parts = max(1, ceil(times / 2))
        for part in range(parts):
            yield Repeat(documents, quotas, part, parts, bits), run
