"""Commands that should feel instant."""

from collections.abc import Iterator

from harness.bench import DATAPREP, Bench, median
from harness.inputs import leading_part
from harness.measure import BenchError
from harness.models import locate
from harness.report import Table, under

_LIMIT_SECONDS = 0.5
_ONE_DOCUMENT_SECONDS = 0.43


def run(bench: Bench) -> Iterator[Table]:
    tokenizer, file = locate("gpt2", bench.corpus)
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
    one = leading_part(bench.corpus, 1, bench.scratch)
    for place, name in (("on the Hub", tokenizer), ("in a folder", file.parent)):
        command = bench.dataprep("tokenize", one, "--tokenizer", name)
        seconds = median(bench.run(place, command) for _ in range(bench.repeat)).seconds
        target = under(seconds, _ONE_DOCUMENT_SECONDS, "s")
        label = f"`tokenize` of one document, with GPT-2 {place}"
        table.rows.append({"Command": label, "Seconds": seconds, "Target": target})
    yield table
