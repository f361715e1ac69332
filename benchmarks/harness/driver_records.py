"""Run one global stage in very small steps, and give the driver's own peak memory.

usage: driver_records.py INPUT OUT STAGE TOKENIZER
"""

import json
import sys
from dataclasses import dataclass

import dataprep_kit
from dataprep_kit import stages
from dataprep_kit.stages.phases.runner import Phases


@dataclass(frozen=True)
class FirstOfEachId(stages.GlobalStage):
    def key(self, table):
        return table["id"]

    def apply(self, table):
        return table.slice(0, 1)


def lists(tokenizer: str) -> dict[str, list[object]]:
    tokenize = stages.Tokenize(tokenizer)
    return {
        "shuffle": [stages.Shuffle()],
        "shuffle, limit": [stages.Shuffle(), stages.Limit(100)],
        "dedup": [stages.Dedup()],
        "dedup_lines": [stages.DedupLines()],
        "near_dedup": [stages.NearDedup()],
        "semantic_dedup": [stages.SemanticDedup(column="vector")],
        "dedup_images": [stages.DedupImages()],
        "pack, shuffle": [tokenize, stages.Pack(16), stages.Shuffle()],
        "a GlobalStage of your own": [FirstOfEachId()],
    }


def main() -> None:
    from own_peak import own_peak  # beside this script

    source, out, name, tokenizer = sys.argv[1:]
    counts, run = {"steps": 0, "blocks": 0}, Phases.run

    def counting(*arguments, **options):
        done = run(*arguments, **options)
        counts["steps"] += len(done)
        counts["blocks"] += sum(len(checkpoint.blocks) for checkpoint in done)
        return done

    Phases.run = counting
    small = {"shard_size": "16kB", "shards": 8}
    if name == "blend":
        dataprep_kit.blend([f"{source}-a", f"{source}-b"], out, weights="1,1", **small)
    elif name == "dedup_images":
        images = {"input_format": "images", "stage": lists(tokenizer)[name]}
        dataprep_kit.convert(f"{source}.parquet", out, **images, **small)
    else:
        dataprep_kit.convert(source, out, stage=lists(tokenizer)[name], **small)
    print(json.dumps({"peak": own_peak(), **counts}))


if __name__ == "__main__":
    main()
