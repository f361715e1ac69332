"""Sending a call to a local worker. A large one holds up neither the driver nor other workers."""

from __future__ import annotations

import os
import pickle
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace

_LARGE = 1 << 20


def send(descriptor: int, call: Callable[[], object]) -> None:
    """Write the call's pickle to a socket. That the worker has died is for its reader to find."""
    parts: list[bytes] = []
    # Large `bytes`, such as a partition, are handed to `write` as they are, and not copied.
    pickle.dump(call, SimpleNamespace(write=parts.append), protocol=4)  # 5 would lend arrays
    # The driver may close its own descriptor at any time, and the number be used again.
    arguments = (os.dup(descriptor), parts)
    if sum(map(len, parts)) < _LARGE:
        _write(*arguments)
    else:
        threading.Thread(target=_write, args=arguments, daemon=True).start()


def _write(descriptor: int, parts: list[bytes]) -> None:
    try:
        with open(descriptor, "wb", closefd=False) as channel:
            channel.writelines(parts)
    except OSError:  # neither end must wait for the rest
        with suppress(OSError), socket.socket(fileno=os.dup(descriptor)) as broken:
            broken.shutdown(socket.SHUT_RDWR)
    finally:
        os.close(descriptor)
