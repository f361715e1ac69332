"""The GPU table of the `embed` suite alone. It needs neither the corpus nor the Hub."""

import sys
import tempfile
from pathlib import Path

from dataprep_kit.models.devices import count_gpus
from harness.bench import BUILD, MB, Bench
from harness.measure import BenchError
from suites.embed import on_gpu

if __name__ == "__main__":
    if not count_gpus():
        sys.exit("torch finds no GPU here.")
    import torch

    BUILD.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="scratch-", dir=BUILD) as scratch:
        bench = Bench(BUILD / "corpus.jsonl", Path(scratch), [], 3, 10 * MB, long=False)
        try:
            table = on_gpu(bench)
        except BenchError as error:
            sys.exit(str(error))
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n\n{table.markdown()}")
