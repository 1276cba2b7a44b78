"""`tradeonce demo`: the same decisions and faults, through a retry loop and through tradeonce."""

import signal
import sys
from typing import Annotated

import typer


def demo(
    console: Annotated[bool, typer.Option("--console", help="Keep trading, and serve the operator's console.")] = False,
    listen: Annotated[str | None, typer.Option(help="The console's address. Default: a free port on loopback.")] = None,
) -> None:
    """Trade through a misbehaving broker on this machine, with a retry loop and with tradeonce. Needs no account."""
    if console:
        import anyio

        from tradeonce.demo.console import run

        return anyio.run(run, listen or "127.0.0.1:0", _announce)
    if listen is not None:
        raise typer.BadParameter("it needs --console", param_hint="--listen")

    from tradeonce.demo.show import show

    # Unwind, so that the child process and its journal are removed.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    if not show():
        raise typer.Exit(1)


def _announce(url: str, token: str) -> None:
    print(
        f"Open   {url}/\nToken  {token}\n\n"
        "A strategy is trading on a simulated broker that misbehaves. In a few seconds one order will be\n"
        "unresolved and one position will differ from the broker's. Ctrl-C stops it, and nothing is kept.",
        flush=True,
    )


COMMANDS = (demo,)
