"""`tradeonce demo`: the same decisions and faults, through a retry loop and through tradeonce."""

import signal
import sys

import typer


def demo() -> None:
    """Trade through a misbehaving broker on this machine, with a retry loop and with tradeonce. Needs no account."""
    from tradeonce.demo.show import show

    # Unwind, so that the child process and its journal are removed.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    if not show():
        raise typer.Exit(1)


COMMANDS = (demo,)
