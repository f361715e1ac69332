"""Joining a Ray cluster or starting a local one, and what its nodes have."""

from __future__ import annotations

import logging
import os
import signal
import socket
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from dataprep_kit.core.errors import DataprepError, SourceLocation, first_line, missing_extra
from dataprep_kit.executors.plugins.printing import printing_to_stderr
from dataprep_kit.executors.resources import Resources

# Despite its name it acts on Linux too. Ray reads it when it is imported.
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
# A task on a node that is cut off runs again only when its connection times out, which by default
# takes seven minutes. Ray's servers refuse to be asked more often than once a minute.
_KEEPALIVE = {
    "RAY_grpc_client_keepalive_time_ms": "61000",
    "RAY_grpc_client_keepalive_timeout_ms": "30000",
}
_PRIVATE = "local"  # the address that makes Ray start a new instance
_CONNECT_SECONDS = 10
_OBJECT_STORE = 200 << 20  # for calls, checkpoints and a few partitions
_ADDRESS_FIX = "Give the head's HOST:PORT, as `ray start` prints it (the port is usually 6379)."


@dataclass(frozen=True)
class Node:
    id: str
    name: str
    cpus: int
    gpus: int
    memory: int


def working_nodes(ray: Any) -> list[Node]:
    """The living nodes that can run tasks."""
    nodes = [
        Node(
            node["NodeID"],
            f"{node['NodeName']} ({node['NodeID'][:8]})",
            *(int(node["Resources"].get(name, 0)) for name in ("CPU", "GPU", "memory")),
        )
        for node in ray.nodes()
        if node["Alive"]
    ]
    return [node for node in nodes if node.cpus]


def _address(resources: Resources) -> str:
    return resources.ray_address or os.environ.get("RAY_ADDRESS") or _PRIVATE


def needs_a_private_ray(resources: Resources) -> bool:
    ray = sys.modules.get("ray")
    return _address(resources) == _PRIVATE and not (ray and ray.is_initialized())


@contextmanager
def connected(resources: Resources) -> Iterator[Any]:
    """The `ray` module, connected. A connection that the caller had made is left as it is."""
    with ExitStack() as stack:
        if "ray" not in sys.modules:  # it reads them when it is imported
            os.environ.update({k: v for k, v in _KEEPALIVE.items() if k not in os.environ})
        try:
            import ray
        except ImportError:
            raise missing_extra("--executor ray", "ray") from None
        if not ray.is_initialized():
            stack.enter_context(printing_to_stderr())
            stack.callback(ray.shutdown)
            _connect(ray, _address(resources), resources)
        yield ray


def _connect(ray: Any, address: str, resources: Resources) -> None:
    settings: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
    with ExitStack() as stack:
        if address == _PRIVATE:
            settings |= stack.enter_context(_private_settings(resources))
        else:
            _check_listening(address)
        if threading.current_thread() is threading.main_thread():  # Ray takes SIGTERM over
            stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        stack.enter_context(warnings.catch_warnings(action="ignore", category=FutureWarning))
        try:
            ray.init(address, **settings)
        except Exception as error:  # of many types, from gRPC to version checks
            cause = f"Ray cannot be {'started' if address == _PRIVATE else 'joined'}"
            fix = "Check --ray-address, and that Ray and Python have the cluster's versions."
            detail = " ".join(str(error).split()) or first_line(error)
            raise DataprepError(f"{cause} ({detail:.400})", fix, SourceLocation(address)) from None


@contextmanager
def _private_settings(resources: Resources) -> Iterator[dict[str, Any]]:
    """The arguments of `ray.init` for a Ray that contacts no other machine."""
    assert LOOPBACK_ONLY.items() <= os.environ.items(), "only PrivateRay's helper starts a Ray"
    # Ray's dashboard server asks cloud metadata addresses where it is, even with
    # include_dashboard=False and usage statistics off. Ray does without it if its port is taken.
    with socket.create_server(("127.0.0.1", 0)) as taken:
        host, port = taken.getsockname()
        yield {
            "dashboard_host": host,
            "dashboard_port": port,
            "logging_level": logging.CRITICAL,  # or it would report that port
            "resources": {"TPU": 0},  # on a machine with TPUs it would ask about them too
            "num_cpus": Resources.choose(
                resources.workers or None, resources.memory or None
            ).workers,
            "object_store_memory": _OBJECT_STORE,
        }


def _check_listening(address: str) -> None:
    """Ray would try for minutes before it gave up."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if "://" in address or not host or not port.isdecimal():
        fix = f"{_ADDRESS_FIX} From outside the cluster, use `ray job submit -- dataprep ...`."
        raise DataprepError("is not the address of a Ray head node", fix, SourceLocation(address))
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except (OSError, OverflowError) as error:
        cause = f"no Ray cluster answers ({first_line(error)})"
        raise DataprepError(cause, _ADDRESS_FIX, SourceLocation(address)) from None
