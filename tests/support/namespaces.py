"""Hosts on one machine: Linux network namespaces that reach each other, and nothing else."""

import ctypes
import os
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

_NETWORK = "10.77.0"
_CLONE_NEWNET = 0x40000000


@dataclass(frozen=True)
class Host:
    namespace: str
    address: str

    def ip(self, words):
        command = ["ip", "-n", self.namespace, *words.split()]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    def command(self, *words, hiding=()):
        """To run on this host. It sees empty folders of its own in place of `hiding`.

        Its processes have a namespace too, so ending the first ends them all.
        """
        hide = 'while [ "$1" != -- ]; do mount -t tmpfs none "$1" || exit; shift; done; shift'
        alone = ["unshare", "--mount", "--pid", "--mount-proc", "--kill-child"]
        shell = ["sh", "-c", f'{hide}; cd / && exec "$@"', "sh", *hiding, "--"]
        return ["ip", "netns", "exec", self.namespace, *alone, *map(str, (*shell, *words))]

    @contextmanager
    def entered(self):
        """This thread, and the processes that it starts, are on this host meanwhile."""
        with open("/proc/thread-self/ns/net") as home, open(f"/run/netns/{self.namespace}") as own:
            _enter(own)
            try:
                yield
            finally:
                _enter(home)


def _enter(file):
    if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "setns failed")


@contextmanager
def hosts(count):
    """The first has a bridge, and each of the others is plugged into it by its `eth0`."""
    assert os.geteuid() == 0, "making network namespaces needs root"
    made = [Host(f"dataprep-{os.getpid()}-{n}", f"{_NETWORK}.{n + 1}") for n in range(count)]
    with ExitStack() as stack:
        for number, host in enumerate(made):
            subprocess.run(["ip", "netns", "add", host.namespace], check=True)
            stack.callback(subprocess.run, ["ip", "netns", "delete", host.namespace])
            if number:
                peer = f"peer name eth0 netns {host.namespace}"
                made[0].ip(f"link add port{number} master eth0 up type veth {peer}")
            else:
                host.ip("link add eth0 type bridge")
            host.ip(f"address add {host.address}/24 dev eth0")
            host.ip("link set eth0 up")
            host.ip("link set lo up")
        yield made
