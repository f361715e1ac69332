"""The real process is killed at each step. The next run must give the bytes of a clean one."""

import gzip
import json
import os
import resource
import shutil
import signal
import subprocess
import time
from itertools import count

import psutil
import pytest

import dataprep_kit
from support import DATAPREP, ROOT, cli, documents, jsonl, snapshot, write
from support.processes import survivors
from support.tracing import trace_files

pytestmark = pytest.mark.slow


class Case:
    """A job of a few tasks and shards, with a rejected record."""

    def __init__(self, folder, tokenizer):
        self.folder, self.tokenizer = folder, tokenizer
        self.source = write(folder / "in.jsonl", jsonl(documents(130)) + b"{broken\n")
        self.out = folder / "out"
        self.counter = folder / "steps"
        self.options = {"shard_size": "20KB", "on_error": "skip"}

    @property
    def flags(self):
        named = ((name.replace("_", "-"), value) for name, value in self.options.items())
        return [f"--{name}" if value is True else f"--{name}={value}" for name, value in named]

    def arguments(self, workers):
        options = ["--tokenizer", self.tokenizer, *self.flags]
        return ["tokenize", self.source, "-o", self.out, *options, "--workers", workers, "--json"]

    def environment(self, fault):
        self.counter.unlink(missing_ok=True)
        hooks = ROOT / "tests/support/faults/local"
        paths = {"PYTHONPATH": str(hooks), "FAULT_COUNTER": str(self.counter)}
        return os.environ | paths | {"FAULT": fault}

    def crash(self, fault, workers=1):
        return cli(*self.arguments(workers), env=self.environment(fault))

    def finish(self, output=None):
        options = self.options | {"workers": 0}
        return dataprep_kit.tokenize(
            self.source, output or self.out, tokenizer=self.tokenizer, **options
        )

    def clean(self):
        shutil.rmtree(self.folder / "clean", ignore_errors=True)
        self.finish(self.folder / "clean")
        return snapshot(self.folder / "clean")


@pytest.fixture
def case(tmp_path, small_tokenizer):
    return Case(tmp_path, small_tokenizer)


def left_behind(case):
    work = case.out / ".dataprep"
    return [path for name in ("scratch", "spill", "staged") for path in (work / name).iterdir()]


@pytest.mark.parametrize("replacing", [False, True], ids=["first run", "over an old output"])
@pytest.mark.parametrize("role", ["driver", "worker"])
def test_sigkill_at_every_step(role, replacing, case):
    old = None
    if replacing:
        case.finish(case.folder / "old")
        old = snapshot(case.folder / "old")
        # The last shards move up by name, the first changes, and there is one fewer.
        lines = case.source.read_bytes().splitlines(keepends=True)
        case.source.write_bytes(b"".join(lines[50:]))
    expected = case.clean()
    for step in count(1):
        shutil.rmtree(case.out, ignore_errors=True)
        if replacing:
            shutil.copytree(case.folder / "old", case.out)
        result = case.crash(f"{role} SIGKILL {step}")
        if result.returncode == 0:
            break
        assert result.returncode == -signal.SIGKILL
        if (case.out / "_manifest.json").exists():
            assert snapshot(case.out) in (old, expected), step
        else:
            assert not dataprep_kit.verify(case.out).ok
        case.finish()
        assert snapshot(case.out) == expected, step
        assert trace_files(case.out) == trace_files(case.folder / "clean"), step
        assert not left_behind(case)
    assert step > 8
    assert snapshot(case.out) == expected


@pytest.mark.parametrize("role", ["driver", "worker"])
def test_sigkill_in_every_phase_of_packing(role, case):
    case.options |= {"seq_len": 64, "shuffle": True, "dedup": True, "shards": 2}
    expected = case.clean()
    for step in count(3, 3):
        shutil.rmtree(case.out, ignore_errors=True)
        if case.crash(f"{role} SIGKILL {step}").returncode == 0:
            break
        resumed = case.finish()
        assert snapshot(case.out) == expected, step
        assert trace_files(case.out) == trace_files(case.folder / "clean"), step
        assert resumed.tasks_run == 0 or step <= 6  # three tasks, of two steps each
        assert not left_behind(case)
    assert step > 20


def test_a_history_of_crashes_makes_progress_and_totals_count_the_whole_job(case):
    expected = case.clean()
    for _ in range(20):
        result = case.crash("worker SIGKILL 6")
        if result.returncode == 0:
            break
    summary = json.loads(result.stdout)
    assert summary["tasks_reused"] > 0
    assert (summary["rows"], summary["rejected"]) == (130, 1)
    assert snapshot(case.out) == expected


@pytest.mark.parametrize(("name", "code"), [("SIGINT", 130), ("SIGTERM", 143)])
def test_a_signal_stops_the_run_resumably(name, code, case):
    expected = case.clean()
    result = case.crash(f"worker {name} 5")
    assert result.returncode == code
    assert "the same command resumes" in result.stderr
    assert case.finish().tasks_reused > 0
    assert snapshot(case.out) == expected


@pytest.mark.parametrize("step", [1, 2, 6])
def test_a_dead_worker_is_replaced(step, case):
    expected = case.clean()
    assert case.crash(f"worker die {step}", workers=2).returncode == 0
    assert snapshot(case.out) == expected


def test_a_task_that_always_kills_its_worker_is_an_error(case):
    result = case.crash("worker always-die 1")
    assert result.returncode == 2
    assert "a worker died 3 times on the same task (signal 9)" in result.stderr


@pytest.mark.parametrize(
    "fault", ["worker full-disk 4", "worker full-disk 9", "driver full-disk 12"]
)
def test_a_full_disk_is_a_clear_error_and_resumable(fault, case):
    expected = case.clean()
    result = case.crash(fault)
    assert result.returncode == 2
    assert "the disk is full" in result.stderr
    assert case.finish().tasks_reused > 0
    assert snapshot(case.out) == expected


def test_a_write_that_the_kernel_cuts_short_is_never_published(case):
    expected = case.clean()

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (14_000, 14_000))

    no_bytecode = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}  # Python would cut its own short
    result = cli(*case.arguments(1), preexec_fn=limit_files, env=no_bytecode)
    assert (result.returncode, snapshot(case.out)) == (2, {})
    assert "the disk is full" in result.stderr
    case.finish()
    assert snapshot(case.out) == expected


@pytest.mark.parametrize("folder", ["spill", "receipts", "staged", "shards"])
def test_working_files_torn_by_a_power_cut_are_redone(folder, case):
    case.source = write(case.folder / "in.jsonl.gz", gzip.compress(jsonl(documents(200))))
    expected = case.clean()
    for step in count(12):
        case.crash(f"worker SIGKILL {step}")
        if files := list((case.out / ".dataprep" / folder).iterdir()):
            break
        shutil.rmtree(case.out)
    for path in files:
        path.write_bytes(bytes(path.stat().st_size))
    case.finish()
    assert snapshot(case.out) == expected


def test_a_second_run_is_refused_and_workers_die_with_their_driver(case):
    command = [DATAPREP, *map(str, case.arguments(1))]
    first = subprocess.Popen(command, env=case.environment("worker hang 1"))
    try:
        while not case.counter.exists():
            assert first.poll() is None
            time.sleep(0.05)
        second = cli(*case.arguments(1))
        assert second.returncode == 2
        assert "another dataprep run holds its lock" in second.stderr
        server, worker = psutil.Process(first.pid).children(recursive=True)
    finally:
        first.kill()
        first.wait()
    assert case.finish().status == "written"
    assert survivors([server, worker]) == []
