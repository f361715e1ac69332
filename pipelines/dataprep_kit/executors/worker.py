"""A worker process: it runs the calls that its driver sends, and dies with that driver."""

import gc
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from multiprocessing.connection import Connection
from typing import NoReturn, TypeVar

from dataprep_kit.core import heap
from dataprep_kit.core.errors import DataprepError, explaining_system_errors

RETURNED, RAISED, PROGRESSED, PASSED_ON = range(4)
PROGRESS: ContextVar[Callable[[int], None]] = ContextVar("progress", default=lambda size: None)
# The cores are shared out by process, so no library may start a pool of its own.
ONE_THREAD = dict.fromkeys(
    ("RAYON_NUM_THREADS", "FASTOKENS_BPE_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"
) | {"TOKENIZERS_PARALLELISM": "false"}
# One allocator for all libraries, which reuses a task's buffers for the next.
ALLOCATION = {
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}
_PR_SET_PDEATHSIG = 1
_DRIVER: ContextVar[Connection] = ContextVar("driver")
_Result = TypeVar("_Result")


class StartOver(Exception):
    """Raised by a call that finds the job's definition unsound. The driver makes a new one."""


def serve(connections: Sequence[Connection]) -> NoReturn:
    for connection in connections:  # held by a stage's own process, it would hide this one's death
        os.set_inheritable(connection.fileno(), False)
        os.register_at_fork(after_in_child=connection.close)
    first, *others = connections
    for connection in others:
        threading.Thread(target=_serve, args=(connection,), daemon=True).start()
    _serve(first)


@cache
def prepare() -> None:
    # Imports make no garbage, and records are trees, so looking for cycles is wasted time.
    gc.set_threshold(200_000)
    _import_arrow_alone()
    gc.freeze()


def _serve(connection: Connection) -> NoReturn:
    PROGRESS.set(lambda size: connection.send((PROGRESSED, size)))
    _DRIVER.set(connection)
    try:
        with open(connection.fileno(), "rb", closefd=False) as calls:
            while True:
                connection.send(outcome(pickle.load(calls)))
    except (EOFError, ConnectionError):
        os._exit(0)
    except BaseException:  # a thread that ended alone would leave the driver waiting
        traceback.print_exc()
        os._exit(1)


def outcome(call: Callable[[], object]) -> tuple[int, object]:
    try:
        with explaining_system_errors():
            return RETURNED, call()
    except (DataprepError, StartOver) as error:
        return RAISED, error
    except BaseException:  # Rust panics are not Exceptions
        return RAISED, RuntimeError(f"in a worker:\n{traceback.format_exc()}")
    finally:
        heap.trim_if_grown()


def pass_on(call: Callable[[], _Result]) -> _Result:
    """Have one of the executor's device workers run a call, and wait for its result.

    The driver relays both as bytes, so it decodes neither.
    """
    driver = _DRIVER.get()
    driver.send((PASSED_ON, pickle.dumps(call)))
    kind, value = pickle.loads(driver.recv_bytes())
    if kind == RAISED:
        raise value
    result: _Result = value
    return result


def answer(call: bytes) -> bytes:
    """The other end of `pass_on`."""
    return pickle.dumps(outcome(pickle.loads(call)))


def die_with(parent: int, by: int = signal.SIGKILL) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, by)
        if os.getppid() != parent:
            os._exit(1)
    else:
        threading.Thread(target=watch, daemon=True).start()


class _NoPandas:
    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def _import_arrow_alone() -> None:
    """PyArrow imports pandas, if installed, on first use. That would slow each worker's start."""
    sys.meta_path.insert(0, blocker := _NoPandas())
    try:
        import pyarrow

        pyarrow.array([0])
    finally:
        sys.meta_path.remove(blocker)


@cache
def show_pandas_to_arrow() -> None:
    """Undo the above for a user's code, which must get the same values in every process."""
    if prepare.cache_info().currsize:  # it is a worker
        import pyarrow

        with suppress(ImportError):
            pyarrow.table({}).to_pandas()  # this makes it look again
