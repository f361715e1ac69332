# yaml-language-server: $schema=../schemas/recipe.schema.json
# Passages to vectors for a search index, each beside its id and text. Needs the `embed` extra.
#   dataprep run configs/retrieval.yaml --set passages=passages/ --set vectors.device=cuda
version: 1

vars:
  passages: examples/sample.jsonl
  out: build/retrieval
  model: sentence-transformers/all-MiniLM-L6-v2

steps:
  unique:
    command: convert
    inputs: ${passages}
    output: ${out}/passages
    columns: [id, text]
    dedup: true

  vectors:
    command: embed
    inputs: ${unique}
    output: ${out}/vectors
    columns: [id, text]
    model: ${model}

  check:
    command: verify
    inputs: ${vectors}
    model: ${model}
