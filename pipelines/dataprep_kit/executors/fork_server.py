"""The process that local workers are forked from, and the driver's handle on it.

It loads the libraries and the tokenizer once, and all workers share that memory. It is a fresh
interpreter: the driver may have threads that make forking unsafe, and `multiprocessing`'s own fork
server runs the caller's main module again.
"""

from __future__ import annotations

import atexit
import gc
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from typing import Any

from dataprep_kit.executors import worker

# Elsewhere, system libraries do not survive a fork, so each worker loads everything itself.
LOADS_BEFORE_FORKING = sys.platform == "linux"
_START = f"import sys; sys.path[:] = sys.argv[3:]; import {__name__} as m; m.main()"
_PRELOAD, _FORK, _STOP = range(3)
_spare: list[ForkServer] = []


class ForkServer:
    def __init__(self) -> None:
        self._surroundings = _surroundings()
        ours, theirs = socket.socketpair()
        # The mask is inherited, so Ctrl-C reaches the driver alone, even during start-up.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, str(theirs.fileno()), str(os.getpid()), *sys.path],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=worker.ALLOCATION | os.environ | worker.ONE_THREAD,
            )
        finally:
            theirs.close()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self._connection = Connection(ours.detach())

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def preload(self, call: Callable[[], object]) -> None:
        """Later workers start as if they had run `call`. It must leave no thread behind."""
        with suppress(OSError):
            self._connection.send((_PRELOAD, call))

    def fork(self, sockets: Sequence[socket.socket], environment: dict[str, str]) -> int | None:
        """Start a worker that serves each socket on a thread. None if the server has died."""
        pid: int | None = self._ask(_FORK, (len(sockets), environment), sockets)
        return pid

    def stop(self, pids: Sequence[int | None]) -> list[int]:
        """Kill these workers and wait for them. Returns their exit codes, as `subprocess` would."""
        codes: list[int] | None = self._ask(_STOP, pids)
        return codes or [self._process.returncode] * len(pids)  # they died with the server

    def close(self) -> None:
        """Workers that were not stopped die with it, but are not waited for."""
        self._process.kill()
        self._process.wait()
        self._connection.close()

    def _ask(self, request: int, argument: Any, sockets: Sequence[socket.socket] = ()) -> Any:
        try:
            self._connection.send((request, argument))
            for each in sockets:
                send_handle(self._connection, each.fileno(), self._process.pid)
            return self._connection.recv()
        except (EOFError, OSError):
            self.close()
            return None
        except BaseException:  # after Ctrl-C, the next request would get this one's answer
            self.close()
            raise


def _surroundings() -> object:
    """What a new process takes from this one."""
    return dict(os.environ), list(sys.path), os.stat(os.curdir).st_ino


def start_spare() -> ForkServer:
    """Start a server for `take_server`, so that it loads while this process does."""
    _spare.append(server := ForkServer())
    atexit.register(server.close)
    return server


def take_server() -> ForkServer:
    with suppress(IndexError):
        if (spare := _spare.pop())._surroundings == _surroundings():
            return spare
        spare.close()
    return ForkServer()


def main() -> None:
    driver = Connection(int(sys.argv[1]))
    if LOADS_BEFORE_FORKING:  # or else it is never busy, and so sees the driver go
        worker.die_with(int(sys.argv[2]))
    not_run: list[Callable[[], object]] = [worker.prepare]
    with suppress(EOFError, ConnectionError):
        while True:
            while LOADS_BEFORE_FORKING and not_run:
                not_run.pop(0)()
            request, argument = driver.recv()
            if request == _PRELOAD:
                not_run.append(argument)
            elif request == _FORK:
                driver.send(_fork(driver, not_run, *argument))
            else:
                for pid in argument:
                    os.kill(pid, signal.SIGKILL)
                driver.send([os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in argument])
    os._exit(0)


def _fork(
    driver: Connection,
    not_run: list[Callable[[], object]],
    sockets: int,
    environment: dict[str, str],
) -> int:
    connections, server = [Connection(recv_handle(driver)) for _ in range(sockets)], os.getpid()
    for connection in connections:  # a stage's own subprocess would hide the worker's death
        os.set_inheritable(connection.fileno(), False)
    gc.freeze()  # a collection would write to every shared page
    if not (pid := os.fork()):
        driver.close()
        worker.die_with(server)
        os.environ.update(environment)
        for call in not_run:
            call()
        worker.serve(connections)
    for connection in connections:
        connection.close()
    return pid
