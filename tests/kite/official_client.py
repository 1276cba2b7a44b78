"""Drives the dialect with kiteconnect. It runs as a process of its own, because its stream needs Twisted's reactor."""

import queue
import sys
import threading

from kiteconnect import KiteConnect, KiteTicker
from kiteconnect.exceptions import InputException, OrderException, TokenException


def refused(kind, call):
    try:
        call()
    except kind as error:
        return str(error)
    raise AssertionError(f"no {kind.__name__}")


def main(url):
    kite = KiteConnect("api-key-1", root=url, timeout=60)
    session = kite.generate_session("once1", "first-token")
    assert kite.profile()["user_id"] == session["user_id"]

    pushes, connected = queue.Queue(), threading.Event()
    ticker = KiteTicker("api-key-1", session["access_token"], root=url.replace("http", "ws"), reconnect=False)
    ticker.on_connect = lambda *_: connected.set()
    ticker.on_order_update = lambda _, row: pushes.put(row)
    ticker.connect(threaded=True)
    assert connected.wait(60)

    def place(side, **terms):
        return kite.place_order("regular", "NSE", "INFY", side, 10, "CNC", **terms)

    assert "protection" in refused(InputException, lambda: place("SELL", order_type="MARKET"))
    sale = place("SELL", order_type="MARKET", market_protection=-1, tag="sale")
    assert [pushes.get(timeout=60)["status"] for _ in range(2)] == ["OPEN", "COMPLETE"]
    resting = place("BUY", order_type="LIMIT", price=1400.05, tag="sale")
    assert kite.modify_order("regular", resting, price=1401) == kite.cancel_order("regular", resting) == resting
    assert "already" in refused(OrderException, lambda: kite.cancel_order("regular", sale))

    rows = [(row["tag"], row["status"], row["order_type"], row["price"]) for row in kite.orders()]
    assert rows == [("sale", "COMPLETE", "LIMIT", 1500), ("sale", "CANCELLED", "LIMIT", 1401)]
    assert kite.order_history(sale)[-1]["order_timestamp"].tzinfo is None
    assert [row["quantity"] for row in kite.trades()] == [row["quantity"] for row in kite.order_trades(sale)] == [10]
    assert [(row["quantity"], row["used_quantity"]) for row in kite.holdings()] == [(90, 10)]
    assert [row["quantity"] for row in kite.positions()["net"]] == [-10]
    assert kite.margins("equity")["net"] == kite.margins()["equity"]["net"] == 1_015_000
    assert {"INFY", "M&M"} < {row["tradingsymbol"] for row in kite.instruments("NSE")}
    assert [quote["last_price"] for quote in kite.ltp("NSE:INFY", "NSE:M&M", "NSE:NONE").values()] == [1500, 3000]
    kite.invalidate_access_token()
    refused(TokenException, kite.orders)


if __name__ == "__main__":
    main(sys.argv[1])
