"""Kite's REST routes, its errors and its login."""

from collections.abc import Callable
from hashlib import sha256
from urllib.parse import parse_qsl

from tradeonce.actors.errors import InvalidInput
from tradeonce.adapters.simulator.broker import Broker
from tradeonce.adapters.simulator.dialect import Call, Conversation, Dialect, Plan, Response
from tradeonce.adapters.simulator.faults import Fault
from tradeonce.adapters.simulator.kite import orders, views
from tradeonce.adapters.simulator.kite.day import Day, number
from tradeonce.adapters.simulator.kite.portfolio import Portfolio
from tradeonce.adapters.simulator.kite.stream import Pushes
from tradeonce.adapters.simulator.kite.views import Json
from tradeonce.adapters.simulator.records import Order, Refusal, Request

_ERRORS = {
    "insufficient_cash": (400, "MarginException"),
    "insufficient_quantity": (400, "HoldingException"),
    "person_needed": (428, "GeneralException"),
    "not_open": (400, "OrderException"),
    "unknown_order": (400, "OrderException"),
    "duplicate": (500, "OrderException"),
}


class KiteDialect(Dialect):
    """`secret` is the API secret, and also the access token until the first login or logout."""

    def __init__(self, broker: Broker, key: str | None, secret: str | None) -> None:
        super().__init__(broker, key, secret)
        self.day = Day(broker)
        self._rendered = views.Rendered(self.day)
        self._key, self._secret = key, secret
        self._token = secret
        self._spent: set[str] = set()

    def log_out(self) -> None:
        """End the login, as Kite does each morning."""
        self._token = ""

    def admits(self, key: object, secret: object) -> bool:
        return bool(key and secret) and self._key in (None, key) and self._token in (None, secret)

    def plan(self, call: Call) -> Plan | Response:
        form = dict(parse_qsl(call.body.decode(errors="replace")))
        if (call.method, call.path) == ("POST", "/session/token"):
            return self._log_in(form)
        key, _, token = call.headers.get("authorization", "").removeprefix("token ").partition(":")
        if not self.admits(key, token):
            return self.failed(Fault.UNAUTHORIZED, 0)
        if call.headers.get("x-kite-version") != "3":
            return _error(400, "InputException", "The X-Kite-Version header must be 3.")
        if call.body and not call.headers.get("content-type", "").startswith("application/x-www-form-urlencoded"):
            return _error(400, "InputException", "The body must be a form.")
        if act := {("DELETE", "/session/token"): self.log_out, ("POST", "/next-day"): self.day.turn}.get(
            (call.method, call.path)
        ):
            act()
            return _success(True)
        route = self._route(call, form)
        if route is None:
            return _error(404, "GeneralException", "Route not found")
        request, read = route

        def perform() -> Response:
            try:
                data = read()
            except InvalidInput as error:
                raise Refusal("malformed", str(error)) from None
            return data if isinstance(data, Response) else _success(data)

        return request, perform

    def _route(self, call: Call, form: orders.Form) -> tuple[Request, Callable[[], object]] | None:
        day, rendered = self.day, self._rendered
        match call.method, *call.path.split("/")[1:]:
            case "POST", "orders", variety:
                return Request("submit", form.get("tag")), lambda: _id(orders.place(day, variety, form))
            case "PUT", "orders", variety, name:
                return self._about("replace", name), lambda: _id(orders.change(day, variety, name, form))
            case "DELETE", "orders", variety, name:
                return self._about("cancel", name), lambda: _id(orders.cancel(day, variety, name))
            case "GET", "orders":
                return Request("orders"), lambda: list(map(rendered.order, day.orders()))
            case "GET", "orders", name:
                return self._about("lookup", name), lambda: [views.order(day, day.order(name))]
            case "GET", "trades":
                return Request("activity"), lambda: list(map(rendered.trade, day.trades()))
            case "GET", "orders", name, "trades":
                core_id = found.id if (found := day.find(name)) else None
                return Request("activity"), lambda: [
                    rendered.trade(one) for one in day.trades() if one.order_id == core_id
                ]
            case "GET", "portfolio", "positions":
                return Request("positions"), lambda: Portfolio(day).positions()
            case "GET", "portfolio", "holdings":
                return Request("positions"), lambda: Portfolio(day).holdings()
            case "GET", "user", "profile":
                return Request("account"), lambda: {"user_id": views.USER, "meta": {"demat_consent": "consent"}}
            case "GET", "user", "margins":
                return Request("account"), lambda: {"equity": views.margins(day)}
            case "GET", "user", "margins", "equity":
                return Request("account"), lambda: views.margins(day)
            case "GET", "instruments", *exchange if len(exchange) < 2:
                headers = {"content-type": "text/csv", "content-encoding": "gzip"}
                return Request("instrument"), lambda: Response(200, views.instruments(day, "".join(exchange)), headers)
            case "GET", "quote", "ltp":
                return Request("prices"), lambda: self._quotes(call)
        return None

    def refused(self, refusal: Refusal) -> Response:
        return _error(*_ERRORS.get(refusal.code, (400, "InputException")), str(refusal))

    def failed(self, fault: Fault, retry_after: float) -> Response:
        if fault is Fault.UNAUTHORIZED:
            return _error(403, "TokenException", "Incorrect `api_key` or `access_token`.")
        if fault is Fault.THROTTLED:
            return _error(429, "NetworkException", "Too many requests")
        if fault is Fault.ERROR_AFTER:
            return _error(400, "InputException", "Order request timed out. Please check the order book.")
        return _error(503, "NetworkException", "The order system could not be reached.")

    def headers(self) -> dict[str, str]:
        return {}

    def converse(self, call: Call, refuse_login: bool) -> Conversation | None:
        admitted = self.admits(call.query.get("api_key"), call.query.get("access_token"))
        return Pushes(self.day) if admitted and not refuse_login and call.path == "/" else None

    def _about(self, kind: str, order_id: str) -> Request:
        order = self.day.find(order_id)
        return Request(kind, order.client_id, order.id) if order else Request(kind, None, order_id)

    def _log_in(self, form: orders.Form) -> Response:
        """Any request token is good, once. A login ends the one before it."""
        key, request_token = form.get("api_key", ""), form.get("request_token", "")
        if not request_token or request_token in self._spent or self._key not in (None, key):
            return _error(403, "TokenException", "Token is invalid or has expired.")
        if self._secret and form.get("checksum") != sha256((key + request_token + self._secret).encode()).hexdigest():
            return _error(403, "TokenException", "Invalid `checksum`.")
        self._spent.add(request_token)
        self._token = f"{self.broker.random.getrandbits(128):032x}"
        login_time = views.stamp(self.broker.clock.now())
        return _success({"user_id": views.USER, "access_token": self._token, "login_time": login_time})

    def _quotes(self, call: Call) -> Json:
        listed, prices, quotes = self.day.listed(), self.broker.prices, Json()
        for field, name in parse_qsl(call.raw_query.decode("latin-1")):
            exchange, _, ticker = name.partition(":")
            if field == "i" and (price := prices.get(listed.get((exchange, ticker), ""))):
                quotes[name] = {"instrument_token": views.token(exchange, ticker), "last_price": views.money(price)}
        return quotes


def _id(order: Order) -> Json:
    return {"order_id": number(order.id)}


def _success(data: object) -> Response:
    return Response(200, {"status": "success", "data": data})


def _error(status: int, kind: str, message: str) -> Response:
    return Response(status, {"status": "error", "message": message, "data": None, "error_type": kind})
