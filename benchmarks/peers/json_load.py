"""`json.load`, which is the first thing that MosaicML's reader does with an index.

usage: json_load.py FILE
"""

import json
import sys
import time

began = time.perf_counter()
with open(sys.argv[1]) as file:
    index = json.load(file)
print(json.dumps({"timed_seconds": time.perf_counter() - began}))
