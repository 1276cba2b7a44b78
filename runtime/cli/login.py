"""`tradeonce login`: Kite's daily token exchange."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from tradeonce.actors.errors import InvalidInput

_SECRET = "KITE_API_SECRET"


def login(
    token_file: Annotated[Path, Option(help='Where to write the access token: PATH in access_token = "file:PATH".')],
    key: Annotated[str, Option(help="The API key, env:NAME or file:PATH.")] = "env:KITE_API_KEY",
    secret: Annotated[
        str | None, Option(help=f"Where the API secret is: env:NAME or file:PATH. Else {_SECRET}, or a prompt.")
    ] = None,
    url: Annotated[str | None, Option(help="Another host than Kite's own, such as a simulated broker.")] = None,
) -> None:
    """Log in to Zerodha Kite for the day. A running account picks the new token up by itself."""
    import anyio

    from tradeonce.adapters.kite import hosts
    from tradeonce.adapters.kite import login as kite
    from tradeonce.adapters.secrets import Secret
    from tradeonce.adapters.wire.address import address

    root = address("--url", hosts.LIVE if url is None else url)
    api_key, api_secret = Secret("--key", key), Secret("--secret", _source(secret))
    # Opened first, because the exchange uses the request token up and ends the login before it.
    with kite.replacing(token_file) as file:
        typer.echo(f"Log in at {kite.page(api_key)}", err=True)
        typer.echo("Then paste the address that you are sent to, or its request_token: ", err=True, nl=False)
        session = anyio.run(kite.exchange, root, api_key, api_secret, kite.request_token(sys.stdin.readline(10_000)))
        file.write(session.access_token + "\n")
    typer.echo(f"Logged in. The token in {token_file} lasts until 06:00 IST.")


def _source(given: str | None) -> str:
    if given is None:
        if _SECRET in os.environ or not sys.stdin.isatty():
            return f"env:{_SECRET}"
        return str(typer.prompt("API secret", hide_input=True, err=True))
    if not given.startswith(("env:", "file:")):
        raise InvalidInput("--secret is env:NAME or file:PATH, because other programs can read a command line")
    return given


COMMANDS = (login,)
