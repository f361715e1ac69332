"""Commands that should feel instant."""

from collections.abc import Iterator

from harness.bench import DATAPREP, Bench, median
from harness.measure import BenchError
from harness.models import locate
from harness.report import Table, under

_LIMIT_SECONDS = 0.5


def run(bench: Bench) -> Iterator[Table]:
    tokenizer, _ = locate("gpt2", bench.corpus)
    tokenize = bench.dataprep("tokenize", bench.corpus, "--tokenizer", tokenizer)
    bench.run("first run", tokenize)
    table = Table("Start-up")
    for label, command in {
        "`dataprep --help`": [DATAPREP, "--help"],
        "up-to-date `tokenize`": tokenize,
    }.items():
        runs = [bench.run(label, command, fresh=False) for _ in range(bench.repeat)]
        if command is tokenize and any(rerun.said["status"] != "up to date" for rerun in runs):
            raise BenchError("a rerun did not find its output up to date")
        seconds = median(runs).seconds
        target = under(seconds, _LIMIT_SECONDS, "s")
        table.rows.append({"Command": label, "Seconds": seconds, "Target": target})
    yield table
