"""Alpaca's REST routes and errors. The data host's price routes are served beside them."""

import math
from collections.abc import Callable

import msgspec
from msgspec import Struct

from tradeonce.adapters.simulator.alpaca import lists, orders
from tradeonce.adapters.simulator.alpaca.stream import TradeUpdates
from tradeonce.adapters.simulator.alpaca.views import BY_HAND, Json, Views
from tradeonce.adapters.simulator.broker import Broker
from tradeonce.adapters.simulator.dialect import UNREADABLE, Call, Conversation, Dialect, Plan, Response
from tradeonce.adapters.simulator.faults import Fault
from tradeonce.adapters.simulator.link import allowance
from tradeonce.adapters.simulator.records import Refusal, Request

_ERRORS = {
    **dict.fromkeys(("malformed", "duplicate"), (422, 40010001)),
    **dict.fromkeys(("unknown_order", "not_found"), (404, 40410000)),
    **dict.fromkeys(
        ("unknown_symbol", "unsupported", "off_tick", "off_lot", "no_price", "not_open", "already_filled"),
        (422, 42210000),
    ),
}
# Without a limit the headers still come, so that a client that starts from 200 a minute learns that it may go faster.
_UNLIMITED = 10_000_000


class _Named(Struct):
    client_order_id: str | None = None


class AlpacaDialect(Dialect):
    def __init__(self, broker: Broker, key: str | None, secret: str | None) -> None:
        super().__init__(broker, key, secret)
        self._views = Views(broker)

    def plan(self, call: Call) -> Plan | Response:
        if not self.admits(call.headers.get("apca-api-key-id"), call.headers.get("apca-api-secret-key")):
            return self.failed(Fault.UNAUTHORIZED, 0)
        route = self._route(call)
        if route is None:
            return Response(404, {"message": "endpoint not found"})
        request, act = route

        def perform() -> Response:
            body = act()
            return body if isinstance(body, Response) else Response(200, body)

        return request, perform

    def _route(self, call: Call) -> tuple[Request, Callable[[], object]] | None:
        views, query = self._views, call.query
        match call.method, *call.path.split("/")[1:]:
            case "POST", "v2", "orders":
                return Request("submit", _client_id(call)), lambda: orders.submit(views, call.body)
            case "PATCH", "v2", "orders", name:
                return Request("replace", _client_id(call), name), lambda: orders.change(views, name, call.body)
            case "DELETE", "v2", "orders", name:
                order = self.broker.book.by_id.get(name)
                return Request("cancel", order.client_id if order else None, name), lambda: self._cancel(name)
            case "DELETE", "v2", "orders":
                return Request("cancel"), self._cancel_all
            case "GET", "v2", "orders", name:
                return Request("lookup", None, name), lambda: self._lookup(name, None, lists.is_nested(query))
            case "GET", "v2", "orders:by_client_order_id":
                name = query.get("client_order_id", "")
                order = self.broker.book.by_id.get(name.removeprefix(BY_HAND))
                return Request("lookup", name), lambda: self._lookup(
                    order.id if order and order.by_hand else None, name
                )
            case "GET", "v2", "orders":
                return Request("orders"), lambda: lists.orders(views, query)
            case "GET", "v2", "account", "activities", *types if len(types) < 2:
                return Request("activity"), lambda: lists.activities(views, query, "".join(types))
            case "GET", "v2", "positions", *symbol:
                return Request("positions"), lambda: self._positions("".join(symbol))
            case "GET", "v2", "account":
                return Request("account"), views.account
            case "GET", "v2", "assets", *symbol if symbol:
                return Request("instrument"), lambda: self._asset("/".join(symbol))
            case "GET", "v2", "clock":
                return Request("session"), views.clock
            case "GET", "v2", "stocks", name, "trades", "latest":
                return Request("prices"), lambda: self._last_trade(name)
            case ("GET", "v2", "stocks", "trades", "latest") | ("GET", "v1beta3", "crypto", "us", "latest", "trades"):
                return Request("prices"), lambda: self._last_trades(query.get("symbols", "").split(","))
        return None

    def refused(self, refusal: Refusal) -> Response:
        status, code = _ERRORS.get(refusal.code, (403, 40310000))
        message = "client_order_id must be unique" if refusal.code == "duplicate" else str(refusal)
        return Response(status, {"code": code, "message": message})

    def failed(self, fault: Fault, retry_after: float) -> Response:
        if fault is Fault.UNAUTHORIZED:
            return Response(401, {"message": "unauthorized."})
        if fault is Fault.THROTTLED:
            reset = str(math.ceil(self.broker.clock.now() + retry_after))
            headers = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": reset}
            return Response(429, {"code": 42910000, "message": "rate limit exceeded"}, headers)
        if fault is Fault.ERROR_AFTER:
            return Response(504, {"code": 50410000, "message": "request timed out"})
        return Response(503, b"<html><body>503 Service Unavailable</body></html>", {"content-type": "text/html"})

    def headers(self) -> dict[str, str]:
        left, resets_at = allowance(self.broker)
        limit = self.broker.rate_limit
        return {
            "x-ratelimit-limit": str(limit[0] if limit else _UNLIMITED),
            "x-ratelimit-remaining": str(left if limit else _UNLIMITED),
            "x-ratelimit-reset": str(math.ceil(resets_at)),
        }

    def converse(self, call: Call, refuse_login: bool) -> Conversation | None:
        if call.path.rstrip("/") != "/stream":
            return None
        return TradeUpdates(self._views, lambda key, secret: not refuse_login and self.admits(key, secret))

    def _cancel(self, order_id: str) -> Response:
        if order_id not in self.broker.book.by_id:
            raise Refusal("unknown_order", "order not found")
        self.broker.cancel(order_id)
        return Response(204)

    def _cancel_all(self) -> Response:
        working = self.broker.open_orders
        for order in working:
            if order.remaining:  # A linked order goes with the first of its group.
                self.broker.cancel(order)
        return Response(207, [{"id": order.id, "status": 200} for order in working])

    def _lookup(self, order_id: str | None, client_id: str | None, nested: bool = False) -> Json:
        order = self.broker.book.read_order(order_id, client_id)
        if order is None:
            raise Refusal("unknown_order", "order not found")
        return self._views.order(order, nested)

    def _positions(self, symbol: str) -> Json | list[Json]:
        rows = [self._views.position(*held) for held in self.broker.book.read_positions().items()]
        for row in rows:
            if symbol in (row["symbol"], row["asset_id"]):
                return row
        if symbol:
            raise Refusal("not_found", "position does not exist")
        return rows

    def _asset(self, name: str) -> Json:
        try:
            return self._views.asset(self._views.symbol(name))
        except Refusal:
            raise Refusal("not_found", f"asset not found for {name:.40}") from None

    def _last_trade(self, symbol: str) -> Json:
        if symbol not in self.broker.prices:
            raise Refusal("not_found", f"no trade found for {symbol:.40}")
        return {"symbol": symbol, "trade": self._views.last_trade(symbol)}

    def _last_trades(self, symbols: list[str]) -> Json:
        return {"trades": {name: self._views.last_trade(name) for name in symbols if name in self.broker.prices}}


def _client_id(call: Call) -> str | None:
    try:
        return msgspec.json.decode(call.body, type=_Named).client_order_id
    except UNREADABLE:
        return None
