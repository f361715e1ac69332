"""`convert -o -` prints rows as they come."""

import gc
import gzip
import io
import json
import select
import subprocess
import sys
import tempfile
import threading

import pytest

from dataprep_kit import convert
from dataprep_kit.commands import convert_job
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


class Watcher(io.RawIOBase):
    """A stdout that notes, after some numbers of rows, what the run holds."""

    def __init__(self, folder, counts):
        self.folder, self.counts, self.rows = folder, list(counts), 0
        self.files, self.memory = [], []

    def writable(self):
        return True

    def write(self, data):
        self.rows += bytes(data).count(b"\n")
        if self.counts and self.rows >= self.counts[0]:
            del self.counts[0]
            gc.collect()
            self.files.append({path: path.stat().st_size for path in self.folder.rglob("*")})
            self.memory.append(sys.getallocatedblocks())
        return len(data)


def test_a_long_pipe_needs_no_more_disk_or_memory_than_a_short_one(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    source = write(tmp_path / "a.jsonl", (jsonl(LARGE[:1]) + b"{]\n") * 2001)
    watcher = Watcher(folder, [1000, 2000])
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setattr(convert_job, "_PIPE_PARTITION", 100)  # about one row
    with subprocess.Popen(["cat", source], stdout=subprocess.PIPE) as cat:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(cat.stdout))
        monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BufferedWriter(watcher)))
        summary = convert("-", output="-", workers=0, on_error="skip", max_skipped=5000)
    assert (summary.rows, summary.rejected) == (2001, 2001) and summary.tasks_run > 2000
    assert watcher.files[0] == watcher.files[1] != {}
    assert watcher.memory[1] - watcher.memory[0] < 500  # less than one object for each partition


def endless(first, repeated, flags):
    """The script of a run on a pipe that never ends."""
    rows = f"{{ echo '{first}'; yes '{repeated}'; }}"
    return f'{rows} | "{DATAPREP}" convert - -o - -q --workers 0 {flags}'


def test_a_column_that_a_csv_header_lacks_ends_an_endless_run():
    script = endless("id,text", "1,a", "--input-format csv --columns id,txet")
    result = subprocess.run(script, shell=True, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stdout) == (1, "")
    assert "no row has a column 'txet'" in result.stderr and "'text'" in result.stderr


def test_a_column_that_json_rows_lack_so_far_is_a_warning_and_may_still_come():
    script = endless("", '{"id": 1, "text": "a"}', "--columns id,txet") + " | head -n 50000"
    result = subprocess.run(script, shell=True, capture_output=True, text=True, timeout=60)
    assert result.stderr.count("warning: so far, no row has a column 'txet'") == 1
    rows = [*ROWS, {"id": 0, "late": 1}]
    assert printed("-", "--columns", "id,late", input=jsonl(rows).decode()).endswith(":1}\n")


def test_a_later_file_may_have_the_column_that_a_csv_pipe_lacks(tmp_path):
    later = write(tmp_path / "a.csv", "id,late\n2,x\n")
    flags = ["--input-format", "csv", "--columns", "id,late"]
    assert printed("-", later, *flags, input="id,text\n1,a\n").endswith('"late":"x"}\n')
