"""A real Ray cluster on loopback, for tests and benchmarks: a head and its worker nodes.

Run as a program, this file owns the cluster's processes, and ends them when its stdin closes.
Like an autoscaler, it replaces the nodes that die.
"""

import json
import os
import select
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ports import free_ports

_NOTICING_DEATHS = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 300,
    "health_check_failure_threshold": 3,
}


@contextmanager
def private_ray():
    """The environment for a Ray that keeps to this machine, and apart from the user's own."""
    # Not under pytest's folder: Ray's socket paths must be short.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home:
        # Without this file, a head asks cloud metadata addresses where it is running.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        yield {
            "HOME": home,
            "XDG_CACHE_HOME": caches,
            "RAY_TMPDIR": home,
            "RAY_ADDRESS": "",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": os.urandom(16).hex(),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "nowhere:",  # it would report that reports are off
            "AWS_EC2_METADATA_DISABLED": "true",
        }


@dataclass
class Cluster:
    process: subprocess.Popen
    environment: dict  # for drivers
    address: str = ""
    dashboard: str | None = None

    def _ask(self, **request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def add_node(self, **settings):
        """Returns its id. It is not replaced if it dies."""
        return self._ask(add=settings)

    def nodes(self):
        """The process id of each living worker node's raylet, by the node's id."""
        return self._ask()

    def kill_node(self, node):
        os.kill(self.nodes()[node], signal.SIGKILL)

    def remove_node(self, node):
        self._ask(remove=node)


@contextmanager
def ray_cluster(environment=(), dashboard=False, replaces_nodes=True):
    """Two worker nodes with one CPU each, and a head with none. `environment` is the nodes'."""
    with private_ray() as private:
        settings = json.dumps([dashboard, *free_ports(1), replaces_nodes])
        process = subprocess.Popen(
            [sys.executable, __file__, settings],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | private | dict(environment),
        )
        with process:
            address, dashboard = json.loads(process.stdout.readline())
            yield Cluster(process, private | {"RAY_ADDRESS": address}, address, dashboard)


def _own_a_cluster(dashboard, port, replaces_nodes):
    answers, sys.stdout = sys.stdout, sys.stderr
    from ray import cluster_utils

    head = {"include_dashboard": dashboard, "dashboard_port": port, "num_cpus": 0}
    head |= {"dashboard_agent_listen_port": 0, "_system_config": _NOTICING_DEATHS}
    cluster = cluster_utils.Cluster(initialize_head=True, head_node_args=head)

    def raylet(node):
        return node.all_processes["raylet"][0].process

    def answer(request):
        nodes = {node.node_id: node for node in cluster.worker_nodes}
        if "add" in request:
            return cluster.add_node(**request["add"]).node_id
        if "remove" in request:
            cluster.remove_node(nodes[request["remove"]], allow_graceful=True)
            return cluster.wait_for_nodes()  # or the next driver may still count it
        return {name: raylet(n).pid for name, n in nodes.items() if raylet(n).poll() is None}

    try:
        usual = [cluster.add_node(), cluster.add_node()]
        print(json.dumps([cluster.address, f"http://127.0.0.1:{port}"]), file=answers, flush=True)
        while True:
            for number, node in enumerate(usual):
                if replaces_nodes and raylet(node).poll() is not None:
                    cluster.remove_node(node)
                    usual[number] = cluster.add_node()
            if select.select([sys.stdin], [], [], 0.1)[0]:
                if not (line := sys.stdin.readline()):
                    return
                print(json.dumps(answer(json.loads(line))), file=answers, flush=True)
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    _own_a_cluster(*json.loads(sys.argv[1]))
