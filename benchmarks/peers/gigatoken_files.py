"""gigatoken's fastest route: it reads the file itself, on all cores, and writes nothing.

usage: gigatoken_files.py TOKENIZER_JSON JSONL...

A file's ids are let go before the next is read.
"""

import json
import sys
import time

import awkward  # `encode_files` would import it inside the timed call
import gigatoken

tokenizer_file, *sources = sys.argv[1:]
tokenizer = gigatoken.Tokenizer(tokenizer_file)
start = time.perf_counter()
tokens = 0
for source in sources:
    ids = tokenizer.encode_files(gigatoken.JsonlFileSource([source], field="text"))
    tokens += int(awkward.sum(awkward.num(ids)))
    del ids
seconds = time.perf_counter() - start
print(json.dumps({"timed_seconds": seconds, "tokens": tokens}))
