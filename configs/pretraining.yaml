# yaml-language-server: $schema=../schemas/recipe.schema.json
# Raw text to packed, shuffled Megatron shards, with a validation split.
#   dataprep run configs/pretraining.yaml --set corpus=crawl/ --set seq-len=2048
version: 1

vars:
  corpus: examples/sample.jsonl
  out: build/pretraining
  tokenizer: openai-community/gpt2
  seq-len: 128

steps:
  clean:
    command: convert
    inputs: ${corpus}
    output: ${out}/clean
    columns: text
    min-chars: 50
    dedup: true
    split: {train: 0.9, val: 0.1}

  train: &tokenize
    command: tokenize
    inputs: ${clean}/train
    output: ${out}/train
    tokenizer: ${tokenizer}
    seq-len: ${seq-len}
    shuffle: true

  val:
    <<: *tokenize
    inputs: ${clean}/val
    output: ${out}/val
    shuffle: false
    leftover: pad

  check:
    command: verify
    inputs:
      - ${train}
      - ${val}
    deep: true
