"""The usual cache: a thread pool, one lock around the tokenizer, and a `torch.save` file a row.

Imports and loading the tokenizer are not timed.

usage: torch_save_rows.py JSONL FOLDER TOKENIZER MAX_LENGTH THREADS
"""

import hashlib
import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from transformers import AutoTokenizer

source, folder, name, length, threads = sys.argv[1:]
tokenizer, lock = AutoTokenizer.from_pretrained(name), threading.Lock()
options = {"max_length": int(length), "padding": "max_length", "truncation": True}
Path(folder).mkdir()


def save(line: bytes) -> None:
    text = json.loads(line)["text"]
    path = Path(folder, hashlib.sha256(text.encode()).hexdigest() + ".pt")
    if not path.exists():
        with lock:
            row = tokenizer(text, return_tensors="pt", **options)
        torch.save({key: row[key][0] for key in ("input_ids", "attention_mask")}, path)


start = time.perf_counter()
with open(source, "rb") as file, ThreadPoolExecutor(int(threads)) as pool:
    rows = sum(1 for _ in pool.map(save, file))
print(json.dumps({"timed_seconds": time.perf_counter() - start, "rows": rows}))
