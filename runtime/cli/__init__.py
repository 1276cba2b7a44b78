"""The `tradeonce` command. Commands import what they need when they run, so that start-up stays quick."""

import atexit
import gc
import pkgutil
import sys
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
    # Most of a command's time goes on imports, which make no garbage, so collect seldom, and not at all on leaving.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # httpx would otherwise load its own command line, with click, rich and pygments.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    try:
        app(prog_name="tradeonce")
    except TradeonceError as error:
        typer.echo(f"error: {error}", err=True)
        raise SystemExit(1) from None
