"""datatrove's tokenizing step, unshuffled, with a task and a worker for each input file.

usage: datatrove_tokenize.py FOLDER TOKENIZER_JSON OUT
"""

import json
import sys
import time
from pathlib import Path

from datatrove.data import DocumentsPipeline
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.tokens import DocumentTokenizer


class TimedTokenizer(DocumentTokenizer):  # type: ignore[misc]
    """Times a task's reading, tokenizing and writing, but not its start-up."""

    def run(self, data: DocumentsPipeline, rank: int = 0, world_size: int = 1) -> None:
        _ = self.tokenizer, self.token_size  # loaded on first use
        start = time.perf_counter()
        super().run(data, rank, world_size)
        seconds = time.perf_counter() - start
        self.output_folder.write_text(f"{rank}.seconds", str(seconds))


if __name__ == "__main__":
    folder, tokenizer_file, out = sys.argv[1:]
    tasks = len(list(Path(folder).iterdir()))
    step = TimedTokenizer(out, tokenizer_file, eos_token="<|endoftext|>", shuffle_documents=False)
    pipeline = [JsonlReader(folder), step]
    LocalPipelineExecutor(pipeline, tasks=tasks, workers=tasks, logging_dir=f"{out}/logs").run()
    longest = max(float(path.read_text()) for path in Path(out).glob("*.seconds"))
    tokens = sum(path.stat().st_size for path in Path(out).glob("*.ds")) // step.token_size
    print(json.dumps({"timed_seconds": longest, "tokens": tokens}))
