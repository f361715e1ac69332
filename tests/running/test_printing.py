"""`convert -o -` prints rows as they come."""

import gzip
import json
import select
import subprocess
import threading

import pytest

from support import DATAPREP, cli, documents, jsonl, write

pytestmark = pytest.mark.slow

ROWS = [{"id": number, "text": text} for number, text in enumerate(documents(6000))]
LARGE = [{"id": number, "text": "x" * 3000} for number in range(6000)]  # three partitions


def printed(*arguments, **options):
    result = cli("convert", *arguments, "-o", "-", **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("flags", [[], ["--format", "csv", "--columns", "id,text"]], ids=str)
def test_rows_appear_before_the_pipe_ends(flags, workers):
    command = [DATAPREP, "convert", "-", "-o", "-", "-q", "--workers", str(workers), *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        seen, was_in_time = threading.Event(), []

        def feed():
            process.stdin.write(jsonl(ROWS))
            process.stdin.flush()
            was_in_time.append(seen.wait(60))
            process.stdin.close()

        threading.Thread(target=feed).start()
        first = process.stdout.readline()
        seen.set()
        whole = first + process.stdout.read()
    assert process.returncode == 0 and was_in_time == [True]
    # --dedup drops none of these, and makes it wait for all.
    assert whole == printed("-", "--dedup", *flags, input=jsonl(ROWS), text=False)


def test_a_slow_pipe_does_not_wait_for_every_worker_to_have_rows():
    command = [DATAPREP, "convert", "-", "-o", "-", "-q", "--workers", "64", "--memory", "64GB"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        for _ in range(40):  # each is about one partition
            process.stdin.write(jsonl(LARGE[:45]))
            process.stdin.flush()
            if printing := select.select([process.stdout], [], [], 2)[0]:
                break
        process.communicate()
    assert printing


def test_a_compressed_pipe_with_a_filter_a_limit_and_a_bad_record():
    data = gzip.compress(jsonl(ROWS[:2000]) + b"{]\n" + jsonl(ROWS[2000:]))
    flags = ["--where", "id >= 10", "--limit", 5000, "--on-error", "skip", "--line-column", "line"]
    result = cli("convert", "-", "-o", "-", *flags, input=data, text=False)
    expected = [row | {"line": row["id"] + 1 + (row["id"] >= 2000)} for row in ROWS[10:5010]]
    assert list(map(json.loads, result.stdout.splitlines())) == expected
    assert b"5,000 rows" in result.stderr and b"line 2001" in result.stderr
    assert b"1 file, 0 B" not in result.stderr


def test_a_late_fault_fails_the_run_after_earlier_rows_were_printed(tmp_path):
    result = cli("convert", write(tmp_path / "a.jsonl", jsonl(LARGE) + b"{]\n"), "-o", "-")
    assert result.returncode == 1 and "line 6001" in result.stderr
    rows = list(map(json.loads, result.stdout.splitlines()))
    assert len(rows) > 2000 and rows == LARGE[: len(rows)]


def test_no_row_is_lost_when_columns_come_late_or_partitions_repeat():
    rows = [{}] * 100_000 + [{"a": 1}] * 60_000 + [{"b": "x"}] * 30_000
    outputs = {printed("-", "--workers", n, input=jsonl(rows).decode()) for n in (0, 2)}
    (lines,) = (output.splitlines() for output in outputs)
    assert [{k: v for k, v in json.loads(line).items() if v} for line in lines] == rows


def test_a_csv_header_waits_for_all_columns(tmp_path):
    source = write(tmp_path / "a.jsonl", jsonl([*LARGE, {"id": 0, "late": 1}]))
    assert printed(source, "--format", "csv").startswith("id,text,late\n")


def test_a_reader_that_leaves_ends_an_endless_run():
    script = f"""yes '{{"a": 1}}' | "{DATAPREP}" convert - -o - | head -n 1"""
    result = subprocess.run(script, shell=True, capture_output=True, text=True, timeout=60)
    assert (result.stdout, result.stderr) == ('{"a":1}\n', "")
