"""Peak memory of all processes together, with 2 workers, at one and ten times the corpus."""

from collections.abc import Iterator

from harness.bench import MB, Bench
from harness.inputs import multiplied
from harness.measure import BenchError
from harness.models import locate
from harness.report import Table, under

_LIMIT_MB = 1000


def run(bench: Bench) -> Iterator[Table]:
    tokenizer, _ = locate("gpt2", bench.corpus)
    sources = {1: bench.corpus, 10: multiplied(bench.corpus, 10, bench.scratch)}
    note = (
        "One run each, sampled about every 20 ms, which slows it. Tokenizing uses gpt2, and its "
        "first run includes compiling and probing the engine. No piece of the larger input repeats "
        "another."
    )
    table = Table("Memory with 2 workers", note)
    for command, options in {"tokenize": ["--tokenizer", tokenizer], "convert": []}.items():
        peaks = {}
        for times, source in sources.items():
            words = bench.dataprep(command, source, "--workers", 2, *options)
            result = bench.run(f"{command}, {times}× the corpus", words, dense=True)
            if result.said["tasks_reused"]:
                raise BenchError(f"{command} reused work, so pieces of {source.name} repeat")
            peaks[times] = result.peak_bytes
            table.rows.append(
                {
                    "Command": command,
                    "Input MB": source.stat().st_size / MB,
                    "Rows": result.said["rows"],
                    "Seconds": result.seconds,
                    "Peak MB": result.peak_bytes // MB,
                    "Growth": peaks[times] / peaks[1],
                    "Target": under(result.peak_bytes / MB, _LIMIT_MB, "MB"),
                }
            )
    yield table
