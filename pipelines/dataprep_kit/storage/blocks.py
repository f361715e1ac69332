"""A remote file read in few requests: cached blocks, and more of them as reading goes on."""

import io
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

BLOCK = 1 << 18
_MOST_AT_ONCE = 32  # blocks: 8 MiB
_MOST_HELD = 192

# Shared by all files of a process. Each task opens its file anew and reads the same head and
# footer, and a Parquet row group is read once to hash it and once to decode it.
_held: OrderedDict[tuple[str, int], bytes] = OrderedDict()
_lock = threading.Lock()


def _hold(identity: str, first: int, data: bytes) -> None:
    with _lock:
        for index, start in enumerate(range(0, len(data), BLOCK), first):
            _held[identity, index] = data[start : start + BLOCK]
        while len(_held) > _MOST_HELD:
            _held.popitem(last=False)


class BlockFile(io.RawIOBase):
    """`identity` differs whenever the content may. `fetch` gives exactly the bytes asked for.

    `head` is the first block, if the caller has it.
    """

    def __init__(
        self, identity: str, size: int, fetch: Callable[[int, int], bytes], head: bytes = b""
    ) -> None:
        _hold(identity, 0, head)
        self._identity = identity
        self._size = size
        self._fetch = fetch
        self._position = 0
        self._run = (0, 0)  # the blocks that were fetched one after another, up to now

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("seek before the start of the file")
        self._position = position
        return position

    def readall(self) -> bytes:
        return self.read(max(0, self._size - self._position)) or b""

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        start, end = self._position, min(self._size, self._position + len(view))
        while self._position < end:
            number, offset = divmod(self._position, BLOCK)
            part = self._block(number, -(-end // BLOCK))[offset : offset + end - self._position]
            view[self._position - start : self._position - start + len(part)] = part
            self._position += len(part)
        return self._position - start

    def _block(self, number: int, wanted_end: int) -> memoryview:
        with _lock:
            if (block := _held.get((self._identity, number))) is not None:
                _held.move_to_end((self._identity, number))
                return memoryview(block)
        first = self._run[0] if number == self._run[1] else number
        end = number + min(_MOST_AT_ONCE, max(wanted_end - number, (number - first) // 2))
        data = self._fetch(number * BLOCK, min(self._size, end * BLOCK))
        self._run = (first, end)
        _hold(self._identity, number, data)
        return memoryview(data)[:BLOCK]
