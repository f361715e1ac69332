"""`verify --rules` against pandera on pandas, and its memory at ten times the corpus."""

import json
from collections.abc import Iterator

import msgspec

from harness.bench import DATAPREP, MB, Bench, median
from harness.inputs import lines, multiplied
from harness.measure import BenchError, Measurement
from harness.report import Table, at_least, under

_TIMES_PANDERA = 2
_LIMIT_MB = 1000
# The corpus breaks the two warnings, so the tools have counts to agree on.
_RULES = """\
version: 1
columns:
  id: {type: string, not_null: true, unique: true, pattern: '[a-z0-9-]+'}
  source: {type: string, not_null: true, allowed: SOURCES}
  text: {type: string, not_null: true, chars: {min: 200, max: 20_000, severity: warning}}
no_duplicates: {columns: text, severity: warning}
no_other_columns: true
rows: {min: 1}
"""


def run(bench: Bench) -> Iterator[Table]:
    sources = sorted({msgspec.json.decode(line)["source"] for line in lines(bench.corpus)})
    rules = bench.scratch / "rules.yaml"
    rules.write_text(_RULES.replace("SOURCES", json.dumps(sources)))
    verify = [DATAPREP, "verify", "--rules", rules, "--json"]
    commands = {"dataprep": [*verify, bench.corpus]}
    for name, engine in (("pandera", "ujson"), ("pandera, engine=pyarrow", "pyarrow")):
        arguments = (bench.corpus, engine, ",".join(sources))
        commands[name] = bench.script("peers/pandera_rules.py", *arguments)
    results = {tool: median(runs) for tool, runs in bench.in_turn(commands).items()}
    ours = results["dataprep"]
    note = (
        "Whole processes, with the same rules: types, nulls, a pattern, allowed values, lengths, "
        "unique ids, duplicate texts, no other columns and a row count. pandas reads with its "
        "default parser and with PyArrow's. All must count the same rows and faults."
    )
    table = Table("Rules against pandera", note)
    for tool, result in results.items():
        if _counts(result) != _counts(ours):
            raise BenchError(f"{tool} counted {_counts(result)}, and dataprep {_counts(ours)}")
        row = {
            "Tool": tool,
            "Rows": result.said["rows"],
            "Faults": sum(_counts(result)[1]),
            "Seconds": result.seconds,
            "MB/s": bench.corpus.stat().st_size / MB / result.seconds,
            "CPU s": result.cpu_seconds,
            "Peak MB": result.peak_bytes // MB,
        }
        if result is not ours:
            ratio = result.seconds / ours.seconds
            row |= {"Speed-up": ratio, "Target": at_least(ratio, _TIMES_PANDERA)}
        table.rows.append(row)
    yield table

    table = Table("Memory of rules with 2 workers", "The same rules, sampled about every 20 ms.")
    for times, source in {1: bench.corpus, 10: multiplied(bench.corpus, 10, bench.scratch)}.items():
        words = [*verify, "--workers", 2, source]
        result = bench.run(f"rules, {times}× the corpus", words, dense=True)
        table.rows.append(
            {
                "Input MB": source.stat().st_size / MB,
                "Rows": result.said["rows"],
                "Seconds": result.seconds,
                "Peak MB": result.peak_bytes // MB,
                "Target": under(result.peak_bytes / MB, _LIMIT_MB, "MB"),
            }
        )
    yield table


def _counts(run: Measurement) -> tuple[int, list[int]]:
    """The rows, and the faults of each rule that has any."""
    said = run.said
    faults = [c["faults"] for c in said["checks"]] if "checks" in said else said["faults"].values()
    return said["rows"], sorted(filter(None, faults))
