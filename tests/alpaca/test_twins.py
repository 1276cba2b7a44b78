"""If the stream and the activities named one execution differently, it would still count once."""

import pytest

from tests.alpaca.samples import KEY, SECRET
from tests.alpaca.test_round_trip import connected, place, server, trades  # noqa: F401
from tests.wire.servers import until
from tradeonce.actors.order import first_seen, merge
from tradeonce.adapters.alpaca import Alpaca
from tradeonce.adapters.simulator.alpaca import views

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["agree", "differ"], autouse=True)
def _channels(request, monkeypatch):
    if request.param == "differ":
        activity_id = views.activity_id
        monkeypatch.setattr(views, "activity_id", lambda row: activity_id(row) + "-other")


def counted(executions):
    order = first_seen(executions[0], 0, None)
    for execution in executions:
        order, _ = merge(order, execution)
    return order.filled


async def test_fills_a_bust_and_a_fill_in_its_place_across_a_restart(server):  # noqa: F811
    async with connected(server) as (venue, heard):
        cursor = (await venue.activity(None)).cursor
        await place(venue, limit_price=99)
        with server.locked() as broker:
            broker.fill("c1", 2)
            second = broker.fill("c1", 2)
        await until(lambda: len(trades(heard)) == 2)
        first_read = await venue.activity(cursor)
        assert counted([*trades(heard), *first_read.executions]) == 4
        with server.locked() as broker:
            broker.bust(second)
            broker.fill("c1", 2)
        await until(lambda: len(heard) >= 7)
        second_read = await venue.activity(first_read.cursor)
        with server.locked() as broker:
            broker.fill("c1", 1)
        await until(lambda: len(heard) >= 8)
    restarted = Alpaca(key=KEY, secret=SECRET, url=server.url)
    async with restarted.opened():
        again = await restarted.activity(second_read.cursor)
    assert counted([*trades(heard), *second_read.executions, *again.executions]) == 5


async def test_a_bust_finds_a_fill_that_was_read_before_it_was_streamed(server):  # noqa: F811
    async with connected(server) as (venue, heard):
        cursor = (await venue.activity(None)).cursor
        await place(venue, limit_price=99)
        with server.locked() as broker:
            broker.faults.next("event_reordered", seconds=600)
            trade = broker.fill("c1", 2)
        read = (await venue.activity(cursor)).executions
        with server.locked() as broker:
            broker.fill("c1", 3)
            broker.bust(trade)
        await until(lambda: len(heard) >= 6)
        later = (await venue.activity(cursor)).executions
        assert counted([*read, *trades(heard), *later]) == 3
