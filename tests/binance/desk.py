"""What the Binance tests share."""

from dataclasses import dataclass
from decimal import Decimal

import anyio

from tradeonce import Intent
from tradeonce.actors.venue import Ticket

KEY, SECRET = "example-api-key", "example-secret"
PRICES = {"BTCUSDT": 100, "ETHUSDT": 50, "ETHBTC": "0.5", "BTCUSDC": 100, "BNBUSDT": 20}
PATIENCE = 90


@dataclass
class Drift:
    """How far the broker's clock is ahead of ours."""

    seconds: float = 0.0


def buy(key, symbol="BTCUSDT", quantity=2, **terms):
    return Intent(key=key, symbol=symbol, side="buy", quantity=quantity, **terms)


def sell(key, symbol="BTCUSDT", quantity=2, **terms):
    return Intent(key=key, symbol=symbol, side="sell", quantity=quantity, **terms)


def amounts(**values):
    return {name: Decimal(value) for name, value in values.items()}


async def trade(rt, intent):
    await rt.submit(intent)
    return await rt.wait(intent.key, timeout=PATIENCE)


async def until(read, wanted):
    with anyio.fail_after(PATIENCE):
        while not wanted(found := await read()):
            await anyio.sleep(0.02)
    return found


async def rests(rt, intent):
    await rt.submit(intent)
    return await until(lambda: rt.status(intent.key), lambda status: status.state == "working")


async def settled(rt):
    """The book after enough passes for any difference to have become a break."""
    for _ in range(2):
        assert (await rt.reconcile()).complete
        await anyio.sleep(0.02)
    book = await rt.book()
    assert not book.restrictions
    assert {name: one.broker_quantity for name, one in book.holdings.items() if one.broker_quantity} == book.positions
    return book


async def ticket(venue, intent, client_id="c1"):
    instrument = await venue.instrument(intent.symbol)
    venue.check(intent, instrument)
    return Ticket(client_id, instrument, intent.quantity, intent)


async def place(venue, intent, client_id="c1"):
    order = await ticket(venue, intent, client_id)
    return await venue.submit(order, venue.prepare(order))


def requests(server, kind):
    with server.locked() as broker:
        return [request for request in broker.requests if request.kind == kind]
