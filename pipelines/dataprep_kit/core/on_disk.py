"""Lists and sets for the driver's records of partitions and blocks, which grow with the input.

Each is a temporary SQLite database. It stays in memory while it is small, moves to a file in
`TMPDIR` when it is not, and goes when the last reference to it does.
"""

from __future__ import annotations

import sqlite3
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, chain, pairwise
from typing import Any, TypeVar, overload

import msgspec

from dataprep_kit.core.errors import DataprepError

_Item = TypeVar("_Item")
_Key = TypeVar("_Key", int, str)
_CACHE_KILOBYTES = 256
_AT_ONCE = 64
_ENCODE = msgspec.msgpack.Encoder().encode


@contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        cause = f"the records of this run cannot be kept in a temporary file ({error})"
        raise DataprepError(cause, "Set TMPDIR to a folder with free space.") from None


class _Database:
    def __init__(self, table: str) -> None:
        self._connection = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._connection.close)
        self.run(f"PRAGMA cache_size = -{_CACHE_KILOBYTES}")
        self.run("PRAGMA journal_mode = OFF")
        self.run(f"CREATE TABLE {table}")

    def run(self, statement: str, *values: Any) -> list[Any]:
        with _explaining():
            return self._connection.execute(statement, values).fetchall()

    def run_for_each(self, statement: str, rows: Iterable[Sequence[Any]]) -> int:
        with _explaining():
            return self._connection.executemany(statement, rows).rowcount


class DiskList(Sequence[_Item]):
    """A list of values of a type that msgspec can store. What is read from it is a copy.

    A slice is a view of the same file, and costs next to no memory.
    """

    __slots__ = ("_database", "_decode", "_end", "_start")

    def __init__(self, kind: type[_Item], items: Iterable[_Item] = ()) -> None:
        self._database = _Database("items (number INTEGER PRIMARY KEY, data BLOB)")
        self._decode: Callable[[bytes], _Item] = msgspec.msgpack.Decoder(kind).decode
        self._start = self._end = 0
        self.extend(items)

    def extend(self, items: Iterable[_Item]) -> None:
        rows = enumerate(map(_ENCODE, items), self._end)
        self._end += self._database.run_for_each("INSERT INTO items VALUES (?, ?)", rows)

    def append(self, item: _Item) -> None:
        self.put(len(self), item)

    def put(self, index: int, item: _Item) -> None:
        """Items may come in any order, as long as none is missing when the list is read."""
        self._database.run("INSERT INTO items VALUES (?, ?)", self._start + index, _ENCODE(item))
        self._end = max(self._end, self._start + index + 1)

    def __len__(self) -> int:
        return self._end - self._start

    def __iter__(self) -> Iterator[_Item]:
        for start in range(self._start, self._end, _AT_ONCE):
            yield from self._between(start, min(start + _AT_ONCE, self._end))

    def _between(self, start: int, end: int) -> Iterator[_Item]:
        query = "SELECT data FROM items WHERE number >= ? AND number < ? ORDER BY number"
        return (self._decode(data) for (data,) in self._database.run(query, start, end))

    @overload
    def __getitem__(self, index: int) -> _Item: ...
    @overload
    def __getitem__(self, index: slice) -> DiskList[_Item]: ...
    def __getitem__(self, index: int | slice) -> _Item | DiskList[_Item]:
        numbers = range(self._start, self._end)[index]
        if isinstance(numbers, int):
            return next(self._between(numbers, numbers + 1))
        assert numbers.step == 1
        view: DiskList[_Item] = DiskList.__new__(DiskList)
        view._database, view._decode = self._database, self._decode
        view._start, view._end = numbers.start, numbers.start + len(numbers)
        return view

    @classmethod
    def joined(cls, kind: type[_Item], parts: Sequence[Sequence[_Item]]) -> DiskList[_Item]:
        """The parts' items in one list. Slices that follow each other are not copied."""
        views = [part for part in parts if isinstance(part, DiskList)]
        follow = (a._database is b._database and a._end == b._start for a, b in pairwise(views))
        if not views or len(views) < len(parts) or not all(follow):
            return cls(kind, chain.from_iterable(parts))
        whole = views[0][:]
        whole._end = views[-1]._end
        return whole

    @classmethod
    def grouped(
        cls, kind: type[_Item], items: Iterable[_Item], key: Callable[[_Item], _Key]
    ) -> dict[_Key, DiskList[_Item]]:
        """The items that have each key, in their order. The keys are sorted."""
        result = cls(kind)
        database = result._database
        database.run("CREATE TABLE unsorted (key, data BLOB)")
        rows = ((key(item), _ENCODE(item)) for item in items)
        count = database.run_for_each("INSERT INTO unsorted VALUES (?, ?)", rows)
        database.run("INSERT INTO items SELECT NULL, data FROM unsorted ORDER BY key, rowid")
        result._start, result._end = 1, count + 1  # as SQLite has numbered them
        counts = dict(database.run("SELECT key, count(*) FROM unsorted GROUP BY key ORDER BY key"))
        database.run("DROP TABLE unsorted")
        places = pairwise(accumulate(counts.values(), initial=0))
        return {each: result[start:end] for each, (start, end) in zip(counts, places)}


class DiskSet:
    """A set of keys. A name that is not ASCII, such as a stray file's, is never in it."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self._database = _Database("names (name TEXT PRIMARY KEY) WITHOUT ROWID")
        self.update(names)

    def update(self, names: Iterable[str]) -> None:
        self._database.run_for_each(
            "INSERT OR IGNORE INTO names VALUES (?)", zip(filter(str.isascii, names))
        )

    def __contains__(self, name: object) -> bool:
        is_plain = isinstance(name, str) and name.isascii()
        return is_plain and bool(self._database.run("SELECT 1 FROM names WHERE name = ?", name))
