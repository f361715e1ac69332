"""The process that local workers are forked from, and the driver's handle on it.

It loads the libraries and the tokenizer once, and all workers share that memory. It is a fresh
interpreter: the driver may have threads that make forking unsafe, and `multiprocessing`'s own fork
server runs the caller's main module again.
"""

from __future__ import annotations

import atexit
import ctypes
import gc
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from dataprep_kit.executors import worker

# Elsewhere, system libraries do not survive a fork, so each worker loads everything itself.
LOADS_BEFORE_FORKING = sys.platform == "linux"
_START = f"import sys; sys.path[:] = sys.argv[3:]; import {__name__} as m; m.main()"
_PRELOAD, _FORK, _STOP = range(3)
_DRIVER_DIED = signal.SIGUSR2
_PR_SET_CHILD_SUBREAPER = 36
_spare: list[ForkServer] = []


def socket_pair() -> tuple[socket.socket, socket.socket]:
    """Two that block, whatever `socket.setdefaulttimeout` the caller has made."""
    pair = socket.socketpair()
    for each in pair:
        each.setblocking(True)
    return pair


class ForkServer:
    def __init__(self) -> None:
        self._surroundings = _surroundings()
        self._socket, theirs = socket_pair()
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
        self._connection = Connection(os.dup(self._socket.fileno()))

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
        self._socket.close()

    def _ask(self, request: int, argument: Any, sockets: Sequence[socket.socket] = ()) -> Any:
        try:
            self._connection.send((request, argument))
            if sockets:
                socket.send_fds(self._socket, [b"."], [each.fileno() for each in sockets])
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
    _Server(int(sys.argv[1])).serve(int(sys.argv[2]))


class _Server:
    def __init__(self, descriptor: int) -> None:
        self._driver = Connection(descriptor)
        self._not_run: list[Callable[[], object]] = [worker.prepare]
        self._workers: set[int] = set()

    def serve(self, driver: int) -> None:
        if LOADS_BEFORE_FORKING:  # or else it is never busy, and so sees the driver go
            signal.signal(_DRIVER_DIED, signal.SIG_DFL)
            worker.die_with(driver, _DRIVER_DIED)
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
        with suppress(EOFError, ConnectionError):
            while True:
                while LOADS_BEFORE_FORKING and self._not_run:
                    self._not_run.pop(0)()
                request, argument = self._driver.recv()
                if request == _PRELOAD:
                    self._not_run.append(argument)
                else:
                    self._driver.send((self._fork if request == _FORK else self._stop)(argument))
        self._exit()

    def _fork(self, request: tuple[int, dict[str, str]]) -> int:
        (count, environment), server = request, os.getpid()
        with socket.socket(fileno=os.dup(self._driver.fileno())) as channel:
            connections = [Connection(each) for each in socket.recv_fds(channel, 1, count)[1]]
        signal.signal(_DRIVER_DIED, self._exit)  # not sooner: a handler would wait for the loading
        gc.freeze()  # a collection would write to every shared page
        if not (pid := os.fork()):
            self._driver.close()
            signal.signal(_DRIVER_DIED, signal.SIG_DFL)
            worker.die_with(server)
            os.environ.update(environment)
            if random := sys.modules.get("numpy.random"):  # Python's own seeds itself again
                random.seed()
            for call in self._not_run:
                call()
            worker.serve(connections)
        for connection in connections:
            connection.close()
        self._workers.add(pid)
        return pid

    def _stop(self, pids: Sequence[int]) -> list[int]:
        """Also ends the processes that their stages started, which on Linux fall to the server."""
        self._workers -= set(pids)
        codes = _kill(pids)
        while orphans := _children() - self._workers:
            _kill(list(orphans))
        return codes

    def _exit(self, *_: object) -> None:
        try:
            self._stop(list(self._workers))
        finally:
            os._exit(0)


def _kill(pids: Sequence[int]) -> list[int]:
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    return [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in pids]


def _children() -> set[int]:
    with suppress(OSError), open(f"/proc/self/task/{os.getpid()}/children") as file:
        return set(map(int, file.read().split()))
    return set()
