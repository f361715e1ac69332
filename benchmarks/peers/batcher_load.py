"""Put a load on dataprep's `dynamically` or on that of `batched`, and check every result.

usage: batcher_load.py dataprep|batched threads|asyncio|async-def|lone ITEMS ITEMS_PER_CALL

Only the import differs between the two, and both keep their defaults.
"""

import asyncio
import importlib
import json
import random
import statistics
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

CALLERS = 64
sys.modules["torch"] = None  # `batched` would spend seconds importing it, for type hints alone


class Load:
    def __init__(self, items: int, per_call: int) -> None:
        self.items, self.per_call = items, per_call
        self.seen: list[int] = []

    def function(self, items: list[int]) -> list[int]:
        self.seen += items
        return [~item for item in items]

    async def async_function(self, items: list[int]) -> list[int]:
        return self.function(items)

    def calls(self, caller: int):
        for start in range(caller * self.per_call, self.items, CALLERS * self.per_call):
            stop = min(self.items, start + self.per_call)
            if self.per_call == 1:
                yield start, ~start
            else:
                yield list(range(start, stop)), list(range(~start, ~stop, -1))

    def threads(self, library) -> dict[str, float]:
        function = library.dynamically(self.function)
        ready = threading.Barrier(CALLERS + 1)

        def call(caller: int) -> int:
            ready.wait()
            return sum(function(items) != right for items, right in self.calls(caller))

        with ThreadPoolExecutor(CALLERS) as pool:
            wrong = pool.map(call, range(CALLERS))
            started = time.perf_counter()
            ready.wait()
            return {"misdelivered": sum(wrong), "seconds": time.perf_counter() - started}

    async def tasks(self, function) -> dict[str, float]:
        async def call(caller: int) -> int:
            return sum([await function(items) != right for items, right in self.calls(caller)])

        started = time.perf_counter()
        wrong = await asyncio.gather(*map(call, range(CALLERS)))
        return {"misdelivered": sum(wrong), "seconds": time.perf_counter() - started}

    def lone(self, library) -> dict[str, float]:
        """Calls at random moments, so that a poller is caught anywhere in its cycle."""
        function, rng = library.dynamically(self.function), random.Random(0)
        delays, wrong = [], 0
        for item in range(self.items):
            time.sleep(rng.uniform(0.005, 0.015))
            started = time.perf_counter()
            wrong += function(item) != ~item
            delays.append(time.perf_counter() - started)
        return {"misdelivered": wrong, "seconds": statistics.median(delays)}


if __name__ == "__main__":
    name, mode, items, per_call = sys.argv[1:]
    library = importlib.import_module({"dataprep": "dataprep_kit", "batched": "batched"}[name])
    load = Load(int(items), int(per_call))
    if mode in ("threads", "lone"):
        said = getattr(load, mode)(library)
    else:
        function = load.function if mode == "asyncio" else load.async_function
        said = asyncio.run(load.tasks(library.aio.dynamically(function)))
    distinct = len(set(load.seen))
    print(json.dumps(said | {"lost": load.items - distinct, "doubled": len(load.seen) - distinct}))
