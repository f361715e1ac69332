# yaml-language-server: $schema=../schemas/recipe.schema.json
# A gate for pull requests: the data must keep its rules, and its tokens must be right.
#   dataprep run configs/ci-gate.yaml --set data=data/ --set rules=my-rules.yaml
version: 1

vars:
  data: examples/sample.jsonl
  rules: configs/rules/pretraining.yaml
  out: build/ci-gate
  reports: build/reports
  tokenizer: openai-community/gpt2

steps:
  check-data:  # if this fails, nothing below runs
    command: verify
    inputs: ${data}
    rules: ${rules}
    junit: ${reports}/data.xml
    html: ${reports}/data.html

  tokens:
    command: tokenize
    inputs: ${data}
    output: ${out}/tokens
    tokenizer: ${tokenizer}

  check-tokens:
    command: verify
    inputs: ${tokens}
    tokenizer: ${tokenizer}
    deep: true
    junit: ${reports}/tokens.xml
