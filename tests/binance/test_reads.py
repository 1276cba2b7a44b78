"""Reads from hosts that answer as the documents allow, but unlike the simulated broker."""

import logging
import time
from contextlib import asynccontextmanager

import pytest

from tests.binance.desk import KEY, SECRET
from tests.wire.servers import Http, reply
from tradeonce.actors.errors import Unsupported
from tradeonce.actors.venue import OrderRef
from tradeonce.adapters.binance import Binance

pytestmark = pytest.mark.anyio

EXCHANGE = {"symbols": [{"symbol": "BTCUSDT", "baseAsset": "BTC", "quoteAsset": "USDT"}]}
ORDER = {"symbol": "BTCUSDT", "side": "BUY", "status": "CANCELED", "origQty": "2", "executedQty": "0"}


@asynccontextmanager
async def binance(**bodies):
    def answer(seen):
        body = (bodies | {"exchangeInfo": EXCHANGE}).get(seen.path.rpartition("/")[2])
        return reply(400, {"code": -2013, "msg": "Order does not exist."}) if body is None else reply(200, body)

    with Http(answer) as host:
        venue = Binance(key=KEY, secret=SECRET, symbols=["BTCUSDT"], url=host.url)
        async with venue.opened():
            yield venue


async def test_a_cancelled_order_is_found_in_the_history_by_its_id_and_never_by_its_shape():
    history = [ORDER | {"orderId": 1, "clientOrderId": "c1"}, ORDER | {"orderId": 2, "clientOrderId": "renamed"}]
    async with binance(allOrders=history) as venue:
        found = await venue.lookup(OrderRef("BTCUSDT", "c1", None, time.time() - 60))
        assert (found.broker_id, found.client_id, found.state) == ("BTCUSDT:1", "c1", "cancelled")
        assert await venue.lookup(OrderRef("BTCUSDT", "c2", None, time.time() - 60)) is None


async def test_a_host_that_ignores_paging_gives_its_lists_whole():
    trade = {"orderId": 1, "price": "100", "qty": "1", "time": 1, "isBuyer": True}
    bodies = {"myTrades": [], "allOrders": [ORDER | {"orderId": n} for n in range(1100)]}
    async with binance(**bodies) as venue:
        cursor = (await venue.activity(None)).cursor
        bodies["myTrades"] += [trade | {"id": n} for n in range(1100)]
        assert len((await venue.activity(cursor)).executions) == 1100
        assert len(await venue.recent_orders(0)) == 1100


@pytest.mark.parametrize("spelling", ["btcusdt", "BTC/USDT", "BTC-USDT"])
async def test_another_spelling_is_refused_with_the_right_one(spelling):
    async with binance() as venue:
        with pytest.raises(Unsupported, match="is BTCUSDT; use that"):
            await venue.instrument(spelling)


async def test_no_signed_address_is_logged(caplog):
    caplog.set_level(logging.DEBUG)
    async with binance(account={"balances": []}) as venue:
        assert await venue.balances() == {}
    assert "signature=" not in caplog.text
