"""Open a dataset, and take a million shuffled positions from `START` on.

usage: first_positions.py FOLDER START
"""

import json
import sys
import time
from itertools import islice

from dataprep_kit import open_dataset

if __name__ == "__main__":
    folder, start = sys.argv[1:]
    began = time.perf_counter()
    data = open_dataset(folder)
    opened = time.perf_counter()
    numbers = list(islice(data.indices(start=int(start)), 1_000_000))
    ended = time.perf_counter()
    times = {"timed_seconds": ended - began, "order_seconds": ended - opened}
    print(json.dumps({"samples": len(data), "distinct": len(set(numbers)), **times}))
