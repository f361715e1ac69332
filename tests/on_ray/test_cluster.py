"""Jobs on a real cluster give the bytes of one local worker, whatever dies."""

import gzip
import json
import os
import pickle
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import dataprep_kit
from support import DATAPREP, ROOT, cli, documents, jsonl, parquet_table, s3, snapshot, write
from support.duplicates import crawl
from support.ray_cluster import ray_cluster

pytestmark = pytest.mark.slow

# A step of each phase, and the other steps of finding duplicates.
PHASES = ["scan", "FindDuplicates", "PackWindows", "Rescatter", "_Write", "join"]
STEPS = [*PHASES, "ScatterHashes", "DropDuplicates"]
ARRANGED = ["--dedup", "--seq-len", 64, "--shuffle", "--shards", 7, "--shard-size", "16KB"]


@pytest.fixture(scope="module")
def server():
    with s3.moto() as running:
        yield running


@pytest.fixture(scope="module")
def fault_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("faults")


@pytest.fixture
def faults(fault_folder):
    for path in fault_folder.iterdir():
        path.unlink()
    return fault_folder


@pytest.fixture(scope="module")
def cluster(server, fault_folder):
    hooks = {
        "PYTHONPATH": str(ROOT / "tests/support/faults/on_ray"),
        "RAY_FAULTS": str(fault_folder),
    }
    with ray_cluster(server.environment | hooks, dashboard=True) as running:
        yield running


@pytest.fixture
def environment(cluster, server):
    return os.environ | cluster.environment | server.environment


@pytest.fixture
def on_ray(environment):
    return lambda *arguments, **options: cli(
        *arguments, "--executor", "ray", env=environment, **options
    )


@pytest.fixture(scope="module")
def job(tmp_path_factory, small_tokenizer):
    """The arguments of a job with every phase, and what one local worker makes of it."""
    folder = tmp_path_factory.mktemp("job")
    texts = documents(6000)
    for number in range(5):
        write(folder / "in" / f"{number}.jsonl", jsonl(texts[number::5] + texts[:20]))
    arguments = ["tokenize", folder / "in", "--tokenizer", small_tokenizer, *ARRANGED]
    assert cli(*arguments, "-o", folder / "out", "--workers", 1).returncode == 0
    return list(map(str, arguments)), snapshot(folder / "out")


def struck(faults):
    return {path.stem for path in faults.glob("*.struck")}


def wake_up(faults):
    for call in faults.glob("*.call"):
        with suppress(FileNotFoundError):  # a new run cleared its unfinished file away
            pickle.loads(call.read_bytes())()


def tasks(faults):
    return [line.split() for line in (faults / "tasks.log").read_text().splitlines()]


@pytest.mark.parametrize(("victim", "phases"), [("worker", STEPS), ("node", PHASES)])
def test_a_death_in_each_phase_costs_only_the_running_task(
    victim, phases, job, on_ray, faults, tmp_path
):
    arguments, expected = job
    for phase in phases:
        (faults / phase).write_text(victim)
    result = on_ray(*arguments, "-o", tmp_path / "out", "--json")
    assert result.returncode == 0, result.stderr
    assert struck(faults) == set(phases)
    assert snapshot(tmp_path / "out") == expected
    scans = [task for task in tasks(faults) if task[0] == "scan"]
    assert len(scans) <= json.loads(result.stdout)["tasks_run"] + 1
    assert len({pid for _, pid, _ in scans}) <= 3
    assert {tokenizers_loaded for _, _, tokenizers_loaded in scans} == {"1"}

    # The interrupted tasks wake up, after the output is published.
    wake_up(faults)
    assert snapshot(tmp_path / "out") == expected
    os.utime(Path(arguments[1], "0.jsonl"))
    again = cli(*arguments, "-o", tmp_path / "out", "--json")
    assert json.loads(again.stdout)["status"] == "up to date"
    assert snapshot(tmp_path / "out") == expected


def test_a_driver_killed_in_each_phase_resumes_on_ray_or_locally(
    job, environment, on_ray, faults, tmp_path
):
    arguments, expected = job
    command = [DATAPREP, *arguments, "-o", tmp_path / "out", "--executor", "ray", "-q"]
    for phase in PHASES:
        with subprocess.Popen(command, env=environment) as driver:
            (faults / phase).write_text(str(driver.pid))
        assert driver.returncode == -9
        assert not (tmp_path / "out" / "_manifest.json").exists()
    assert struck(faults) == set(PHASES)
    with subprocess.Popen([*command[:-3], "--json"], stdout=subprocess.PIPE) as local:
        while local.poll() is None:  # the dead drivers' tasks run beside it
            wake_up(faults)
        assert json.load(local.stdout)["tasks_run"] == 0
    assert snapshot(tmp_path / "out") == expected


def test_one_compressed_file_is_dealt_out_to_the_nodes(on_ray, faults, tmp_path):
    source = write(tmp_path / "in.jsonl.gz", gzip.compress(jsonl(documents(6000))))
    arguments = ["convert", source, "--shard-size", "16KB", "-o"]
    assert on_ray(*arguments, tmp_path / "ray").returncode == 0
    assert len({pid for kind, pid, _ in tasks(faults) if kind == "scan"}) == 2
    assert cli(*arguments, tmp_path / "local", "--workers", 1).returncode == 0
    assert snapshot(tmp_path / "ray") == snapshot(tmp_path / "local")


def test_a_job_on_s3_survives_a_node(server, on_ray, faults, small_tokenizer, tmp_path):
    folder = server.new_folder()
    for number in range(30):
        data = jsonl(documents(10, seed=number))
        server.put(f"{folder}/in/{number}.jsonl", data)
    flags = ["--tokenizer", small_tokenizer, "--format", "webdataset", "--seq-len", 65, "--shuffle"]
    flags += ["--rows-per-shard", 100, "--shard-size", "64KB"]
    (faults / "PackWindows").write_text("S3")
    (faults / "_Write").write_text("node")
    result = on_ray("tokenize", f"{folder}/in", "-o", f"{folder}/out", *flags)
    assert result.returncode == 0, result.stderr
    assert struck(faults) == {"PackWindows", "_Write"}
    local = ["tokenize", f"{folder}/in", "-o", tmp_path, *flags, "--workers", 1]
    assert cli(*local, env=os.environ | server.environment).returncode == 0
    assert server.snapshot(f"{folder}/out") == snapshot(tmp_path)
    checked = on_ray("verify", f"{folder}/out", "--deep", "--sample", "all")
    assert checked.returncode == 0, checked.stdout + checked.stderr


def test_a_blend_survives_its_workers(on_ray, faults, small_tokenizer, tmp_path):
    rows = ({"small": n % 9 == 0, "text": text} for n, text in enumerate(documents(600)))
    source = write(tmp_path / "in.jsonl", jsonl(rows))
    options = {"by": "small", "weights": "true=1,false=1", "tokens": "60K", "seq_len": 64}
    options |= {"split": "train=0.9,val=0.1", "tokenizer": small_tokenizer, "shard_size": "64KB"}
    dataprep_kit.blend(source, tmp_path / "local", workers=0, **options)
    for step in (steps := {"ListDocuments", "FindLastKey", "Repeat"}):
        (faults / step).write_text("worker")
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    result = on_ray("blend", source, "-o", tmp_path / "out", *flags)
    assert result.returncode == 0, result.stderr
    assert struck(faults) == steps
    assert snapshot(tmp_path / "out") == snapshot(tmp_path / "local")


def test_embed_gives_the_local_vectors(on_ray, tmp_path):
    from support.embedding_models import plain_model

    source, model = write(tmp_path / "in.jsonl", jsonl(documents(300))), plain_model(tmp_path / "m")
    dataprep_kit.embed(source, tmp_path / "local", model=model, shard_size="32KB", workers=0)
    result = on_ray(
        "embed", source, "-o", tmp_path / "out", "--model", model, "--shard-size", "32KB"
    )
    assert result.returncode == 0, result.stderr
    made, local = (parquet_table(tmp_path / name).to_pydict() for name in ("out", "local"))
    assert made["text"] == local["text"]
    assert np.allclose(made["embedding"], local["embedding"], atol=1e-5)


def test_a_table_under_ray_job_submit_survives_its_workers(cluster, environment, faults, tmp_path):
    rows = [{"text": text, "n": n if n < 900 else 0.5} for n, text in enumerate(documents(1000))]
    source = write(tmp_path / "in.jsonl", jsonl(rows))
    dataprep_kit.convert(source, tmp_path / "local", shard_size="64KB", shuffle=True, workers=0)
    for phase in (phases := {"settle", "RandomKeys"}):
        (faults / phase).write_text("worker")
    submit = [
        Path(sys.executable).with_name("ray"),
        "job",
        "submit",
        "--address",
        cluster.dashboard,
    ]
    job = [DATAPREP, "convert", source, "-o", tmp_path / "out", "--shard-size", "64KB"]
    result = subprocess.run(
        [*submit, "--", *job, "--shuffle", "--executor", "ray"],
        env=environment | {"RAY_ADDRESS": cluster.dashboard},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert struck(faults) == phases
    assert snapshot(tmp_path / "out") == snapshot(tmp_path / "local")


def test_a_bad_record_is_named_and_not_retried(on_ray, tmp_path):
    write(tmp_path / "in.jsonl", jsonl(documents(300)) + jsonl(["bad"]))
    stage = (
        "def check(table):\n"
        "    if table['text'].to_pylist()[-1] == 'bad':\n"
        "        print(len(table), file=open('tries.log', 'a'))\n"
        "        raise ValueError('not this one')\n"
        "    return table\n"
    )
    write(tmp_path / "mine.py", stage)
    arguments = ["convert", "in.jsonl", "--stage", "mine.py:check", "--shard-size", "16KB"]
    local = cli(*arguments, "-o", "local", "-q", cwd=tmp_path)
    tries = (tmp_path / "tries.log").read_text()
    result = on_ray(*arguments, "-o", "out", "-q", cwd=tmp_path)  # relative paths work too
    assert "not this one" in result.stderr and "in.jsonl" in result.stderr
    assert (result.returncode, result.stderr) == (local.returncode, local.stderr)
    assert (tmp_path / "tries.log").read_text() == 2 * tries


def test_nodes_that_cannot_take_part_are_named_before_any_work(
    cluster, server, on_ray, faults, tmp_path
):
    older = shutil.copytree(Path(dataprep_kit.__file__).parent, tmp_path / "dataprep_kit")
    version = older / "core/version.py"
    version.write_text(version.read_text().replace(dataprep_kit.__version__, "0.0.1"))
    folder = server.new_folder()
    for name in "ab":
        server.put(f"{folder}/in/{name}.jsonl", jsonl(documents(10)))
    with s3.moto() as elsewhere:
        blind = cluster.add_node(env_vars=elsewhere.environment)
        outdated = cluster.add_node(env_vars={"PYTHONPATH": str(tmp_path)})
        try:
            result = on_ray("convert", f"{folder}/in", "-o", f"{folder}/out")
        finally:
            cluster.remove_node(blind)
            cluster.remove_node(outdated)
    assert result.returncode == 2
    unseen = f"does not see {folder}/in/a.jsonl and 1 other input, and does not see the output"
    assert f"({blind[:8]}) {unseen}" in result.stderr
    assert f"({outdated[:8]}) has dataprep 0.0.1, where the driver has" in result.stderr
    assert result.stderr.count("node 127.0.0.1") == 2
    assert not (faults / "tasks.log").exists()


def test_cuda_waits_for_a_cluster_that_has_no_gpu_yet(cluster, environment):
    program = """
import os, sys
from functools import partial
from dataprep_kit.executors.choice import open_executor
from dataprep_kit.executors.resources import Resources
from dataprep_kit.models.placement import place

executor = open_executor(Resources.on_cluster(None, None, None))
devices = [place(device, 10**8, 1, executor).device for device in ("auto", "cuda")]
executor.submit(None, partial(os.getenv, "CUDA_VISIBLE_DEVICES"))
print(*devices, file=sys.__stdout__, flush=True)
print("GPU", executor.collect()[1], file=sys.__stdout__, flush=True)
executor.close()
"""
    command = [sys.executable, "-c", program]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as driver:
        assert driver.stdout.readline() == "cpu cuda\n"
        node = cluster.add_node(num_gpus=1)
        try:
            assert "GPU 0" in driver.communicate(timeout=300)[0].splitlines()
        finally:
            driver.kill()
            cluster.remove_node(node)


def test_tasks_declare_their_needs_and_few_are_in_flight(cluster, environment, tmp_path):
    program = """
import json, os, ray, sys
from dataprep_kit.executors.choice import open_executor
from dataprep_kit.executors.resources import Resources
from functools import partial

look = partial(eval, "(__import__('ray').get_runtime_context().get_assigned_resources(),"
    " __import__('os').getpid(), __import__('os').environ.get('CUDA_VISIBLE_DEVICES'))")
executor = open_executor(Resources.on_cluster(None, None, None))
in_flight = 0
while executor.has_room:
    executor.submit(None, look)
    in_flight += 1
plain = [executor.collect()[1] for _ in range(in_flight)]
gpus = executor.use_gpus(int)
with_model = list(executor.ordered([look] * 6))
executor.submit(None, look, needs_model=False)
joining = executor.collect()[1][0]
json.dump([in_flight, plain[0][0], gpus, with_model, joining], open(sys.argv[1], "w"))
executor.close()
"""
    node = cluster.add_node(num_gpus=1)  # Ray takes the count on trust
    try:
        command = [sys.executable, "-c", program, tmp_path / "seen.json"]
        subprocess.run(command, env=environment, check=True, timeout=300)
    finally:
        cluster.remove_node(node)
    in_flight, plain, gpus, with_model, joining = json.loads((tmp_path / "seen.json").read_text())
    assert in_flight == 2 * 3
    assert plain["CPU"] == 1 and plain["memory"] >= 400e6 and "GPU" not in plain
    assert gpus == 1 and "GPU" not in joining
    assert {(needs["GPU"], pid, device) for needs, pid, device in with_model} == {
        (1, with_model[0][1], "0")
    }


SCRIPT = """
import pathlib, shutil, sys
from dataclasses import dataclass
import pyarrow.compute as pc
import dataprep_kit, helpers
from dataprep_kit.stages import Filter

@dataclass(frozen=True)
class Blocked(Filter):
    ids: pathlib.Path
    def keep(self, table):
        blocked = self.ids.read_text().split()
        return [str(n) not in blocked for n in table["id"].to_pylist()]

class OnlyTheDriverHadThem:
    def start(self, label, total):
        shutil.rmtree("private", ignore_errors=True)
    advance = close = lambda *_: None

stages = ["shuffle", Blocked("private/ids.txt"), helpers.doubled]
options = {"executor": "ray", "progress": OnlyTheDriverHadThem()}
dataprep_kit.convert("in.jsonl", "out", stage=stages, **options)
"""


def test_a_scripts_stages_and_their_files_reach_the_nodes(environment, tmp_path):
    write(tmp_path / "in.jsonl", jsonl({"id": n} for n in range(5)))
    write(tmp_path / "private/ids.txt", "1 3")
    doubled = "def doubled(t): return t.set_column(0, 'id', [[2 * n.as_py() for n in t['id']]])"
    write(tmp_path / "private/helpers.py", doubled)
    script = write(tmp_path / "private/job.py", SCRIPT)
    result = subprocess.run(
        [sys.executable, script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert sorted(parquet_table(tmp_path / "out")["id"].to_pylist()) == [0, 4, 8]


INDEXES = """
import os, shutil, sys, tempfile
import dataprep_kit

class OnlyTheDriverHadThem:
    def start(self, label, total):
        for folder in os.listdir("private/tmp"):
            if {"high", "hashes.npy"} & set(os.listdir(f"private/tmp/{folder}")):
                shutil.rmtree(f"private/tmp/{folder}")
                print("removed an index", file=sys.stderr)
        shutil.rmtree("private/lists", ignore_errors=True)
    advance = close = lambda *_: None

tempfile.tempdir = os.path.abspath("private/tmp")
stages = ['exclude("private/lists/ids.txt")', 'decontaminate("private/lists/quiz.txt")']
options = {"executor": "ray", "progress": OnlyTheDriverHadThem()}
dataprep_kit.convert("in.jsonl", "out", stage=stages, **options)
"""


def test_the_indexes_of_benchmarks_and_ids_reach_the_nodes(environment, tmp_path):
    write(tmp_path / "in.jsonl", jsonl({"id": n, "text": f"Is {n} a prime?"} for n in range(4)))
    write(tmp_path / "private/lists/ids.txt", "1")
    write(tmp_path / "private/lists/quiz.txt", "is 3 a prime")
    (tmp_path / "private/tmp").mkdir()
    command = [sys.executable, "-c", INDEXES]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.stderr.count("removed an index") == 2 and not result.returncode, result.stderr
    assert parquet_table(tmp_path / "out")["id"].to_pylist() == [0, 2]


def test_near_duplicates_against_an_earlier_output_which_is_not_copied(on_ray, faults, tmp_path):
    rows, earlier = crawl(90), tmp_path / "earlier"
    dataprep_kit.convert(write(tmp_path / "old.jsonl", jsonl(rows[:30])), earlier, workers=0)
    source = write(tmp_path / "new.jsonl", jsonl(rows[30:]))
    stages = [f"{name}(against={str(earlier)!r})" for name in ("near_dedup", "dedup_lines")]
    options = {"stage": stages, "shard_size": "16KB", "keep_dropped": True}
    dataprep_kit.convert(source, tmp_path / "local", workers=0, **options)
    (faults / "ChooseKept").write_text("worker")
    flags = ["--stage", stages[0], "--stage", stages[1], "--shard-size", "16KB", "--keep-dropped"]
    result = on_ray("convert", source, "-o", tmp_path / "out", *flags)
    assert result.returncode == 0, result.stderr
    assert struck(faults) == {"ChooseKept"}
    assert snapshot(tmp_path / "out") == snapshot(tmp_path / "local")
    assert not list(tmp_path.glob("out/.dataprep/assets/*"))


def test_a_scripts_model_stage_gets_a_gpu_of_the_cluster(cluster, environment, tmp_path):
    script = """
import os, pyarrow as pa
from dataprep_kit import convert
from dataprep_kit.stages import ModelStage

class Where(ModelStage):
    def load(self, device):
        return f"{device} {os.environ['CUDA_VISIBLE_DEVICES']}"

    def predict(self, model, table):
        return table.append_column("where", pa.array([model] * len(table)))

convert("in.jsonl", "out", stage=["shuffle", Where()], executor="ray")
"""
    write(tmp_path / "in.jsonl", jsonl({"id": n} for n in range(50)))
    node = cluster.add_node(num_gpus=1)
    try:
        command = [sys.executable, "-c", script]
        subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=300)
    finally:
        cluster.remove_node(node)
    assert parquet_table(tmp_path / "out")["where"].to_pylist() == ["cuda 0"] * 50
