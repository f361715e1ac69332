"""Fills a DiskCache with numbered entries, or opens one and reads some at random.

usage: many_entries.py fill|read FOLDER ENTRIES
"""

import json
import random
import sys
import time

import numpy as np
import psutil

from dataprep_kit import DiskCache

AT_ONCE, READS = 50_000, 20_000

action, folder, count = sys.argv[1], sys.argv[2], int(sys.argv[3])
start = time.perf_counter()
cache = DiskCache(folder)
if action == "fill":
    for first in range(0, count, AT_ONCE):
        numbers = range(first, min(count, first + AT_ONCE))
        cache.put_many((number, np.full(16, number)) for number in numbers)
    cache.close()
    sys.exit()

assert cache[count - 1][0] == count - 1
opened = time.perf_counter()
for number in random.Random(0).choices(range(count), k=READS):
    assert cache[number][0] == number
result = {
    "open_seconds": opened - start,
    "reads_per_second": READS / (time.perf_counter() - opened),
    "memory": psutil.Process().memory_info().rss,
}
print(json.dumps(result))
