# yaml-language-server: $schema=../schemas/recipe.schema.json
# What `make demo` runs. It needs only the base install.
version: 1

vars:
  corpus: examples/sample.jsonl
  out: build/demo
  tokenizer: openai-community/gpt2

steps:
  table:
    command: convert
    inputs: ${corpus}
    output: ${out}/table
    dedup: true

  tokens:
    command: tokenize
    inputs: ${table}
    output: ${out}/tokens
    tokenizer: ${tokenizer}

  padded:
    command: cache
    inputs: ${table}
    output: ${out}/padded
    tokenizer: ${tokenizer}
    max-length: 256

  check:
    command: verify
    inputs:
      - ${tokens}
      - ${padded}
    tokenizer: ${tokenizer}
    deep: true

  look:
    command: inspect
    inputs: ${tokens}
    rows: 2
