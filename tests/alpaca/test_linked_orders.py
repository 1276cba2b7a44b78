"""Trailing stops, linked pairs and other people's brackets, against the simulated broker and through a runtime."""

import json
from contextlib import asynccontextmanager, nullcontext
from decimal import Decimal

import pytest

from tests.alpaca.samples import COIN, KEY, SECRET, STOCK, alpaca, order, ref, ticket
from tests.alpaca.test_round_trip import connected, place
from tests.wire.servers import reply, until
from tradeonce import Intent, Runtime
from tradeonce.actors.errors import Unsupported
from tradeonce.adapters.alpaca import Alpaca, rules
from tradeonce.adapters.paper import Paper
from tradeonce.adapters.simulator import Broker
from tradeonce.adapters.simulator.server import serving

pytestmark = pytest.mark.anyio

OCO = {"side": "sell", "limit_price": 110, "oco_stop_price": 90}


@pytest.fixture
def server():
    broker = Broker(seed=1, prices={"ABCD": 100})
    broker.set_position("ABCD", 10)
    with serving(broker, key=KEY, secret=SECRET) as server:
        yield server


@pytest.mark.parametrize(
    ("terms", "sent"),
    [
        ({"trail_amount": "1.50"}, {"type": "trailing_stop", "trail_price": "1.50"}),
        ({"trail_percent": "1.5"}, {"type": "trailing_stop", "trail_percent": "1.5"}),
        (
            OCO,
            {"type": "limit", "order_class": "oco"}
            | {"take_profit": {"limit_price": "110"}, "stop_loss": {"stop_price": "90"}},
        ),
    ],
)
def test_what_is_sent(terms, sent):
    common = {"symbol": "ABCD", "side": "sell", "time_in_force": "day", "qty": "10", "client_order_id": "c1"}
    assert json.loads(rules.body(ticket(**terms | {"side": "sell"}))) == common | sent


@pytest.mark.parametrize(
    ("instrument", "terms", "cause"),
    [
        (COIN, OCO, "whole shares"),
        (COIN, {"trail_percent": 1}, "whole shares"),
        (STOCK, {"trail_amount": 1, "quantity": "1.5"}, "whole shares"),
        (STOCK, {"trail_amount": 1, "time_in_force": "ioc"}, "day or gtc"),
        (STOCK, OCO | {"venue_options": {"extended_hours": True}}, "without extended_hours"),
        (STOCK, OCO | {"oco_stop_price": "90.005"}, "off Alpaca's tick"),
        (STOCK, OCO | {"limit_price": "0.505", "oco_stop_price": "0.5"}, "at least 0.01"),
    ],
)
def test_what_alpaca_would_refuse_is_not_sent(instrument, terms, cause):
    with pytest.raises(Unsupported, match=cause):
        rules.check(ticket(instrument, **terms).intent, instrument)


async def test_every_view_of_a_pair_shows_its_stop(server):
    async with connected(server) as (venue, _):
        placed = (await place(venue, **OCO)).report
        [stop] = placed.legs
        assert (placed.limit_price, stop.stop_price, stop.side, stop.state) == (110, 90, "sell", "acknowledged")
        assert await venue.lookup(ref()) == await venue.lookup(ref(placed.broker_id)) == placed
        assert await venue.lookup(ref(stop.broker_id)) == stop
        assert set(await venue.open_orders()) == set(await venue.recent_orders(0)) == {placed, stop}
        with server.locked() as broker:
            broker.fill("c1", 4)
        assert (await venue.lookup(ref())).legs[0].quantity == 6
        await venue.cancel(ref(stop.broker_id))
        assert await venue.open_orders() == []


async def test_a_reply_without_the_stop_is_no_answer():
    async with alpaca(lambda _: reply(200, order(order_class="oco"))) as (venue, _):
        pair = ticket(**OCO)
        outcome = await venue.submit(pair, venue.prepare(pair))
        assert (outcome.result, outcome.reason) == ("unknown", "Alpaca's reply leaves out the linked stop")


async def test_a_persons_bracket_is_listed_whole_before_and_after_its_entry_fills(server):
    async with connected(server) as (venue, _):
        with server.locked() as broker:
            entry = broker.bracket("ABCD", "buy", 5, 120, 80, limit_price=99)
        listed = await venue.open_orders()
        assert {report.broker_id: report.legs for report in listed} == dict.fromkeys((entry.id, *entry.legs), ())
        with server.locked() as broker:
            broker.set_price("ABCD", 99)
        assert {report.broker_id for report in await venue.open_orders()} == set(entry.legs)
        with server.locked() as broker:
            broker.set_price("ABCD", 79)
        assert await venue.open_orders() == []
        assert (await venue.positions())["ABCD"].quantity == 10


@asynccontextmanager
async def running(kind, server, path):
    if kind == "alpaca":
        async with Runtime(path, Alpaca(key=KEY, secret=SECRET, url=server.url)) as runtime:
            yield runtime, server.locked
    else:
        paper = Paper(prices={"ABCD": 100})
        paper.broker.set_position("ABCD", 10)
        async with Runtime(path, paper) as runtime:
            yield runtime, lambda: nullcontext(paper.broker)


@pytest.mark.parametrize("kind", ["alpaca", "paper"])
@pytest.mark.parametrize(
    ("terms", "fault", "prices", "sold_at"),
    [
        (OCO, None, [111], 110),
        (OCO, None, [89], 89),
        (OCO, "reply_lost", [89], 89),
        ({"side": "sell", "trail_percent": 5}, None, [96, 120, 115, 114], 114),
    ],
)
async def test_an_exit_sells_once(kind, server, tmp_path, terms, fault, prices, sold_at):
    async with running(kind, server, tmp_path / "main.db") as (runtime, locked):
        with locked() as broker:
            if fault:
                broker.faults.next(fault)
        await runtime.submit(Intent(key="exit", symbol="ABCD", quantity=10, **terms))
        await until(lambda: broker.book.orders)
        with locked():
            for price in (*prices, 200, 1):
                broker.set_price("ABCD", price)
        status = await runtime.wait("exit", timeout=30)
        assert (status.state, status.filled, status.average_price) == ("filled", 10, Decimal(sold_at))
        assert (await runtime.book()).positions == {}
        with locked():
            assert (broker.positions, broker.open_orders) == ({}, [])


async def test_a_pair_outlives_the_runtime_and_is_cancelled_whole(server, tmp_path):
    async with running("alpaca", server, tmp_path / "main.db") as (runtime, _):
        await runtime.submit(Intent(key="exit", symbol="ABCD", quantity=10, **OCO))
        await until(lambda: server.dialect.broker.book.orders)
    with server.locked() as broker:
        broker.fill(broker.open_orders[0], 4)
    async with running("alpaca", server, tmp_path / "main.db") as (runtime, _):
        await runtime.reconcile()
        await runtime.cancel("exit")
        status = await runtime.wait("exit", timeout=30)
        assert (status.state, status.filled, (await runtime.book()).positions) == ("cancelled", 4, {"ABCD": 6})
    with server.locked() as broker:
        assert (len(broker.orders), broker.open_orders) == (2, [])
