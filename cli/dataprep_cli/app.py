"""The Typer application, with every command."""

from typing import Annotated

import typer

from dataprep_cli.commands import cache, convert, embed, inspect, run, tokenize, verify
from dataprep_cli.declaring import add_command
from dataprep_kit import __version__

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for module in (convert, tokenize, cache, embed, verify, inspect, run):
    add_command(app, module.COMMAND)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"dataprep {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    """Turn raw data into what a model trains on: fast, exact and resumable."""
