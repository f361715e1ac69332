import os
import signal
import socket
import subprocess

import psutil
import pytest

import dataprep_kit
from cluster import private_ray
from support import DATAPREP, cli, documents, jsonl, refusal, snapshot, write


@pytest.fixture
def environment():
    with private_ray() as private:
        del private["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]  # dataprep must see to this itself
        yield os.environ | private


def test_a_private_ray_keeps_to_loopback_and_ends_with_the_command(environment, tmp_path):
    write(tmp_path / "in.jsonl", jsonl(documents(300)))
    os.mkfifo(tmp_path / "gate")
    write(tmp_path / "wait.py", "def wait(table):\n    open('gate').read()\n    return table\n")
    flags = ["--stage", "wait.py:wait", "--executor", "ray", "--workers", "1", "-q"]
    command = [DATAPREP, "convert", "in.jsonl", "-o", "out", *flags]
    with (
        subprocess.Popen(command, env=environment, cwd=tmp_path, stderr=subprocess.PIPE) as driver,
        (tmp_path / "gate").open("w"),  # this waits until a task is running
    ):
        family = psutil.Process(driver.pid).children(recursive=True)
        programs = " ".join(" ".join(process.cmdline()) for process in family)
        listening = {
            each.laddr.ip
            for process in family
            for each in process.net_connections()
            if each.status == psutil.CONN_LISTEN
        }
        driver.send_signal(signal.SIGTERM)
        assert driver.wait(60) == 143
        assert driver.stderr.read() == b"stopped; the same command resumes\n"
    assert "raylet" in programs and "dashboard.py" not in programs
    assert listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    _, alive = psutil.wait_procs(family, 30)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []


def test_a_limit_on_a_private_ray(environment, tmp_path):
    source = write(tmp_path / "in.jsonl", jsonl(documents(2000)))
    dataprep_kit.convert(source, tmp_path / "local", limit=500, shard_size="32KB", workers=0)
    flags = ["--limit", 500, "--shard-size", "32KB", "--executor", "ray"]
    result = cli("convert", source, "-o", tmp_path / "out", *flags, env=environment)
    assert result.returncode == 0, result.stderr
    assert snapshot(tmp_path / "out") == snapshot(tmp_path / "local")


def test_a_wrong_address_is_refused_at_once(environment, tmp_path):
    source = write(tmp_path / "in.jsonl", jsonl(["a"]))
    arguments = ["convert", source, "-o", tmp_path / "out", "--executor", "ray", "--ray-address"]
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        closed = cli(*arguments, address, env=environment)
        dashboard = cli(*arguments, f"http://{address}", env=environment)
    assert closed.returncode == dashboard.returncode == 2
    assert f"{address}: no Ray cluster answers" in closed.stderr
    assert "ray job submit" in dashboard.stderr


def test_an_address_needs_the_executor(tmp_path):
    source = write(tmp_path / "in.jsonl", jsonl(["a"]))
    message = refusal(
        dataprep_kit.convert, source, tmp_path / "out", ray_address="auto", exit_code=2
    )
    assert "--executor ray" in message
