"""The `tradeonce` command. Commands import what they need when they run, so that start-up stays quick."""

import pkgutil
from importlib import import_module
from typing import Annotated

import typer

from tradeonce.actors.errors import TradeonceError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

# Each module here names its commands in COMMANDS.
for _module in pkgutil.iter_modules(__path__):
    for _command in getattr(import_module(f"{__name__}.{_module.name}"), "COMMANDS", ()):
        app.command()(_command)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"tradeonce {version('tradeonce')}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """An order execution runtime in which each decision trades at most once."""


def main() -> None:
    try:
        app(prog_name="tradeonce")
    except TradeonceError as error:
        typer.echo(f"error: {error}", err=True)
        raise SystemExit(1) from None
