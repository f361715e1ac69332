"""16 threads ask one BERT tokenizer for different lengths, without its lock and with it.

usage: shared_tokenizer.py TOKENIZER_JSON CALLS
"""

import json
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

from transformers import PreTrainedTokenizerFast

from dataprep_kit import tokenizer_lock

THREADS = 16
TEXT = "The quick brown fox jumps over the lazy dog. " * 20


def run(path: str, calls: int, guard) -> dict[str, float]:
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=path, pad_token="[PAD]")

    def encode(length: int) -> list[int]:
        with guard(tokenizer):
            return tokenizer(TEXT, max_length=length, truncation=True, padding="max_length")[
                "input_ids"
            ]

    right = {length: encode(length) for length in range(16, 16 * (THREADS + 1), 16)}

    def ask(length: int) -> Counter[str]:
        counts: Counter[str] = Counter()
        for _ in range(calls // THREADS):
            try:
                counts["wrong"] += encode(length) != right[length]
            except RuntimeError:  # "Already borrowed"
                counts["failures"] += 1
        return counts

    started = time.perf_counter()
    with ThreadPoolExecutor(THREADS) as pool:
        counts = sum(pool.map(ask, right), Counter())
    seconds = time.perf_counter() - started
    return {"failures": counts["failures"], "wrong": counts["wrong"], "seconds": seconds}


if __name__ == "__main__":
    guards = {"no lock": nullcontext, "`tokenizer_lock`": tokenizer_lock}
    print(json.dumps({name: run(sys.argv[1], int(sys.argv[2]), g) for name, g in guards.items()}))
