"""The adapter against the simulated broker, which shares no wire models with it."""

import time
from contextlib import asynccontextmanager
from decimal import Decimal

import anyio
import pytest
from msgspec.structs import replace

from tests.alpaca.samples import KEY, SECRET, ref, ticket
from tests.wire.servers import until
from tradeonce.actors.venue import Connected, Report
from tradeonce.adapters.alpaca import Alpaca
from tradeonce.adapters.alpaca import venue as venue_module
from tradeonce.adapters.simulator import Broker
from tradeonce.adapters.simulator.server import serving

pytestmark = pytest.mark.anyio


@pytest.fixture
def server():
    with serving(Broker(seed=1, prices={"ABCD": 100, "BTC/USD": 50_000}), key=KEY, secret=SECRET) as server:
        yield server


@asynccontextmanager
async def connected(server):
    venue, heard = Alpaca(key=KEY, secret=SECRET, url=server.url), []
    async with venue.opened(), anyio.create_task_group() as tasks:
        tasks.start_soon(venue.stream, heard.append)
        await until(lambda: Connected() in heard)
        yield venue, heard
        tasks.cancel_scope.cancel()


async def place(venue, symbol="ABCD", client_id="c1", **terms):
    order = replace(ticket(await venue.instrument(symbol), **terms), client_id=client_id)
    venue.check(order.intent, order.instrument)
    return await venue.submit(order, venue.prepare(order))


def trades(heard):
    return [trade for news in heard if isinstance(news, Report) for trade in news.executions]


async def test_an_order_from_submit_to_cancel(server):
    async with connected(server) as (venue, heard):
        cursor = (await venue.activity(None)).cursor
        assert await venue.lookup(ref()) is None
        placed = (await place(venue, limit_price=99)).report
        assert await venue.open_orders() == await venue.recent_orders(time.time() - 600) == [placed]
        with server.locked() as broker:
            trade = broker.fill("c1", 4)
        assert (await venue.cancel(ref(placed.broker_id))).result == "accepted"
        await until(lambda: any(getattr(news, "state", None) == "cancelled" for news in heard))
        final = await venue.lookup(ref())
        assert (final.state, final.filled, final.average_price) == ("cancelled", 4, 99)
        [read] = (await venue.activity(cursor)).executions
        assert [replace(read, client_id="c1")] == trades(heard)
        assert read.id == trade.id
        assert (await venue.positions())["ABCD"].quantity == 4
        assert await venue.prices(["ABCD", "BTC/USD"]) == {"ABCD": 100, "BTC/USD": 50_000}
        assert (await venue.session()).is_open
        assert (await venue.balances())["cash"] == 1_000_000 - 4 * 99


async def test_fees_and_transfers_explain_the_positions(server, monkeypatch):
    monkeypatch.setattr(venue_module, "FEES_EVERY", 0)
    async with connected(server) as (venue, _):
        cursor = (await venue.activity(None)).cursor
        await place(venue, "BTC/USD", quantity=2)
        with server.locked() as broker:
            broker.transfer("ABCD", 7)
        activity, positions = await venue.activity(cursor), await venue.positions()
    explained = dict.fromkeys(positions, 0)
    for change in (*activity.executions, *activity.adjustments):
        explained[change.holding] += change.quantity
    assert explained == {name: held.quantity for name, held in positions.items()}
    assert explained == {"BTC/USD": Decimal("1.995"), "ABCD": 7}


async def test_a_replacement_by_hand_and_a_bust(server):
    async with connected(server) as (venue, heard):
        await place(venue, limit_price=99)
        with server.locked() as broker:
            first = broker.fill("c1", 3)
            successor = broker.replace("c1", limit_price=98)
            broker.fill(successor)
        old = await venue.lookup(ref())
        new = await venue.lookup(ref(old.replaced_by))
        assert [(old.state, old.filled), (new.state, new.filled)] == [("replaced", 3), ("filled", 7)]
        with server.locked() as broker:
            broker.bust(first)
        await until(lambda: len(trades(heard)) == 3)
        read = (await venue.activity(None)).executions
    assert (trades(heard)[-1].amends, trades(heard)[-1].quantity) == (first.id, 0)
    assert {trade.id for trade in read} <= {trade.id for trade in trades(heard)}


@pytest.mark.parametrize(
    ("fault", "result", "orders"),
    [
        ("request_lost", "unknown", 0),
        ("error_before", "unknown", 0),
        ("reply_lost", "unknown", 1),
        ("error_after", "unknown", 1),
        ("garbled", "unknown", 1),
        ("throttled", "throttled", 0),
        ("rejected", "rejected", 0),
        ("unauthorized", "rejected", 0),
    ],
)
async def test_a_faulty_submit_is_one_request(server, fault, result, orders):
    with server.locked() as broker:
        broker.faults.next(fault, "submit")
    async with connected(server) as (venue, _):
        assert (await place(venue)).result == result
    with server.locked() as broker:
        assert len(broker.orders) == orders
        assert sum(request.kind == "submit" for request in broker.requests) == (0 if fault == "request_lost" else 1)
