"""`embed`, which also says how long it took from having the model loaded to the manifest."""

import json
import sys
import time

import dataprep_kit
from dataprep_kit.core.progress import Silent


class Clock(Silent):
    started = 0.0

    def start(self, label: str, total: int) -> None:
        self.started = self.started or time.perf_counter()


if __name__ == "__main__":
    source, out, model, device, precision, *workers = sys.argv[1:]
    clock = Clock()
    options = {"device": device, "precision": precision, "columns": "id", "format": "npy"}
    options["workers"] = int(workers[0]) if workers else None
    summary = dataprep_kit.embed(source, out, model=model, progress=clock, **options)
    print(json.dumps({"timed_seconds": time.perf_counter() - clock.started, **vars(summary)}))
