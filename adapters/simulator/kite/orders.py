"""Placing and changing orders, with Kite's checks."""

from decimal import Decimal

from tradeonce.actors.errors import InvalidInput
from tradeonce.actors.values import number, positive, whole
from tradeonce.adapters.simulator.kite.day import STOCKS, Day, Terms
from tradeonce.adapters.simulator.records import Order, Refusal

Form = dict[str, str]


def place(day: Day, variety: str, form: Form) -> Order:
    exchange, ticker = form.get("exchange", ""), form.get("tradingsymbol", "")
    symbol = day.listed().get((exchange, ticker))
    if symbol is None:
        raise InvalidInput("The instrument you are placing an order for has either expired or does not exist.")
    product = _one_of(form, "product", *(("CNC", "MIS", "MTF") if exchange in STOCKS else ("NRML", "MIS")))
    side = _one_of(form, "transaction_type", "BUY", "SELL").lower()
    kind = _one_of(form, "order_type", "MARKET", "LIMIT", "SL", "SL-M")
    validity = _one_of({"validity": "DAY"} | form, "validity", "DAY", "IOC").lower()
    quantity = Decimal(whole("quantity", form.get("quantity", ""), 1))
    limit = positive("price", form.get("price", "")) if kind in ("LIMIT", "SL") else None
    stop = positive("trigger_price", form.get("trigger_price", "")) if kind in ("SL", "SL-M") else None
    protection = None if limit else number("market_protection", form.get("market_protection", 0))
    if protection is not None and protection != -1 and not 0 < protection <= 100:
        raise InvalidInput("Market orders without market protection are not allowed via API.")
    if len(tag := form.get("tag", "")) > 20:
        raise InvalidInput("Invalid `tag`: the most is 20 characters.")
    is_open = day.broker.is_open
    if _one_of({"variety": variety}, "variety", "regular", "amo") == "amo" and is_open:
        raise InvalidInput("AMO orders cannot be placed while the market is open.")
    if variety == "regular" and not is_open:
        raise Refusal("market_closed", "Markets are closed right now.")
    order = day.broker.accept(tag or None, symbol, side, quantity, limit, stop, validity)
    day.placed[order.id] = Terms(exchange, ticker, product, variety, protection)
    return order


def change(day: Day, variety: str, order_id: str, form: Form) -> Order:
    order = _named(day, variety, order_id)
    return day.broker.edit(order, form.get("quantity"), form.get("price"), form.get("trigger_price"))


def cancel(day: Day, variety: str, order_id: str) -> Order:
    return day.broker.cancel(_named(day, variety, order_id))


def _named(day: Day, variety: str, order_id: str) -> Order:
    order = day.order(order_id)
    if variety != day.terms(order.id, order.symbol).variety:
        raise InvalidInput("Invalid `variety` for this order.")
    return order


def _one_of(form: Form, name: str, *choices: str) -> str:
    if form.get(name) not in choices:
        raise InvalidInput(f"Invalid `{name}`: it is one of {', '.join(choices)}.")
    return form[name]
