"""Expiry and the five minutes, on a clock that the test moves."""

import time

import pytest

from tradeonce import Intent, Runtime
from tradeonce.actors.limits import Caller
from tradeonce.adapters.paper import Paper
from tradeonce.daemon.tickets import LIFETIME, MOST_UNPLACED, Ticket, Tickets, new_key
from tradeonce.routes import KeyNotIssued, RecentOrder

pytestmark = pytest.mark.anyio

AGENT = Caller("agent")


class Clock:
    def __init__(self):
        self.now = time.time()

    def __call__(self):
        return self.now


async def issue(tickets, clock, quantity=1):
    intent = Intent(key=new_key(), symbol="X", side="buy", quantity=quantity, limit_price=10)
    return (await tickets.issue(Ticket("agent", intent, frozenset("X"), clock() + LIFETIME))).intent.key


async def test_keys_expire_the_rule_lapses_and_a_placed_key_stays_a_repeat(tmp_path):
    venue, clock = Paper(), Clock()
    async with Runtime(tmp_path / "j.db", venue, clock=clock) as rt:
        tickets = Tickets(rt)
        first, spare = await issue(tickets, clock), await issue(tickets, clock, 2)
        await tickets.place(first, AGENT, None)
        await rt.wait(first)
    async with Runtime(tmp_path / "j.db", venue, clock=clock) as rt:
        tickets = Tickets(rt)
        clock.now += 299
        with pytest.raises(RecentOrder, match=first):
            await tickets.place(second := await issue(tickets, clock, 4), AGENT, None)
        clock.now += 2
        with pytest.raises(KeyNotIssued):
            await tickets.place(spare, AGENT, None)
        await tickets.place(second, AGENT, None)
        await rt.wait(second)
        clock.now += 3600
        await issue(tickets, clock)
        assert (await tickets.place(first, AGENT, None)).repeat
    assert (await venue.positions())["X"].quantity == 5


async def test_unused_keys_are_bounded_and_the_oldest_goes(tmp_path):
    clock = Clock()
    async with Runtime(tmp_path / "j.db", Paper(), clock=clock) as rt:
        tickets = Tickets(rt)
        keys = [await issue(tickets, clock, quantity) for quantity in range(1, MOST_UNPLACED + 2)]
        assert await issue(tickets, clock, 2) == keys[1]
        with pytest.raises(KeyNotIssued):
            await tickets.place(keys[0], AGENT, None)
        assert (await tickets.place(keys[1], AGENT, None)).quantity == 2
