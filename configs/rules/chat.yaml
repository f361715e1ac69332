# yaml-language-server: $schema=../../schemas/rules.schema.json
# Chats for supervised tuning, as `dataprep tokenize --chat` reads them.
version: 1
columns:
  messages:
    type: list
    not_null: true
chat:
  roles: [system, user, assistant, tool]
no_duplicates: {columns: messages, severity: warning}
