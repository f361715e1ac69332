"""Read one shuffled epoch with `open_dataset`. The clock starts after the first sample.

usage: shuffled_reading.py FOLDER
"""

import json
import sys
import time

from dataprep_kit import open_dataset

if __name__ == "__main__":
    samples = open_dataset(sys.argv[1]).stream()
    ends = [next(samples)["input_ids"][-1]]
    began = time.perf_counter()
    ends += [sample["input_ids"][-1] for sample in samples]
    seconds = time.perf_counter() - began
    print(json.dumps({"samples": len(ends), "sum": sum(map(int, ends)), "timed_seconds": seconds}))
