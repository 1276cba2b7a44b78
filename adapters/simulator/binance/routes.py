"""Binance's REST routes."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import parse_qsl

import msgspec

from tradeonce.adapters.simulator.binance import lists, orders
from tradeonce.adapters.simulator.binance.door import Door, Params, Throttled, required
from tradeonce.adapters.simulator.binance.errors import worded
from tradeonce.adapters.simulator.binance.stream import UserData
from tradeonce.adapters.simulator.binance.views import Json, Views, assets, millis, text
from tradeonce.adapters.simulator.broker import Broker
from tradeonce.adapters.simulator.dialect import UNREADABLE, Call, Conversation, Dialect, Plan, Response
from tradeonce.adapters.simulator.faults import Fault
from tradeonce.adapters.simulator.records import Refusal, Request

Route = tuple[str, int, Callable[[Views, Params], object]]
"""The kind of request, its weight, and how it is answered."""

_SIGNATURE = re.compile(rb"&signature=[^&]*|^signature=[^&]*&?")
_PRIVATE: dict[tuple[str, str], Route] = {
    ("POST", "order"): ("submit", 1, orders.submit),
    ("DELETE", "order"): ("cancel", 1, orders.cancel),
    ("DELETE", "openOrders"): ("cancel", 1, orders.cancel_all),
    ("GET", "order"): ("lookup", 4, orders.lookup),
    ("GET", "openOrders"): ("orders", 6, lists.open_orders),
    ("GET", "allOrders"): ("orders", 20, lists.all_orders),
    ("GET", "myTrades"): ("activity", 20, lists.trades),
    ("GET", "account"): ("positions", 20, lists.account),
}


class BinanceDialect(Dialect):
    def __init__(self, broker: Broker, key: str | None, secret: str | None) -> None:
        super().__init__(broker, key, secret)
        self.views = Views(broker)
        self.door = Door(broker, key, secret)
        self.routes = _PRIVATE | {
            ("GET", "ping"): ("session", 1, lambda views, params: {}),
            ("GET", "time"): ("session", 1, lambda views, params: {"serverTime": millis(broker.clock.now())}),
            ("GET", "exchangeInfo"): ("instrument", 20, self._exchange),
            ("GET", "ticker/price"): ("prices", 2, _price),
            ("GET", "ticker/bookTicker"): ("prices", 2, _quote),
        }

    def plan(self, call: Call) -> Plan | Response:
        name = call.method, call.path.removeprefix("/api/v3/")
        if name not in self.routes:
            return Response(404)
        (kind, weight, act), private = self.routes[name], name in _PRIVATE
        form = call.method != "GET" and "urlencoded" in call.headers.get("content-type", "")
        body = call.body if form else b""
        params = dict(parse_qsl(body.decode("latin-1"))) | call.query
        if name == ("GET", "openOrders") and "symbol" not in params:
            weight = 80
        elif kind == "activity" and "orderId" in params:
            weight = 5
        try:
            self.door.weigh(weight)
            if private:
                payload = _SIGNATURE.sub(b"", call.raw_query) + _SIGNATURE.sub(b"", body)
                self.door.check_signature(call.headers.get("x-mbx-apikey"), payload, required(params, "signature"))
        except Refusal as refusal:
            return self.refused(refusal)

        def perform() -> Response:
            # Checked here, so that a request that arrives late is judged by when it arrives.
            if private:
                self.door.check_time(params)
            if kind == "submit":
                self.door.count_order()
            return Response(200, act(self.views, params))

        return self._request(kind, params), perform

    def refused(self, refusal: Refusal) -> Response:
        headers = {"retry-after": str(math.ceil(refusal.seconds))} if isinstance(refusal, Throttled) else {}
        return Response(*worded(refusal), headers)

    def failed(self, fault: Fault, retry_after: float) -> Response:
        if fault is Fault.UNAUTHORIZED:
            return self.refused(Refusal("bad_key", ""))
        if fault is Fault.THROTTLED:
            return self.refused(Throttled("throttled", "Too many requests.", retry_after))
        if fault is Fault.ERROR_AFTER:
            said = "Timeout waiting for response from backend server. Send status unknown; execution status unknown."
            return Response(504, {"code": -1007, "msg": said})
        return Response(503, b"<html><body>503 Service Unavailable</body></html>", {"content-type": "text/html"})

    def headers(self) -> dict[str, str]:
        return self.door.usage()

    def converse(self, call: Call, refuse_login: bool) -> Conversation | None:
        return UserData(self.views, self.door, refuse_login) if call.path.rstrip("/") == "/ws-api/v3" else None

    def _request(self, kind: str, params: Params) -> Request:
        if kind == "submit":
            return Request(kind, params.get("newClientOrderId"))
        with suppress(Refusal):
            if kind in ("cancel", "lookup") and (order := orders.named(self.views, params)):
                return Request(kind, order.client_id, order.id)
        return Request(kind, params.get("origClientOrderId"))

    def _exchange(self, views: Views, params: Params) -> Json:
        try:
            names = msgspec.json.decode(params.get("symbols", "[]"), type=list[str])
        except UNREADABLE:
            raise Refusal("illegal", "Illegal characters found in parameter 'symbols'.") from None
        known = [name for name in {**self.broker.prices, **self.broker.listings} if assets(name)[1]]
        return {
            "timezone": "UTC",
            "serverTime": millis(self.broker.clock.now()),
            "rateLimits": self.door.limits(),
            "exchangeFilters": [],
            "symbols": [views.symbol(name) for name in ([params["symbol"]] if "symbol" in params else names or known)],
        }


def _price(views: Views, params: Params) -> Json:
    views.listing(symbol := required(params, "symbol"))
    return {"symbol": symbol, "price": text(views.broker.prices.get(symbol))}


def _quote(views: Views, params: Params) -> Json:
    last = _price(views, params)
    price, size = last.pop("price"), "1000.00000000"
    return last | {"bidPrice": price, "bidQty": size, "askPrice": price, "askQty": size}
