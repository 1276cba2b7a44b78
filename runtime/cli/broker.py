"""`tradeonce broker`: the simulated broker, on loopback."""

import signal
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from tradeonce.actors.errors import InvalidInput
from tradeonce.actors.values import number

if TYPE_CHECKING:
    from tradeonce.adapters.simulator import Faults

_FAULT = "NAME[,NAME...][@REQUEST]"


def broker(
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free port.")] = 8651,
    dialect: Annotated[str, Option(help="The wire protocol to speak: alpaca, binance or kite.")] = "alpaca",
    seed: Annotated[int | None, Option(help="Makes IDs, partial fills and faults repeatable.")] = None,
    price: Annotated[list[str] | None, Option(metavar="SYMBOL=PRICE", help="A starting price.")] = None,
    fault: Annotated[
        list[str] | None, Option(metavar=f"{_FAULT}=RATE", help="A fault by chance, as in reply_lost=0.1.")
    ] = None,
    every: Annotated[
        list[str] | None, Option(metavar=f"{_FAULT}=N", help="A fault on every Nth request, as in error_after=10.")
    ] = None,
    lag: Annotated[float, Option(help="Seconds by which reads trail the truth.")] = 0,
    partial_fills: Annotated[float, Option(help="The chance that a match fills only a part.")] = 0,
    duplicates: Annotated[str, Option(help="Refuse a reused client order ID: off, open or forever.")] = "off",
    rate_limit: Annotated[int, Option(min=0, help="Requests a minute. 0 is no limit.")] = 0,
    shorting: Annotated[bool, Option(help="Accept sales of more than is held.")] = True,
    cash: Annotated[str, Option(help="Starting cash.")] = "1000000",
    key: Annotated[str | None, Option(help="Accept only this API key.")] = None,
    secret: Annotated[str | None, Option(help="Accept only this API secret.")] = None,
) -> None:
    """Run a simulated broker on this machine, to rehearse failures against. The first line printed is its URL."""
    from tradeonce.adapters.simulator import Broker
    from tradeonce.adapters.simulator.server import serving

    simulated = Broker(
        seed=seed,
        prices=dict(_pair("--price", text, "AAPL=187.20") for text in price or ()),
        cash=cash,
        shorting=shorting,
        duplicates=duplicates,
        partial_fills=partial_fills,
        rate_limit=(rate_limit, 60) if rate_limit else None,
    )
    simulated.faults.lag(lag, lag, lag)
    _script(simulated.faults, every or [], fault or [])
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with serving(simulated, dialect=dialect, port=port, key=key, secret=secret) as server, suppress(KeyboardInterrupt):
        typer.echo(server.url)
        typer.echo(f"Speaking {dialect}. Its own records are at {server.url}/sim/truth. Ctrl-C stops it.", err=True)
        while True:
            time.sleep(1)


def _script(faults: "Faults", every: list[str], by_chance: list[str]) -> None:
    for text in every:
        names, on, nth = _rule("--every", text, "error_after=10")
        if not nth.is_integer():
            raise InvalidInput(f"--every needs a whole number, not {nth}")
        faults.every(int(nth), names, on)
    for text in by_chance:
        names, on, rate = _rule("--fault", text, "reply_lost=0.1")
        faults.rate(rate, names, on)


def _rule(option: str, text: str, example: str) -> tuple[list[str], str | None, float]:
    what, amount = _pair(option, text, example)
    names, _, on = what.replace("-", "_").partition("@")
    return [name.strip() for name in names.split(",")], on or None, float(number(f"{option} {what}", amount))


def _pair(option: str, text: str, example: str) -> tuple[str, str]:
    name, _, value = (part.strip() for part in text.partition("="))
    if not (name and value):
        raise InvalidInput(f"{option} is written like {example}, not {text!r:.60}")
    return name, value


COMMANDS = (broker,)
