"""A recipe on Ray nodes that share only a network and an S3 server, of which one is cut off."""

import json
import os
import random
import re
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from support import ROOT, cli, s3, write
from support.crawls import write_warc
from support.namespaces import hosts
from support.ray_cluster import private_ray

pytestmark = pytest.mark.root

RAY = Path(sys.executable).with_name("ray")
RECIPE = """
version: 1
vars: {crawl: "", out: "", tokenizer: ""}
steps:
  clean:
    command: curate
    inputs: ${crawl}
    output: ${out}/clean
    shard-size: 100kB
    stage: ["unplugging.py:unplug"]
  tokens:
    command: tokenize
    inputs: ${clean}
    output: ${out}/tokens
    tokenizer: ${tokenizer}
    seq-len: 128
    shuffle: true
    shard-size: 100kB
  check:
    command: verify
    inputs: ${tokens}
    deep: true
    sample: all
"""
# After `near_dedup`, so the node has results of earlier phases behind it, and a task in hand.
STAGE = """
import os
import subprocess

def unplug(table):
    if os.environ.get("UNPLUGS_ITSELF"):
        subprocess.run(["ip", "link", "set", "eth0", "down"], check=True)
    return table
"""
# Ray would give the node over a minute to answer.
NOTICING_SOON = {"RAY_health_check_period_ms": "1000", "RAY_health_check_timeout_ms": "3000"}
NODES = "import json, ray; ray.init(logging_level=50); print(json.dumps(ray.nodes()))"


def _pages(count):
    """English enough for the filters. Every tenth comes again with one more sentence."""
    rng, words = random.Random(0), re.findall("[a-z]+", (ROOT / "LICENSE").read_text().lower())
    body = ""
    for number in range(count):
        sentences = [" ".join(rng.choices(words, k=16)).capitalize() + "." for _ in range(24)]
        fresh = "".join(f"<p>{' '.join(sentences[at : at + 3])}</p>" for at in range(0, 24, 3))
        body = f"{body}<p>{sentences[0]}</p>" if number % 10 == 9 else fresh
        yield f"https://example.com/{number}", f"<html><body><main>{body}</main></body></html>"


@contextmanager
def _started(host, environment, *flags, hiding=()):
    flags += ("--block", f"--node-ip-address={host.address}", "--object-store-memory=200000000")
    command = (
        host.command(RAY, "start", *flags, hiding=hiding) if hiding else [RAY, "start", *flags]
    )
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.kill() if hiding else process.terminate()


def _living(environment):
    """The addresses of the cluster's nodes, as Ray sees them."""
    said = subprocess.run([sys.executable, "-c", NODES], env=environment, capture_output=True)
    nodes = json.loads(said.stdout.splitlines()[-1]) if said.returncode == 0 else []
    return {node["NodeManagerAddress"] for node in nodes if node["Alive"]}


def test_a_recipe_from_a_crawl_to_shards(small_tokenizer, tmp_path, tmp_path_factory):
    write(tmp_path / "recipe.yaml", RECIPE)
    write(tmp_path / "unplugging.py", STAGE)
    pages = list(_pages(900))
    with ExitStack() as stack:
        head, steady, unlucky = stack.enter_context(hosts(3))
        stack.enter_context(head.entered())
        server = stack.enter_context(s3.moto(head.address))
        private = stack.enter_context(private_ray())
        environment = os.environ | private | server.environment
        environment |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"} | NOTICING_SOON
        folder = server.new_folder()
        # One long stream, which the driver deals out, and some files that nodes read themselves.
        for number, part in enumerate(
            [pages[:600], *(pages[at : at + 100] for at in (600, 700, 800))]
        ):
            write_warc(tmp_path / "part.warc.gz", part)
            server.put(f"{folder}/crawl/{number}.warc.gz", (tmp_path / "part.warc.gz").read_bytes())

        head_flags = ["--head", "--port=6379", "--num-cpus=0", "--include-dashboard=false"]
        stack.enter_context(_started(head, environment, *head_flags))
        environment["RAY_ADDRESS"] = f"{head.address}:6379"
        hiding = [
            tmp_path_factory.getbasetemp(),
            private["HOME"],
            Path(os.environ["DATAPREP_CACHE"]).parent,
            "/dev/shm",
        ]
        for node, own in ((steady, {}), (unlucky, {"UNPLUGS_ITSELF": "1"})):
            flags = [f"--address={environment['RAY_ADDRESS']}", "--num-cpus=1"]
            stack.enter_context(_started(node, environment | own, *flags, hiding=hiding))
        deadline = time.monotonic() + 180
        while len(_living(environment)) < 3:
            assert time.monotonic() < deadline, "the nodes did not join"

        def run(name, *flags):
            values = {
                "crawl": f"{folder}/crawl",
                "out": f"{folder}/{name}",
                "tokenizer": small_tokenizer,
            }
            flags += tuple(f"--set={key}={value}" for key, value in values.items())
            result = cli("run", "recipe.yaml", *flags, cwd=tmp_path, env=environment, timeout=600)
            assert result.returncode == 0, result.stdout + result.stderr
            return server.snapshot(f"{folder}/{name}")

        on_nodes = run("ray", "--executor", "ray")
        assert "state DOWN" in unlucky.ip("link show eth0")
        assert _living(environment) == {head.address, steady.address}
        assert on_nodes == run("local", "--workers", 1)
    counts = json.loads(on_nodes["clean/_manifest.json"])["counts"]
    assert counts["rows"] > 500 and counts["dropped"]["near duplicate"] > 50
    assert sum(name.endswith(".bin") for name in on_nodes) > 5
