"""The `tradeonce` command. Commands import what they need when they run, so that start-up stays quick."""

import typer

from tradeonce.actors.errors import TradeonceError
from tradeonce.cli.broker import broker

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(broker)


@app.callback()
def _about() -> None:
    """An order execution runtime in which each decision trades at most once."""


def main() -> None:
    try:
        app()
    except TradeonceError as error:
        typer.echo(f"error: {error}", err=True)
        raise SystemExit(1) from None
