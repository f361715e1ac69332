# yaml-language-server: $schema=../../schemas/rules.schema.json
# A dataset in files or folders named train and test, which must not overlap.
version: 1
columns:
  text:
    type: string
    not_null: true
no_leakage:
  - between: [train, test]
  - {between: [train, test], ngram: 13, tolerance: 1%, severity: warning}
