"""Order-state sequences after the FIX standard's matrices. Each starts with an acknowledged order for 10.

Every sequence runs with a healthy stream, with none, and with one that repeats, delays and reorders its events.
"""

from contextlib import asynccontextmanager
from decimal import Decimal

import pytest
import trio

from tests.faults.looking import positions, resting
from tests.rig import Rig, buy, settle
from tradeonce.actors.venue import Outcome, Result
from tradeonce.adapters.paper import Paper

pytestmark = pytest.mark.trio

STREAMS = {
    "healthy": [],
    "silent": ["event_lost"],
    "unruly": ["event_reordered", "event_repeated", "event_delayed"],
}


class Scripted(Paper):
    """A cancel is answered, and takes effect only when the sequence says so."""

    cancel_result = Result.ACCEPTED
    cancels = 0

    async def cancel(self, order):
        self.cancels += 1
        return Outcome(self.cancel_result)


class Sequence:
    def __init__(self, rig, rt, order):
        self.rig, self.rt, self.order, self.broker = rig, rt, order, rig.broker

    async def fill(self, quantity, price=None):
        await trio.sleep(0.1)
        return self.broker.fill(self.broker.orders[-1], quantity, price)

    async def end(self, status):
        await trio.sleep(0.1)
        self.broker.end(self.order, status)

    async def cancel(self, answer=Result.ACCEPTED):
        self.rig.venue.cancel_result = answer
        await self.rt.cancel("k")
        await trio.sleep(0.1)
        assert self.rig.venue.cancels

    async def replace(self, **terms):
        await self.rt.replace("k", revision=1, **terms)

    async def stands(self, state, filled, reserved=0, orders=1):
        await trio.sleep(40)
        status = await self.rt.status("k")
        assert (status.state, status.filled, status.reserved) == (state, filled, reserved)
        assert (await positions(self.rig, self.rt)).get("AAA", 0) == filled
        assert (await self.rt.book()).working.get("AAA", 0) == reserved
        assert len(self.broker.orders) == orders
        return status


@pytest.fixture(params=STREAMS)
def acknowledged(request):
    @asynccontextmanager
    async def acknowledged(**settings):
        rig = Rig(prices={"AAA": 200})
        async with rig.running(venue=Scripted(rig.broker), **settings) as rt:
            order = await resting(rig, rt, buy("k", limit_price=150, time_in_force="gtc"))
            if faults := STREAMS[request.param]:
                rig.faults.rate(1, faults)
            yield Sequence(rig, rt, order)

    return acknowledged


async def test_three_fills(acknowledged, autojump_clock):
    async with acknowledged() as s:
        for quantity in (2, 1, 7):
            await s.fill(quantity)
        await s.stands("filled", 10)


async def test_rejected_after_the_acknowledgement(acknowledged, autojump_clock):
    async with acknowledged() as s:
        await s.end("rejected")
        await s.stands("rejected", 0)


async def test_cancel_refused(acknowledged, autojump_clock):
    async with acknowledged() as s:
        await s.cancel(Result.REJECTED)
        await s.stands("working", 0, reserved=10)


async def test_fills_while_a_cancel_is_pending_then_cancelled(acknowledged, autojump_clock):
    async with acknowledged() as s:
        await s.fill(2)
        await s.cancel()
        await s.fill(3)
        await s.fill(1)
        await s.end("cancelled")
        await s.stands("cancelled", 6)


async def test_fills_while_a_cancel_is_pending_then_cancel_refused(acknowledged, autojump_clock):
    async with acknowledged() as s:
        await s.fill(2)
        await s.cancel()
        await s.fill(3)
        await s.fill(5)
        await s.cancel(Result.REJECTED)
        await s.stands("filled", 10)


@pytest.mark.parametrize("heard", [True, False])
async def test_cancel_of_an_order_that_is_accepted_late(heard, autojump_clock):
    rig = Rig()
    rig.faults.next("late_arrival", seconds=20)
    rig.faults.rate(0 if heard else 1, "event_lost")
    async with rig.running() as rt:
        await settle(rt, buy("k", limit_price=90))
        await rt.cancel("k")
        status = await rt.wait("k", 15)
        assert (status.state, status.reserved, rig.broker.orders) == ("unknown", 10, [])
        assert (await rt.wait("k", 60)).state == "cancelled"
    assert [order.status for order in rig.broker.orders] == ["cancelled"]


async def test_replace_upwards_with_a_fill_on_the_old_order(acknowledged, autojump_clock):
    async with acknowledged() as s:
        await s.fill(1)
        await s.replace(quantity=12)
        await s.fill("0.1")
        await s.end("cancelled")
        await s.stands("working", Decimal("1.1"), reserved=Decimal("10.9"), orders=2)
        await s.fill("10.9")
        await s.stands("filled", 12, orders=2)


async def test_replace_the_price_while_the_old_order_fills(acknowledged, autojump_clock):
    async with acknowledged() as s:
        await s.fill(1)
        await s.replace(limit_price=151)
        await s.fill(9)
        await s.stands("filled", 10)


@pytest.mark.parametrize("filled", [7, 8])
async def test_replace_down_to_7_while_the_old_order_fills_that_or_more(acknowledged, filled, autojump_clock):
    async with acknowledged() as s:
        await s.replace(quantity=7)
        await s.fill(filled)
        await s.end("cancelled")
        await s.stands("filled", filled)


async def test_cancelled_by_the_broker_unasked(acknowledged, autojump_clock):
    async with acknowledged() as s:
        await s.fill(1)
        await s.end("cancelled")
        assert (await s.stands("cancelled", 1)).code == "cancelled_by_broker"


async def test_done_for_the_day_then_restated_and_cancelled(acknowledged, autojump_clock):
    async with acknowledged(reconcile_every=3600) as s:
        await s.fill(2)
        s.broker.end_day()
        await trio.sleep(16 * 3600)
        await s.stands("working", 2, reserved=8)
        s.broker.open_market()
        s.broker.edit(s.order)
        await s.cancel()
        await s.end("cancelled")
        await s.stands("cancelled", 2)


async def test_the_same_id_sent_again_is_refused_as_a_duplicate(autojump_clock):
    rig = Rig(duplicates="forever")
    rig.faults.next("late_arrival", seconds=2)
    rig.faults.lag(orders=5)
    rig.faults.rate(1, "event_lost")
    async with rig.running() as rt:
        status = await settle(rt, buy("k", limit_price=90), 60)
        assert (status.state, status.reserved) == ("working", 10)
    assert [request.refusal for request in rig.requests("submit")] == [None, "duplicate"]
    assert [order.id for order in rig.broker.open_orders] == [status.orders[0].broker_id]


async def test_a_bust_reopens_a_filled_order(acknowledged, autojump_clock):
    async with acknowledged() as s:
        a, b = await s.fill(1, 100), await s.fill(9, 110)
        await s.stands("filled", 10)
        s.broker.bust(a)
        await s.stands("working", 9, reserved=1)
        s.broker.correct(b, 9, 100)
        await s.fill(1, 120)
        assert (await s.stands("filled", 10)).average_price == 102


async def test_a_bust_and_a_fill_after_the_cancel(acknowledged, autojump_clock):
    async with acknowledged() as s:
        a = await s.fill(5)
        await s.cancel()
        await s.end("cancelled")
        await s.stands("cancelled", 5)
        s.broker.bust(a)
        await s.fill(4)
        await s.stands("cancelled", 4)
