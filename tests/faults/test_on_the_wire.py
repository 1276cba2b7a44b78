"""The faults whose outcome turns on how a broker words things, on each broker's own protocol and with SQLite."""

from contextlib import asynccontextmanager
from decimal import Decimal

import pytest

from tests.conformance import harnesses
from tests.faults.looking import alerts, executions
from tests.rig import buy, crash, sell
from tests.test_end_to_end import PATIENCE, reaches, trade, until
from tradeonce import Runtime
from tradeonce.adapters.simulator import Listing

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]


class Desk:
    def __init__(self, harness, journal):
        self.harness, self.journal, self.symbol, self.broker = harness, journal, harness.symbol, harness.locked
        with self.broker() as broker:
            broker.duplicates = "off"
            broker.listings[self.symbol] = Listing(lot=Decimal(1), always_open=True)

    @asynccontextmanager
    async def running(self):
        venue = self.harness.venue(self.harness.url)
        venue.lag = 0.05
        for limit in ("others", "orders_a_second") if venue.name == "kite" else ():
            venue.pacer.set_limit(limit, 1000, 1)
        timings = dict.fromkeys(("request_timeout", "market_deadline", "start_timeout"), PATIENCE)
        async with Runtime(self.journal, venue, drain_timeout=0.1, **timings) as rt:
            yield rt

    async def rest(self, rt, key, quantity=10):
        await rt.submit(buy(key, quantity, self.symbol, limit_price=90))
        await reaches(rt, key, state="working")
        with self.broker() as broker:
            return broker.orders[-1]

    async def holds(self, rt, quantity):
        """The holding, once the broker and the book both show that quantity."""
        assert (await rt.reconcile()).complete
        book = await rt.book()
        with self.broker() as broker:
            assert book.positions == broker.positions == {self.symbol: quantity}
        return book.holdings[self.symbol]

    def orders(self):
        with self.broker() as broker:
            return [(order.quantity, order.status) for order in broker.orders]


@pytest.fixture(params=["alpaca", "binance", "kite"])
def desk(request, tmp_path):
    with getattr(harnesses, request.param)() as harness:
        yield Desk(harness, tmp_path / "journal.db")


async def test_timeout_recorded_as_failure_with_the_order_left_working(desk):
    with desk.broker() as broker:
        broker.faults.rate(1, "event_lost")
        broker.faults.next("late_arrival", seconds=0.5)
    async with desk.running() as rt:
        order = await desk.rest(rt, "k")
        with desk.broker() as broker:
            broker.fill(order)
        assert (await desk.holds(rt, 10)).ours == 10
        assert (await rt.status("k")).state == "filled"
    assert desk.orders() == [(10, "filled")]


async def test_catch_up_after_a_reconnect(desk):
    async with desk.running() as rt:
        orders = [await desk.rest(rt, key) for key in "abcd"]
        with desk.broker() as broker:
            for number, order in enumerate(orders):
                if number == 2:
                    broker.faults.drop_streams()
                broker.fill(order)
        for key in "abcd":
            await reaches(rt, key, state="filled")
        assert (await desk.holds(rt, 40)).ours == 40
        assert [len(await executions(rt, key)) for key in "abcd"] == [1] * 4


async def test_a_restart_keeps_working_orders_and_counts_no_fill_again(desk):
    with desk.broker() as broker:
        broker.set_position(desk.symbol, 30)
    async with desk.running() as rt:
        order = await desk.rest(rt, "k", 20)
        with desk.broker() as broker:
            broker.fill(order, 8)
        await desk.holds(rt, 38)
        crash(rt)
    for _ in range(2):
        async with desk.running() as rt:
            held = await desk.holds(rt, 38)
            assert (held.opening, held.ours, held.external, held.buying) == (30, 8, 0, 12)
            assert len(await executions(rt, "k")) == 1


async def test_real_overfill(desk):
    async with desk.running() as rt:
        order = await desk.rest(rt, "k", 8)
        with desk.broker() as broker:
            broker.fill(order, 9)
        status = await rt.wait("k", PATIENCE)
        assert (status.code, status.filled, status.reserved) == ("overfilled", 9, 0)
        assert (await desk.holds(rt, 9)).ours == 9
        assert await alerts(rt) == ["overfill"]


async def test_cancel_refused_because_it_filled(desk):
    async with desk.running() as rt:
        await desk.rest(rt, "k", 6)
        with desk.broker() as broker:
            broker.faults.rate(1, "event_lost")
            broker.faults.next("fill_race")
        await rt.replace("k", revision=1, limit_price=91)
        assert (await rt.wait("k", PATIENCE)).state == "filled"
        await desk.holds(rt, 6)
    assert desk.orders() == [(6, "filled")]


async def test_fill_during_an_amend(desk):
    async with desk.running() as rt:
        old = await desk.rest(rt, "k", 100)
        with desk.broker() as broker:
            broker.faults.rate(1, "event_lost")
            broker.fill(old, 30)
        await rt.replace("k", revision=1, limit_price=91)
        await reaches(rt, "k", code="working", filled=30, revision=1)
        assert (await desk.holds(rt, 30)).worst_long == 100
    assert desk.orders() == [(100, "cancelled"), (70, "open")]


@pytest.mark.parametrize(("filled", "ending"), [(0, "rejected"), (1, "cancelled")])
async def test_ended_by_the_broker_after_the_acknowledgement(desk, filled, ending):
    async with desk.running() as rt:
        order = await desk.rest(rt, "k")
        with desk.broker() as broker:
            if filled:
                broker.fill(order, filled)
            broker.end(order, ending)
        await rt.reconcile()
        status = await rt.wait("k", PATIENCE)
        assert (status.state, status.filled, status.reserved) == (ending, filled, 0)
    assert desk.orders() == [(10, ending)]


async def test_a_manual_trade_is_not_absorbed(desk):
    async with desk.running() as rt:
        await trade(rt, buy("in", 10, desk.symbol, strategy="bot"))
        with desk.broker() as broker:
            broker.trade(desk.symbol, "buy", 40)
        assert (await desk.holds(rt, 50)).external == 40
        own = (await rt.book()).strategies["bot"][desk.symbol]
        await trade(rt, sell("out", own, desk.symbol, strategy="bot", reduce_only=True))
        assert (await desk.holds(rt, 40)).ours == 0


async def test_a_split_is_a_break_and_no_purchase(desk):
    async def after_a_pass():
        await rt.reconcile()
        return await rt.book()

    async with desk.running() as rt:
        await trade(rt, buy("in", 4, desk.symbol))
        await desk.holds(rt, 4)
        with desk.broker() as broker:
            broker.split(desk.symbol, 4)
        held = (await until(after_a_pass, lambda book: book.restrictions)).holdings[desk.symbol]
        assert (held.quantity, held.broker_quantity, held.external) == (4, 16, 0)
        assert (await trade(rt, buy("more", 1, desk.symbol))).code == "restricted"
