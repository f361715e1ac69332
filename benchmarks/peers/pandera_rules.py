"""pandera on pandas, with the rules of suites/rules.py. It prints each rule's count of faults.

usage: pandera_rules.py JSONL ENGINE SOURCES
"""

import json
import sys

import pandas as pd
import pandera.pandas as pa

source, engine, sources = sys.argv[1:]
schema = pa.DataFrameSchema(
    {
        "id": pa.Column(str, pa.Check.str_matches(r"^(?:[a-z0-9-]+)$"), unique=True),
        "source": pa.Column(str, pa.Check.isin(sources.split(","))),
        "text": pa.Column(
            str, pa.Check.str_length(200, 20_000), unique=True, report_duplicates="exclude_first"
        ),
    },
    checks=pa.Check(lambda frame: len(frame) >= 1),
    strict=True,
)
# Otherwise pandas guesses at dates and numbers in text, which is slower.
options = {"dtype": False} if engine == "ujson" else {}
frame = pd.read_json(source, lines=True, engine=engine, **options)
faults = {}
try:
    schema.validate(frame, lazy=True, inplace=True)
except pa.errors.SchemaErrors as errors:
    faults = errors.failure_cases.groupby(["column", "check"]).size().to_dict()
print(json.dumps({"rows": len(frame), "faults": {" ".join(k): n for k, n in faults.items()}}))
