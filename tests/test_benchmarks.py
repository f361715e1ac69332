"""The benchmark harness measures and reports what it says. Nothing here depends on speed."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
sys.path.append(str(BENCHMARKS))

import corpus  # noqa: E402
from harness import inputs  # noqa: E402
from harness.bench import MB, median  # noqa: E402
from harness.measure import BenchError, Measurement, measure  # noqa: E402
from harness.publishing import publish  # noqa: E402
from harness.report import Table, at_least, under  # noqa: E402
from suites import release  # noqa: E402
from suites.serial import Profile  # noqa: E402

pytestmark = pytest.mark.slow

CHILD = """
import time
held = b"x" * 100_000_000
while time.process_time() < 0.6:
    pass
time.sleep(0.5)
"""
PARENT = """
import subprocess, sys
for child in [subprocess.Popen([sys.executable, "-c", sys.argv[1]]) for _ in range(2)]:
    child.wait()
print('chatter\\n{"tokens": 7}')
"""


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "corpus.jsonl"
    rows = ({"id": f"doc-{n}", "text": f"naïve text {n} " * (1 + n % 7)} for n in range(200))
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_memory_and_cpu_cover_the_tree_and_the_driver_is_told_apart():
    run = measure([sys.executable, "-c", PARENT, CHILD], dense=True)
    assert 200 * MB < run.peak_bytes < 400 * MB
    assert run.cpu_seconds - run.driver_cpu_seconds >= 1.1
    assert run.said == {"tokens": 7}


def test_the_drivers_cpu_time_is_its_own():
    run = measure([sys.executable, "-c", CHILD])
    assert run.driver_cpu_seconds == pytest.approx(run.cpu_seconds, abs=0.1)
    assert run.said == {}


def test_a_failed_command_gives_its_error_and_no_number():
    with pytest.raises(BenchError, match="exited with 1:\nout of luck"):
        measure([sys.executable, "-c", "raise SystemExit('out of luck')"])


def test_median_by_wall_time_or_by_a_printed_time():
    pairs = [(3, 1), (1, 2), (2, 9)]
    runs = [Measurement(0, wall, 0, 0, 0, {"timed": timed}) for wall, timed in pairs]
    assert median(runs) is runs[2]
    assert median(runs, "timed") is runs[1]


def test_verdicts_come_from_unrounded_numbers():
    rows = [
        {"Tool": "a|b", "Rows": 1200},
        {"Tool": "c", "Ratio": 1.399, "Target": at_least(1.399, 1.4)},
        {"Tool": "d", "Target": under(999.9, 1000, "MB")},
    ]
    assert Table("Title", "A note.", rows).markdown().splitlines() == [
        "## Title",
        "",
        "| Tool | Rows | Ratio | Target |",
        "| --- | --: | --: | --- |",
        r"| a\|b | 1,200 |  |  |",
        "| c |  | 1.40 | at least 1.4×: **missed** |",
        "| d |  |  | under 1,000 MB: met |",
        "",
        "A note.",
    ]


def test_the_page_and_the_chart_have_the_figures_and_no_target(tmp_path):
    verdict = {"Target": at_least(12.34, 15), "Memory": None}
    other = [{"Tool": "dataprep"}, {"Tool": "a <peer>", "Speed-up": 0.617}]
    tables = [
        Table("Tokenize", "How.", [{"Tokenizer": "T5", "Speed-up": 12.34, **verdict}]),
        Table("Tokenize: GPT-2 in other tools", "", other),
        Table("Convert: JSONL to Parquet", "", other[:1]),
        Table("Embed on the CPU", "", [{"Tool": "dataprep int8", "Whole speed-up": 6.17}]),
    ]
    publish(tables, tmp_path)
    page = (tmp_path / "benchmarks.md").read_text()
    assert "| Tokenizer | Speed-up |\n| --- | --: |\n| T5 | 12.34 |\n" in page
    assert "missed" not in page
    bars = ElementTree.parse(tmp_path / "speed.svg").iterfind("{*}rect[@x]")
    assert [float(bar.get("width")) for bar in bars] == [330, 16.5, 165]


def test_amdahls_law_counts_whole_tasks():
    profile = Profile(start_up=1, driver=0.5, commit=0.5, parallel=32, tasks=32)
    assert profile.seconds_on(1) == 34
    assert profile.seconds_on(64) == 3
    assert profile.times(10).seconds_on(64) == 1 + 5 + 0.5 + 5


def test_a_revision_is_compared_pair_by_pair_and_by_cpu_too():
    def pairs(*times):
        return [tuple(Measurement(0, wall, cpu, 0, 0, {}) for wall, cpu in pair) for pair in times]

    drifting = pairs([(1, 2), (1, 1)], [(4, 2), (2, 1)], [(2, 2), (6, 2)])
    row = release.compared("a", drifting)
    assert (row["Wall ratio"], row["Range"], row["CPU ratio"]) == (1, "0.50 to 3.00", 0.5)
    assert row["Target"].met
    assert not release.compared("a", pairs([(1, 1), (1, 1.1)]))["Target"].met
    assert not release.compared("a", pairs([(1, 1), (1.1, 1)]))["Target"].met


def test_an_unknown_revision_names_the_way_out(tmp_path):
    with pytest.raises(BenchError, match="--against REV"):
        release.export("no-such-revision", tmp_path)


def test_parts_and_splits_keep_whole_records(source, tmp_path):
    records = list(inputs.lines(source))
    part = list(inputs.lines(inputs.leading_part(source, 1000, tmp_path)))
    assert part == records[: len(part)]
    assert sum(map(len, part[:-1])) < 1000 <= sum(map(len, part))
    files = list(inputs.split_evenly(source, 3, tmp_path / "split").iterdir())
    assert sorted(line for file in files for line in inputs.lines(file)) == sorted(records)
    sizes = [file.stat().st_size for file in files]
    assert max(sizes) - min(sizes) <= max(map(len, records))


def test_copies_repeat_the_text_but_no_record(source, tmp_path):
    copies = list(inputs.lines(inputs.multiplied(source, 10, tmp_path)))
    assert len(set(copies)) == 2000
    texts = [json.loads(line)["text"] for line in inputs.lines(source)]
    assert [json.loads(line)["text"] for line in copies] == texts * 10


def test_without_apt_the_error_names_the_way_out(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BenchError, match=r"no apt-get.*--corpus FILE"):
        corpus.build(tmp_path)


def test_a_suite_runs_its_peers_in_turn_and_leaves_only_results(source, tmp_path):
    results = tmp_path / "results" / "all.json"
    options = ["--corpus", source, "--suites", "convert", "--repeat", "2", "--results", results]
    done = subprocess.run(
        [sys.executable, BENCHMARKS / "run.py", *options], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "| DuckDB | 200 |" in done.stdout
    assert "of 2 targets met" in done.stdout
    assert list(results.parent.iterdir()) == [results]
    suite = json.loads(results.read_text())["suites"]["convert"]
    tools = ["dataprep", "dataprep at level 3", "DuckDB", "datasets"]
    assert [run["label"] for run in suite["runs"]] == tools * 2
    ours, _, *peers = suite["tables"][0]["rows"]
    for peer in peers:
        assert peer["Speed-up"] == peer["Seconds"] / ours["Seconds"]
        assert peer["Target"]["met"] == (peer["Speed-up"] >= 2)
