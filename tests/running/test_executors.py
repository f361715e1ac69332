import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing
from functools import partial

import psutil
import pytest

from dataprep_kit.core.units import parse_size
from dataprep_kit.executors import fork_server
from dataprep_kit.executors.choice import open_executor
from dataprep_kit.executors.resources import Resources
from dataprep_kit.executors.worker import pass_on
from support import refusal

GB = 10**9


def local(workers, memory=8 * GB):
    return closing(open_executor(Resources(workers, memory)))


def meeting(folder, name, count):
    """A call that ends only when `count` of them are running, and says where it ran."""
    source = f"""
import os, time
open(os.path.join({str(folder)!r}, {str(name)!r}), "w").close()
while len(os.listdir({str(folder)!r})) < {count}:
    time.sleep(0.01)
place = os.getpid(), os.environ.get("CUDA_VISIBLE_DEVICES")
"""
    return partial(eval, f"(exec({source!r}, names := {{}}), names['place'])[1]")


def test_each_gpu_gets_one_worker_that_runs_two_calls_at_once(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    with local(8) as executor:
        assert executor.use_gpus(partial(int, 2)) == executor.workers == 2
        places = executor.gather(meeting(tmp_path, name, 4) for name in range(4))
    assert sorted(gpu for _, gpu in places) == ["3", "3", "5", "5"]
    assert len(set(places)) == 2


@pytest.mark.slow
def test_a_gpu_worker_that_dies_is_replaced_on_its_gpu(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with local(1) as executor:
        assert executor.use_gpus(partial(int, 4)) == 1
        (first,) = executor.gather([os.getpid])
        os.kill(first, 9)
        second, gpu = executor.gather([os.getpid, partial(os.getenv, "CUDA_VISIBLE_DEVICES")])
    assert second != first and gpu == "0"


def test_workers_pass_calls_on_to_the_gpus(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    with local(4) as executor:
        assert executor.add_device_workers(partial(int, 2)) and executor.workers == 4
        places = executor.gather(partial(pass_on, meeting(tmp_path, n, 4)) for n in range(4))
        workers = executor.gather([os.getpid] * 4)
    assert sorted(gpu for _, gpu in places) == ["3", "3", "5", "5"]
    assert len(set(places)) == 2 and {pid for pid, _ in places}.isdisjoint(workers)
    assert not any(psutil.pid_exists(pid) for pid, _ in places)


@pytest.mark.slow
def test_a_device_worker_survives_errors_and_is_replaced_if_it_dies():
    with local(2) as executor:
        assert executor.add_device_workers(None)
        (first,) = executor.gather([partial(pass_on, os.getpid)])
        failing = partial(pass_on, partial(parse_size, "many", "--memory"))
        assert "--memory" in refusal(executor.gather, [failing], exit_code=2)
        assert executor.gather([partial(pass_on, os.getpid)]) == [first]
        os.kill(first, 9)
        assert executor.gather([partial(pass_on, os.getpid)]) != [first]


@pytest.mark.slow
def test_a_cancelled_workers_answer_reaches_no_other(tmp_path):
    with local(2) as executor:
        executor.add_device_workers(None)
        executor.submit("waiting", partial(pass_on, meeting(tmp_path, 0, 3)))
        executor.submit("beside", meeting(tmp_path, 1, 2))
        assert executor.collect()[0] == "beside"
        executor.cancel()
        (tmp_path / "2").touch()
        assert executor.gather(partial(pass_on, partial(int, n)) for n in range(4)) == [0, 1, 2, 3]


def test_a_large_call_does_not_wait_for_its_worker_and_outlives_it():
    with local(1) as executor:
        (first,) = executor.gather([os.getpid])
        os.kill(first, signal.SIGSTOP)
        executor.submit("large", partial(len, bytes(20_000_000)))
        os.kill(first, signal.SIGKILL)
        assert executor.collect() == ("large", 20_000_000)


def test_without_gpus_nothing_changes():
    with local(2) as executor:
        assert not executor.add_device_workers(int)
        assert (executor.use_gpus(int), executor.workers) == (0, 2)


def test_reserving_memory_runs_fewer_workers():
    with local(8) as executor:
        executor.reserve(3 * GB)
        assert (executor.workers, executor.memory) == (2, 4 * GB)


@pytest.mark.parametrize("workers", [0, 2])
def test_ordered_keeps_the_order_and_reads_few_calls_ahead(workers):
    issued = []

    def calls():
        yield partial(time.sleep, 0.3)
        for number in range(100):
            issued.append(number)
            yield partial(str, number)

    with local(workers) as executor:
        results = executor.ordered(calls())
        assert next(results) is None
        assert len(issued) <= 8
        assert list(results) == list(map(str, range(100)))


def _set(name, value):
    return partial(exec, f"import os; os.environ[{name!r}] = {value}", {})


@pytest.mark.skipif(not fork_server.LOADS_BEFORE_FORKING, reason="each worker loads for itself")
def test_what_is_preloaded_runs_once_for_all_workers_until_a_restart():
    ask = partial(eval, "(os := __import__('os')).getpid(), os.getenv('LOADED_BY')", {})
    with local(2) as executor:
        executor.preload(_set("LOADED_BY", "str(os.getpid())"))
        executor.warm(2)
        (first, loader), (second, same) = executor.gather([ask] * executor.started)
        assert loader == same and len({first, second, int(loader), os.getpid()}) == 4
        executor.restart()
        assert executor.gather([ask])[0][1] is None
    assert not any(map(psutil.pid_exists, (first, second, int(loader))))


def test_work_goes_on_if_the_fork_server_dies():
    with local(5) as executor:
        executor.preload(partial(os._exit, 7))
        executor.warm(5)
        (server,) = executor.gather([os.getppid])
        executor.submit("slow", partial(time.sleep, 0.3))
        os.kill(server, 9)
        assert executor.collect() == ("slow", None)
        assert server not in executor.gather([os.getppid] * 2)


@pytest.mark.parametrize(
    ("call", "said"), [(partial(os._exit, 7), "exit status 7"), (os.abort, "signal 6")]
)
def test_a_worker_that_keeps_dying_is_reported_with_the_cause(call, said):
    with local(1) as executor:
        assert f"died 3 times on the same task ({said})" in refusal(
            executor.gather, [call], exit_code=2
        )


@pytest.mark.parametrize("changed", [False, True])
def test_a_spare_server_is_used_unless_the_environment_has_changed(monkeypatch, changed):
    fork_server.start_spare().preload(_set("SPARE", "'yes'"))
    if changed:
        monkeypatch.setenv("SPARE", "changed")
    with local(1) as executor:
        assert executor.gather([partial(os.getenv, "SPARE")]) == ["changed" if changed else "yes"]


def test_workers_draw_their_own_random_numbers():
    with local(2) as executor:
        executor.preload(partial(exec, "import random, numpy.random", {}))
        executor.warm(2)
        for module in ("__import__('numpy').random", "__import__('random')"):
            assert len(set(executor.gather([partial(eval, f"{module}.random()", {})] * 2))) == 2


def test_a_default_timeout_of_sockets_does_not_reach_the_workers():
    socket.setdefaulttimeout(30)
    try:
        with local(1) as executor:
            calls = [partial(time.sleep, 0.1), partial(len, bytes(5_000_000))]
            assert executor.gather(calls) == [None, 5_000_000]
    finally:
        socket.setdefaulttimeout(None)


_LEAVES_A_CHILD = "(os := __import__('os')).fork() or (__import__('time').sleep(60), os._exit(0))"


@pytest.mark.skipif(sys.platform != "linux", reason="only there does the server adopt them")
@pytest.mark.parametrize("end", ["executor.close()", "os.kill(os.getpid(), 9)"])
def test_processes_that_a_stage_starts_end_with_the_run(end):
    script = f"""
import os, functools
from dataprep_kit.executors.local import LocalProcesses
executor = LocalProcesses(1, 10**9)
print(*executor.gather([functools.partial(eval, {_LEAVES_A_CHILD!r}, {{}})]), flush=True)
{end}
"""
    # A child that lived on would hold stderr open.
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=40)
    assert not psutil.pid_exists(int(result.stdout))


def test_a_stages_own_process_does_not_hide_its_workers_death():
    with local(1) as executor:
        executor.submit(None, partial(eval, f"({_LEAVES_A_CHILD}) and os._exit(3)", {}))
        started = time.monotonic()
        assert "exit status 3" in refusal(executor.collect, exit_code=2)
        assert time.monotonic() - started < 60  # the child's life
