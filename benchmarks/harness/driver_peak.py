"""Tokenize through the Python API, and give the driver's own peak memory.

usage: driver_peak.py INPUT OUT OPTIONS_AS_JSON
"""

import json
import resource
import sys

import dataprep_kit

if __name__ == "__main__":
    source, out, options = sys.argv[1:]
    summary = dataprep_kit.tokenize(source, out, **json.loads(options))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    print(json.dumps({"peak": peak, "shards": summary.shards, "tasks": summary.tasks_run}))
