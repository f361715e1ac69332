"""The `tokenizers` library on all cores, with only the encode calls timed.

usage: encode_batch.py JSONL TOKENIZER_JSON
"""

import json
import sys
import time

from tokenizers import Tokenizer

BATCH = 1000

source, tokenizer_file = sys.argv[1:]
tokenizer = Tokenizer.from_file(tokenizer_file)
tokenizer.no_truncation()
tokenizer.no_padding()
with open(source, "rb") as file:
    texts = [json.loads(line)["text"] for line in file if line.strip()]

seconds, tokens = 0.0, 0
for first in range(0, len(texts), BATCH):
    start = time.perf_counter()
    encodings = tokenizer.encode_batch(texts[first : first + BATCH])
    seconds += time.perf_counter() - start
    tokens += sum(map(len, encodings))
    del encodings  # freed here, where the clock is stopped
print(json.dumps({"timed_seconds": seconds, "tokens": tokens}))
