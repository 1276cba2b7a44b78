"""Alpaca's own client must be able to read everything that the dialect says."""

import asyncio

import pytest
from alpaca.common.exceptions import APIError
from alpaca.data.historical import CryptoHistoricalDataClient, StockHistoricalDataClient
from alpaca.data.requests import CryptoLatestTradeRequest, StockLatestTradeRequest
from alpaca.trading.client import TradingClient
from alpaca.trading.requests import (
    GetOrdersRequest,
    LimitOrderRequest,
    MarketOrderRequest,
    ReplaceOrderRequest,
    TrailingStopOrderRequest,
)
from alpaca.trading.stream import TradingStream


@pytest.fixture
def client(server, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return TradingClient("key", "secret", url_override=server.url)


def limit(price, client_id):
    terms = {"symbol": "AAA", "qty": 10, "side": "buy", "time_in_force": "day"}
    return LimitOrderRequest(**terms, limit_price=price, client_order_id=client_id)


def test_orders_positions_and_account(server, client):
    assert client.submit_order(limit(100, "fills")).status == "pending_new"
    assert client.get_order_by_client_id("fills").filled_qty == "10"
    resting = client.submit_order(limit(90, "rests"))
    successor = client.replace_order_by_id(resting.id, ReplaceOrderRequest(limit_price=91))
    assert client.get_order_by_id(resting.id).replaced_by == successor.id
    assert [order.limit_price for order in client.get_orders()] == ["91"]
    client.cancel_order_by_id(successor.id)
    client.submit_order(limit(90, "swept"))
    assert [row.status for row in client.cancel_orders()] == [200]
    client.submit_order(MarketOrderRequest(symbol="BTC/USD", notional=500, side="buy", time_in_force="gtc"))
    statuses = [order.status for order in client.get_orders(GetOrdersRequest(status="all", direction="asc"))]
    assert statuses == ["filled", "replaced", "canceled", "canceled", "filled"]
    assert {held.symbol: held.qty for held in client.get_all_positions()} == {"AAA": "10", "BTCUSD": "0.009975"}
    assert client.get_open_position("AAA").avg_entry_price == "100"
    assert client.get_account().cash == "998500"
    assert client.get_clock().is_open
    assert (client.get_asset("AAA").shortable, client.get_asset("BTC/USD").shortable) == (True, False)
    with server.locked() as broker:
        broker.duplicates = "forever"
    with pytest.raises(APIError, match="must be unique") as caught:
        client.submit_order(limit(100, "fills"))
    assert (caught.value.status_code, caught.value.code) == (422, 40010001)


def test_linked_orders_and_trailing_stops(client):
    terms = {"symbol": "AAA", "qty": 10, "time_in_force": "gtc"}
    exits = {"take_profit": {"limit_price": 110}, "stop_loss": {"stop_price": 90}}
    pair = LimitOrderRequest(**terms, **exits, side="sell", order_class="oco")
    with pytest.raises(APIError, match="must be exit orders"):
        client.submit_order(pair)
    client.submit_order(limit(100, "entry"))
    placed = client.submit_order(pair)
    assert [(leg.type, leg.status) for leg in placed.legs] == [("stop", "held")]
    assert [order.legs for order in client.get_orders()] == [None]
    assert [len(order.legs) for order in client.get_orders(GetOrdersRequest(nested=True))] == [1]
    assert len(client.cancel_orders()) == 2
    assert len(client.submit_order(MarketOrderRequest(**terms, **exits, side="buy", order_class="bracket")).legs) == 2
    trailing = client.submit_order(TrailingStopOrderRequest(**terms, side="sell", trail_percent=1.5))
    assert (trailing.type, trailing.hwm, trailing.stop_price) == ("trailing_stop", "100", "98.5")


def test_prices(server, client):
    stocks = StockHistoricalDataClient("key", "secret", url_override=server.url)
    crypto = CryptoHistoricalDataClient("key", "secret", url_override=server.url)
    assert stocks.get_stock_latest_trade(StockLatestTradeRequest(symbol_or_symbols="AAA"))["AAA"].price == 100
    pair = CryptoLatestTradeRequest(symbol_or_symbols="BTC/USD")
    assert crypto.get_crypto_latest_trade(pair)["BTC/USD"].price == 50_000


def test_its_hidden_retry_trades_twice(server, client):
    client._retry_wait = 0
    with server.locked() as broker:
        broker.faults.next("error_after")
    client.submit_order(limit(100, "once"))
    with server.locked() as broker:
        assert broker.positions == {"AAA": 20}


def test_stream(server, client):
    async def listen():
        updates = asyncio.Queue()
        stream = TradingStream("key", "secret", url_override=server.url.replace("http", "ws") + "/stream")

        async def hear(update):
            updates.put_nowait(update)

        stream.subscribe_trade_updates(hear)
        running = asyncio.create_task(stream._run_forever())
        while not broker.listeners:
            await asyncio.sleep(0.01)
        client.submit_order(limit(90, "c"))
        with server.locked():
            trade = broker.fill("c", 4)
            broker.cancel("c")
        heard = [await updates.get() for _ in range(3)]
        await stream.close()
        running.cancel()
        return trade, heard

    with server.locked() as broker:
        pass
    trade, heard = asyncio.run(asyncio.wait_for(listen(), 60))
    assert [update.event for update in heard] == ["new", "partial_fill", "canceled"]
    assert (str(heard[1].execution_id), heard[1].qty, heard[1].position_qty) == (trade.id, 4, 4)
