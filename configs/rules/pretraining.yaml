# yaml-language-server: $schema=../../schemas/rules.schema.json
# Documents for pretraining: one text in each row, under an id.
version: 1
columns:
  id:
    not_null: true
    unique: true
  text:
    type: string
    not_null: true
    chars:
      - {min: 1}
      - {min: 50, max: 1_000_000, tolerance: 5%, severity: warning}
    forbidden_pattern:
      - regex: '-----BEGIN [A-Z ]*PRIVATE KEY-----'
      # U+FFFD stands where text was decoded wrongly.
      - {regex: '\x{FFFD}', tolerance: 0.1%, severity: warning}
no_duplicates: {columns: text, tolerance: 1%}
