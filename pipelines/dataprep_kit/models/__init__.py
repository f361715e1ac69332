"""Finding a model's files and loading its weights, for `cache` and `embed`."""
