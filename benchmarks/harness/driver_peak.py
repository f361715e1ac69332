"""Tokenize through the Python API, and give the driver's own peak memory.

usage: driver_peak.py INPUT OUT OPTIONS_AS_JSON
"""

import json
import sys

from own_peak import own_peak

import dataprep_kit

if __name__ == "__main__":
    source, out, options = sys.argv[1:]
    summary = dataprep_kit.tokenize(source, out, **json.loads(options))
    peak = own_peak()
    print(json.dumps({"peak": peak, "shards": summary.shards, "tasks": summary.tasks_run}))
