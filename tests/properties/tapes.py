"""What the simulated broker really answers each adapter, to be played back with one reply spoilt."""

import time
from contextlib import contextmanager
from typing import NamedTuple
from unittest.mock import patch

from tradeonce import Intent
from tradeonce.actors.venue import OrderRef, Ticket
from tradeonce.adapters.wire.client import Client, Reply


class Call(NamedTuple):
    """`replies` are in the order given, each with its request's method and path."""

    make: object
    replies: list[tuple[str, Reply]]


def route(method, target):
    return f"{method} {target.partition('?')[0]}"


@contextmanager
def playing(replies):
    """A route that is asked more often than it was recorded gives its last reply again."""
    left = list(replies)

    async def exchange(_, method, target, body):
        found = [one for one in left if one[0] == route(method, target)]
        if len(found) > 1:
            left.remove(found[0])
        return found[0][1] if found else Reply(503, {}, b"")

    with patch.object(Client, "_exchange", exchange):
        yield


async def record(harness):
    """Every call of the port, about an account with two part-filled orders: ours and a person's."""
    calls, real, venue = {}, Client._exchange, harness.venue(harness.url)
    symbol, began = harness.symbol, time.time()

    async def take(name, make, warm=True):
        """Each call has a new adapter, so that nothing is answered from memory."""
        replies, venue = [], harness.venue(harness.url)

        async def exchange(client, method, target, body):
            replies.append((route(method, target), reply := await real(client, method, target, body)))
            return reply

        async with venue.opened():
            if warm:
                with playing(calls["instrument"].replies):
                    await venue.instrument(symbol)
            with patch.object(Client, "_exchange", exchange):
                calls[name] = Call(make, replies)
                return await make(venue)

    instrument = await take("instrument", lambda venue: venue.instrument(symbol), warm=False)
    intent = Intent(key="k", symbol=symbol, side="buy", quantity=10, limit_price=harness.price)
    ours, refused = (Ticket(name, instrument, intent.quantity, intent) for name in ("ours", "refused"))
    request = venue.prepare(ours)
    report = (await take("submit", lambda venue: venue.submit(ours, request))).report
    harness.refuse_next("rejected")
    await take("refused submit", lambda venue: venue.submit(refused, venue.prepare(refused)))
    harness.fill("ours", 4)
    harness.by_hand(2)
    named = OrderRef(symbol, "ours", report.broker_id, began, report.detail)
    for name, make in {
        "lookup": lambda venue: venue.lookup(named),
        "lookup by client ID": lambda venue: venue.lookup(OrderRef(symbol, "ours", None, began)),
        "open_orders": lambda venue: venue.open_orders(),
        "recent_orders": lambda venue: venue.recent_orders(began),
        "activity": lambda venue: venue.activity(None),
        "positions": lambda venue: venue.positions(),
        "balances": lambda venue: venue.balances(),
        "account": lambda venue: venue.account(),
        "prices": lambda venue: venue.prices([symbol]),
        "session": lambda venue: venue.session(),
        "cancel": lambda venue: venue.cancel(named),
    }.items():
        await take(name, make)
    return calls


async def play(harness, calls, name, replies):
    venue = harness.venue(harness.url)
    if name != "instrument":
        with playing(calls["instrument"].replies):
            await venue.instrument(harness.symbol)
    with playing(replies):
        return await calls[name].make(venue)


def places(value, path=()):
    """The path of everything in a JSON value, itself included."""
    yield path
    if isinstance(value, dict | list):
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from places(inner, (*path, step))


GONE = "nothing at all"


def changed(value, path, new):
    if not path:
        return new
    copy = value.copy()
    if path[1:] or new != GONE:
        copy[path[0]] = changed(value[path[0]], path[1:], new)
    else:
        del copy[path[0]]
    return copy
