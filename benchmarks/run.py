"""Measure dataprep beside its peers, and print each target as met or missed.

Exits with 1 if a command fails or a result is wrong. A missed target is only reported. A run
without options also writes docs/benchmarks.md and docs/speed.svg.
"""

import argparse
import json
import sys
import tempfile
import time
import traceback
from dataclasses import asdict
from pathlib import Path
from typing import Any

import corpus
from harness.bench import BENCHMARKS, BUILD, LAST_RELEASE, MB, Bench, log
from harness.measure import BenchError
from harness.models import MODELS
from harness.publishing import publish
from harness.report import setting
from harness.web_pages import read_pages, write_main_texts
from suites import LONG, SHORT, SUITES


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--corpus", type=Path, metavar="FILE", help='JSONL with a "text" field (default: built)')
    add("--pages", type=Path, metavar="DIR", help="WCXB's pages; their text is then the corpus")
    add("--suites", nargs="+", choices=SUITES, help=f"default: {' '.join(SHORT)}")
    add("--long", action="store_true", help="add the long suites, and the long parts of others")
    add("--tokenizers", nargs="+", choices=MODELS, default=list(MODELS), help="default: all")
    add("--repeat", type=positive, default=3, metavar="N", help="runs of each command (default: 3)")
    add("--peer-mb", type=positive, default=10, metavar="MB", help="for slow peers (default: 10)")
    add("--against", default=LAST_RELEASE, metavar="REV", help="default: the last release")
    add("--results", type=Path, metavar="FILE", help="default: build/bench/results-TIME.json")
    arguments = parser.parse_args()
    if arguments.corpus and not arguments.corpus.is_file():
        parser.error(f"--corpus: {arguments.corpus} is not a file")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    path = arguments.results or BUILD / time.strftime("results-%Y%m%d-%H%M%S.json")
    path.parent.mkdir(parents=True, exist_ok=True)
    if arguments.pages and not arguments.corpus:
        arguments.corpus = write_main_texts(read_pages(arguments.pages), path.parent / "web.jsonl")
    source = (arguments.corpus or corpus.build()).resolve()
    started = time.monotonic()
    machine = setting(source, arguments.repeat)
    print(machine.markdown(), flush=True)
    results: dict[str, Any] = {"setting": asdict(machine), "suites": {}}
    verdicts, failed, tables = [], [], [machine]
    for name in arguments.suites or [*SHORT, *(LONG if arguments.long else ())]:
        log(f"Suite {name}")
        # Not the system's temporary folder, which may be memory, where a sync costs nothing.
        with tempfile.TemporaryDirectory(prefix="scratch-", dir=path.parent) as scratch:
            bench = Bench(
                corpus=source,
                scratch=Path(scratch).resolve(),
                tokenizers=arguments.tokenizers,
                repeat=arguments.repeat,
                peer_bytes=arguments.peer_mb * MB,
                long=arguments.long,
                against=arguments.against,
                pages=arguments.pages,
            )
            result: dict[str, Any] = {"tables": [], "runs": bench.runs}
            results["suites"][name] = result
            try:
                for table in SUITES[name](bench):
                    print(table.markdown(), flush=True)
                    tables.append(table)
                    result["tables"].append(asdict(table))
                    verdicts += [check.met for check in table.checks()]
            except Exception as error:  # the other suites are still worth their time
                why = error if isinstance(error, BenchError) else traceback.format_exc()
                log(f"Suite {name} failed: {why}")
                result["error"] = str(error)
                failed.append(name)
        path.write_text(json.dumps(results, indent=1) + "\n")
    minutes = (time.monotonic() - started) / 60
    runs = (run for suite in results["suites"].values() for run in suite["runs"])
    peak = max((run["peak_bytes"] for run in runs), default=0)
    cost = f"{minutes:.1f} minutes, and at most {peak / 1e9:.1f} GB"
    print(f"{sum(verdicts)} of {len(verdicts)} targets met, in {cost}.")
    if len(sys.argv) == 1 and not failed:  # the pages show only the usual run
        machine.rows.append({"What": "The whole run", "Value": cost})
        publish(tables, BENCHMARKS.parent / "docs")
    if failed:
        print(f"Suites that failed: {', '.join(failed)}.")
    log(f"Every run is in {path}")
    return 1 if failed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
