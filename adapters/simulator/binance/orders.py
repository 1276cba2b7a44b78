"""Placing, finding and cancelling orders, under Binance's trading rules."""

from decimal import Decimal

from tradeonce.actors.values import ZERO
from tradeonce.adapters.simulator.binance.door import Params, decimal, integer, matching, required
from tradeonce.adapters.simulator.binance.views import STEP, Json, Views, assets, millis
from tradeonce.adapters.simulator.records import OPEN, Order, Refusal, Trade

_CLIENT_ID = r"[a-zA-Z0-9_-]{1,36}"
_NEEDS = {
    "MARKET": (),
    "LIMIT": ("price", "timeInForce"),
    "LIMIT_MAKER": ("price",),
    "STOP_LOSS": ("stopPrice",),
    "STOP_LOSS_LIMIT": ("price", "timeInForce", "stopPrice"),
}


def submit(views: Views, params: Params) -> Json:
    broker, symbol = views.broker, required(params, "symbol")
    listing, side, kind = views.listing(symbol), required(params, "side"), required(params, "type")
    _check_shape(params, side, kind)
    client_id = matching(params, "newClientOrderId", _CLIENT_ID) or f"{broker.random.getrandbits(88):022x}"
    limit, stop, last = decimal(params, "price"), decimal(params, "stopPrice"), broker.prices.get(symbol)
    if kind == "MARKET" and last and (money := decimal(params, "quoteOrderQty")):
        step = listing.lot or STEP
        quantity = min(money / last, Decimal(10**12)) // step * step
    else:
        quantity = decimal({"quantity": required(params, "quantity")}, "quantity") or ZERO
    if ZERO in (quantity, limit, stop):
        raise Refusal("filter", "Invalid price." if quantity else "Invalid quantity.")
    if any(order.status == OPEN for order in broker.book.by_client_id.get(client_id, ())):
        raise Refusal("duplicate", "")
    if (price := limit or stop or last) and quantity * price < views.least_notional(symbol):
        raise Refusal("filter", "Filter failure: NOTIONAL")
    if not (broker.is_open or listing.always_open):
        raise Refusal("closed", "Market is closed.")
    if stop and last and (last >= stop if side == "BUY" else last <= stop):
        raise Refusal("would_trigger", "Stop price would trigger immediately.")
    base = assets(symbol)[0]
    if side == "SELL" and quantity > views.totals()[base] - views.locked(base):
        raise Refusal("insufficient_quantity", "")
    known, time_in_force = len(broker.book.ledger), params.get("timeInForce", "GTC").lower()
    order = broker.accept(client_id, symbol, side.lower(), quantity, limit, stop, time_in_force, kind == "LIMIT_MAKER")
    reply = views.result(order) | {"transactTime": millis(order.updated_at)}
    form = params.get("newOrderRespType", "FULL" if kind in ("MARKET", "LIMIT") else "ACK")
    if form == "ACK":
        return {name: reply[name] for name in ("symbol", "orderId", "orderListId", "clientOrderId", "transactTime")}
    if form == "FULL":
        rows = broker.book.ledger[known:]
        reply["fills"] = [views.fill(row) for row in rows if isinstance(row, Trade) and row.order_id == order.id]
    return reply


def _check_shape(params: Params, side: str, kind: str) -> None:
    if side not in ("BUY", "SELL"):
        raise Refusal("bad_side", "Invalid side.")
    if kind not in _NEEDS:
        raise Refusal("bad_type", "Invalid orderType.")
    for name in ("price", "timeInForce", "stopPrice", "trailingDelta", "icebergQty"):
        if name in _NEEDS[kind]:
            required(params, name)
        elif name in params:
            raise Refusal("surplus", f"Parameter '{name}' sent when not required.")
    if params.get("timeInForce", "GTC") not in ("GTC", "IOC", "FOK"):
        raise Refusal("bad_time_in_force", "Invalid timeInForce.")
    matching(params, "newOrderRespType", "ACK|RESULT|FULL")


def named(views: Views, params: Params) -> Order | None:
    """The order that a query or cancel names, as it truly stands."""
    symbol, number = required(params, "symbol"), integer(params, "orderId")
    views.listing(symbol)
    views.catch_up()
    orders = views.orders[symbol]
    if number is not None:
        return orders[number - 1] if 0 < number <= len(orders) else None
    name = required(params, "origClientOrderId")
    alike = views.broker.book.by_client_id.get(name) or orders
    return next((o for o in reversed(alike) if o.symbol == symbol and views.client_id(o) == name), None)


def lookup(views: Views, params: Params) -> Json:
    order = named(views, params)
    if not (shown := order and views.broker.book.read_order(order.id)):
        raise Refusal("not_found", "Order does not exist.")
    return views.order(shown)


def cancel(views: Views, params: Params) -> Json:
    order = named(views, params)
    if order is None or order.status != OPEN:
        raise Refusal("not_open", "")
    if name := matching(params, "newClientOrderId", _CLIENT_ID):
        views.cancel_ids[order.id] = name
    return _cancelled(views, order)


def cancel_all(views: Views, params: Params) -> list[Json]:
    if not (orders := list(views.broker.book.resting.get(required(params, "symbol"), {}).values())):
        raise Refusal("not_open", "")
    return [_cancelled(views, order) for order in orders]


def _cancelled(views: Views, order: Order) -> Json:
    views.broker.cancel(order)
    return views.result(order) | {"origClientOrderId": views.first_id(order), "transactTime": millis(order.updated_at)}
