"""The `dataprep` command: Typer and Rich over `dataprep_kit`, with no data logic."""
