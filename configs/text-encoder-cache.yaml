# yaml-language-server: $schema=../schemas/recipe.schema.json
# A frozen text encoder's states for each caption, computed once. Needs the `embed` extra.
#   dataprep run configs/text-encoder-cache.yaml --set captions=captions.jsonl --set states.device=cuda
version: 1

vars:
  captions: examples/sample.jsonl
  out: build/text-encoder-cache
  model: google-t5/t5-small
  max-length: 77

steps:
  states:
    command: cache
    inputs: ${captions}
    output: ${out}/states
    columns: id  # to match each row to its image
    tokenizer: ${model}
    model: ${model}
    max-length: ${max-length}
    store: ${out}/store  # later caches that name it compute only their new captions

  check:
    command: verify
    inputs: ${states}
