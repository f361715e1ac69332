"""gigatoken's fastest route: it reads the file itself, on all cores, and writes nothing.

usage: gigatoken_files.py JSONL TOKENIZER_JSON
"""

import json
import sys
import time

import awkward  # `encode_files` would import it inside the timed call
import gigatoken

source, tokenizer_file = sys.argv[1:]
tokenizer = gigatoken.Tokenizer(tokenizer_file)
start = time.perf_counter()
ids = tokenizer.encode_files(gigatoken.JsonlFileSource([source], field="text"))
seconds = time.perf_counter() - start
print(json.dumps({"timed_seconds": seconds, "tokens": int(awkward.sum(awkward.num(ids)))}))
