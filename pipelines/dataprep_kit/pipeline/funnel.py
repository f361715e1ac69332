"""A finished run's funnel: for its manifest and for its report."""

from __future__ import annotations

from collections.abc import Sequence

from dataprep_kit.core.funnel import AS_READ, Example, StageCounts
from dataprep_kit.core.manifest import Amount, FunnelStage, StageRecord
from dataprep_kit.outputs.rule_report import ExampleRow, RuleReport, RulesReport
from dataprep_kit.pipeline.aggregate import Aggregate
from dataprep_kit.pipeline.totals import Totals


def funnel_of(totals: Totals, stages: Sequence[StageRecord]) -> list[FunnelStage]:
    funnel = []
    before = totals.funnel.get(AS_READ, StageCounts())
    for number, stage in enumerate(stages):
        counts = totals.funnel.get(number, StageCounts())
        # A limit that stops the reading never sees the rows, so all that reach it leave it.
        after = totals.left_global_stage.get(number, totals.funnel.get(number, before))
        dropped = {
            reason: Amount(rows, counts.dropped_bytes.get(reason, 0))
            for reason, rows in sorted(counts.dropped.items())
        }
        amounts = (before.rows, before.bytes, after.rows, after.bytes)
        removed = dict(sorted(counts.removed.items()))
        funnel.append(FunnelStage(stage.name, *amounts, dropped, removed))
        before = after
    return funnel


def rules_report(aggregate: Aggregate) -> RulesReport:
    def shown(example: Example) -> ExampleRow:
        place = aggregate.place(example.partition, example.origin)
        return ExampleRow(example.value, str(place), example.text)

    rules = [
        RuleReport(
            stage=number,
            name=name,
            least=rule.least,
            most=rule.most,
            failures=rule.failures,
            histogram=sorted(rule.histogram.items()),
            passing=list(map(shown, rule.passing)),
            failing=list(map(shown, rule.failing)),
        )
        for number, counts in sorted(aggregate.funnel.items())
        for name, rule in counts.rules.items()
    ]
    return RulesReport(rules=rules)
