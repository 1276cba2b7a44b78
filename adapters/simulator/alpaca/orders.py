"""Placing and replacing orders, under Alpaca's trading rules."""

from decimal import ROUND_DOWN, Decimal
from typing import Annotated, Literal, TypeVar
from uuid import UUID

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from tradeonce.actors.values import LARGEST, ZERO, positive
from tradeonce.adapters.simulator.alpaca.views import STEP, Json, Views, text
from tradeonce.adapters.simulator.broker import Broker
from tradeonce.adapters.simulator.dialect import UNREADABLE
from tradeonce.adapters.simulator.records import OPEN, Order, Refusal, Trail


class _Change(Struct, kw_only=True):
    qty: Decimal | None = None
    limit_price: Decimal | None = None
    stop_price: Decimal | None = None
    client_order_id: Annotated[str, Meta(max_length=128)] | None = None


class _Exit(Struct):
    limit_price: Decimal | None = None
    stop_price: Decimal | None = None


class _New(_Change, kw_only=True):
    symbol: str
    side: Literal["buy", "sell"]
    type: Literal["market", "limit", "stop", "stop_limit", "trailing_stop"]
    time_in_force: Literal["day", "gtc", "opg", "cls", "ioc", "fok"]
    notional: Decimal | None = None
    extended_hours: bool | None = None
    order_class: str | None = None
    take_profit: _Exit = msgspec.field(default_factory=_Exit)
    stop_loss: _Exit = msgspec.field(default_factory=_Exit)
    trail_price: Decimal | None = None
    trail_percent: Decimal | None = None


T = TypeVar("T", bound=_Change)


def submit(views: Views, body: bytes) -> Json:
    broker, new = views.broker, _read(body, _New)
    symbol = views.symbol(new.symbol)
    exits = _exits(new, symbol, broker.prices.get(symbol))
    if exits and new.order_class == "oco":
        new.limit_price = exits[0]
    _check_shape(new, "/" in symbol)
    price = new.limit_price or new.stop_price or broker.prices.get(symbol)
    quantity = new.qty
    if new.notional and price:
        quantity = min(new.notional / price, LARGEST).quantize(STEP, ROUND_DOWN)
    if not quantity or quantity >= LARGEST:
        raise Refusal("no_price", f"a notional order needs a price for {symbol} that gives it a usable quantity")
    if not broker.in_use(new.client_order_id):
        _check_rules(broker, new, symbol, quantity, price)
    client_id = new.client_order_id or _made_up(broker)
    order = broker.accept(
        client_id, symbol, new.side, quantity, new.limit_price, new.stop_price, new.time_in_force,
        trail=Trail(new.trail_price, new.trail_percent) if new.type == "trailing_stop" else None,
        oco_stop_price=exits[1] if exits and new.order_class == "oco" else None,
        bracket=exits if new.order_class == "bracket" else None,
    )  # fmt: skip
    if new.notional:
        views.extras[order.id] = {"notional": text(new.notional), "qty": None}
    if new.extended_hours:
        views.extras.setdefault(order.id, {})["extended_hours"] = True
    return _receipt(views, order)


def change(views: Views, order_id: str, body: bytes) -> Json:
    broker, new = views.broker, _read(body, _Change)
    order = broker.order(order_id)
    _check_ticks(new, order.symbol)
    client_id = new.client_order_id or _made_up(broker)
    return _receipt(views, broker.replace(order, new.qty, new.limit_price, new.stop_price, client_id))


def _receipt(views: Views, order: Order) -> Json:
    """Alpaca answers before the order has been routed, so even one that fills at once is shown untouched."""
    shown = views.order(replace(order, status=OPEN, filled=ZERO))
    if legs := [views.broker.order(name) for name in order.legs]:
        shown["legs"] = [_receipt(views, leg) for leg in legs]
    return shown | {"status": "pending_new"} if shown["status"] == "new" else shown


def _made_up(broker: Broker) -> str:
    return str(UUID(int=broker.random.getrandbits(128), version=4))


def _read(body: bytes, shape: type[T]) -> T:
    try:
        read = msgspec.json.decode(body, type=shape)
        for part in (read, getattr(read, "take_profit", None), getattr(read, "stop_loss", None)):
            for name in ("qty", "notional", "limit_price", "stop_price", "trail_price", "trail_percent"):
                if (value := getattr(part, name, None)) is not None:
                    positive(name, value)
    except UNREADABLE as error:
        raise Refusal("malformed", str(error)) from None
    return read


def _exits(new: _New, symbol: str, price: Decimal | None) -> tuple[Decimal, Decimal] | None:
    """The take-profit's limit and the stop-loss's stop, of a linked order."""
    if new.order_class in (None, "", "simple"):
        return None
    if new.order_class not in ("oco", "bracket") or new.stop_loss.limit_price:
        raise Refusal("unsupported", "only oco and bracket orders with a plain stop are simulated")
    limit, stop, oco = new.take_profit.limit_price, new.stop_loss.stop_price, new.order_class == "oco"
    if not (limit and stop) or (oco and new.type != "limit"):
        raise Refusal("malformed", "take_profit.limit_price and stop_loss.stop_price are required; oco is type limit")
    _check_ticks(_Change(limit_price=limit, stop_price=stop), symbol)
    below = (new.side == "sell") == oco
    for base in (limit, price, None if oco else new.limit_price):
        if base and (base - stop if below else stop - base) < Decimal("0.01"):
            bound = "<= base_price - 0.01" if below else ">= base_price + 0.01"
            raise Refusal("unsupported", f"stop_loss.stop_price must be {bound}")
    return limit, stop


def _check_shape(new: _New, crypto: bool) -> None:
    if new.time_in_force in ("opg", "cls"):
        raise Refusal("unsupported", "auction orders are not simulated")
    trailing, linked = new.type == "trailing_stop", new.order_class in ("oco", "bracket")
    if trailing != bool(new.trail_price) + bool(new.trail_percent):
        raise Refusal("malformed", "trailing_stop orders, and no others, require trail_price or trail_percent")
    plain_only = crypto or not new.qty or new.qty % 1 or new.extended_hours or new.time_in_force not in ("day", "gtc")
    if (trailing or linked) and plain_only:
        raise Refusal("unsupported", "crypto, fractional, extended hours, ioc and fok orders must be simple orders")
    if (new.qty is None) == (new.notional is None):
        raise Refusal("malformed", "qty or notional is required, and not both")
    for name, price in (("limit", new.limit_price), ("stop", new.stop_price)):
        if (name in new.type and not trailing) != (price is not None):
            raise Refusal("malformed", f"{new.type} orders require {'no' if price else 'a'} {name} price")
    if crypto and new.time_in_force not in ("gtc", "ioc"):
        raise Refusal("unsupported", "invalid crypto time_in_force")
    if new.extended_hours and (new.type != "limit" or new.time_in_force not in ("day", "gtc")):
        raise Refusal("unsupported", "extended hours order must be DAY or GTC limit orders")


def _check_ticks(new: _Change, symbol: str) -> None:
    for name, price in (("limit_price", new.limit_price), ("stop_price", new.stop_price)):
        if price and "/" not in symbol and price % Decimal("0.01" if price >= 1 else "0.0001"):
            raise Refusal("off_tick", f"invalid {name} {price}. sub-penny increment does not fulfill minimum pricing")


def _check_rules(broker: Broker, new: _New, symbol: str, quantity: Decimal, price: Decimal | None) -> None:
    _check_ticks(new, symbol)
    book = broker.book
    selling = book.selling.get(symbol, ZERO)
    short = new.side == "sell" and quantity > book.account.quantity(symbol) - selling
    least = 10 if "/" in symbol else 1 if quantity % 1 else 0
    if new.order_class == "oco" and (short if new.side == "sell" else quantity > -book.account.quantity(symbol)):
        raise Refusal("unsupported", "oco orders must be exit orders")
    if quantity % STEP:
        raise Refusal("off_lot", "qty must have at most 9 decimal places")
    if price and (new.notional or quantity * price) < least:
        raise Refusal("too_small", f"cost basis must be >= minimal amount of order {least}")
    if "/" not in symbol and quantity % 1:
        if new.time_in_force != "day":
            raise Refusal("unsupported", "fractional orders must be DAY orders")
        if short:
            raise Refusal("unsupported", "fractional orders cannot be sold short")
    # Alpaca exempts linked orders and trailing stops from its check for wash trades.
    if (new.side == "sell" or selling) and new.type != "trailing_stop" and new.order_class not in ("oco", "bracket"):
        for other in book.resting.get(symbol, {}).values():
            buy, sell = (new, other) if new.side == "buy" else (other, new)
            apart = buy.limit_price and sell.limit_price and buy.limit_price < sell.limit_price
            if other.side != new.side and not other.waiting and (short or not apart):
                raise Refusal("wash_trade", "potential wash trade detected. use complex orders")
