"""What Binance accepts, and how an order is written for it."""

from decimal import Decimal
from functools import lru_cache
from urllib.parse import quote

from msgspec import Struct

from tradeonce.actors.errors import Unsupported
from tradeonce.actors.intent import Intent
from tradeonce.actors.venue import Instrument, Ticket
from tradeonce.adapters.binance import models
from tradeonce.adapters.binance.facts import Pair
from tradeonce.adapters.wire.amounts import amount, digits

_PREVENTION = "self_trade_prevention"
_PREVENTIONS = ("NONE", "EXPIRE_TAKER", "EXPIRE_MAKER", "EXPIRE_BOTH", "DECREMENT")


class Rules(Struct, frozen=True):
    """A symbol's filters. A bound of zero is no bound."""

    pair: Pair
    instrument: Instrument
    types: list[str] | None
    prices: tuple[Decimal, Decimal]
    most_quantity: Decimal
    most_notional: Decimal
    market_quantities: tuple[Decimal, Decimal]
    market_lot: Decimal


def read(listed: models.Symbol) -> Rules:
    filters, blank = {one.filter_type: one for one in listed.filters}, models.Filter()
    price, lot, market, notional, old_notional = (
        filters.get(name, blank) for name in ("PRICE_FILTER", "LOT_SIZE", "MARKET_LOT_SIZE", "NOTIONAL", "MIN_NOTIONAL")
    )
    # No fee rate: every fee comes with its trade, so one that was presumed would be counted twice.
    instrument = Instrument(
        listed.symbol,
        listed.base_asset,
        lot=amount(lot.step_size),
        tick=amount(price.tick_size),
        min_quantity=amount(lot.min_qty),
        min_notional=max(amount(notional.min_notional), amount(old_notional.min_notional)),
        always_open=True,
    )
    return Rules(
        Pair(listed.symbol, listed.base_asset, listed.quote_asset),
        instrument,
        listed.order_types,
        (amount(price.min_price), amount(price.max_price)),
        amount(lot.max_qty),
        amount(notional.max_notional),
        (amount(market.min_qty), amount(market.max_qty)),
        amount(market.step_size),
    )


def check(intent: Intent, rules: Rules) -> None:
    symbol, quantity, limit, kind = rules.pair.symbol, intent.quantity, intent.limit_price, _type(intent)
    if rules.types and kind not in rules.types:
        raise Unsupported(f"Binance takes no {kind} orders in {symbol}")
    if intent.time_in_force == "day":
        raise Unsupported("Binance has no time_in_force day; use gtc, with cancel_after if it should end")
    if intent.time_in_force == "fok" and not limit:
        raise Unsupported("time_in_force fok needs a limit_price on Binance")
    least, most = rules.prices
    for name, price in (("limit_price", limit), ("stop_price", intent.stop_price)):
        if price and (price < least or 0 < most < price):
            raise Unsupported(f"{name} {price} is outside Binance's range for {symbol}, {least:f} to {most:f}")
    # An exit is cut to what is held, so its size is not known yet.
    if not intent.reduce_only:
        if 0 < rules.most_quantity < quantity:
            raise Unsupported(f"quantity {quantity} is above Binance's most for {symbol}, {rules.most_quantity:f}")
        if limit and 0 < rules.most_notional < quantity * limit:
            raise Unsupported(f"the order is worth more than Binance's most for {symbol}, {rules.most_notional:f}")
        if kind == "MARKET":
            _check_market(quantity, rules)
    for name, value in (intent.venue_options or {}).items():
        if name != _PREVENTION:
            raise Unsupported(f"Binance has no venue option {name!r}; the only one is {_PREVENTION}")
        if str(value).upper() not in _PREVENTIONS:
            raise Unsupported(f"{_PREVENTION} must be one of {', '.join(_PREVENTIONS)}, not {value!r}")


def _check_market(quantity: Decimal, rules: Rules) -> None:
    (least, most), lot = rules.market_quantities, rules.market_lot
    if quantity < least or 0 < most < quantity or (lot and quantity % lot):
        allowed = f"{least:f} to {most:f}" + (f" in steps of {lot:f}" if lot else "")
        raise Unsupported(
            f"quantity {quantity} is outside Binance's {allowed} for a market order in {rules.pair.symbol}"
        )


def parameters(ticket: Ticket) -> str:
    """Percent-encoded already, since that is the form in which it is signed."""
    intent = ticket.intent
    kind = _type(intent)
    text = f"symbol={encoded(ticket.instrument.symbol)}&side={intent.side.upper()}&type={kind}"
    text += f"&quantity={digits(ticket.quantity)}"
    if intent.limit_price:
        text += f"&price={digits(intent.limit_price)}"
        if not intent.post_only:
            text += f"&timeInForce={(intent.time_in_force or 'gtc').upper()}"
    if intent.stop_price:
        text += f"&stopPrice={digits(intent.stop_price)}"
    if intent.venue_options and (mode := intent.venue_options.get(_PREVENTION)):
        text += f"&selfTradePreventionMode={encoded(str(mode).upper())}"
    client_id = ticket.client_id
    client_id = client_id if client_id.isascii() and client_id.isalnum() else quote(client_id, safe="")
    return f"{text}&newClientOrderId={client_id}&newOrderRespType=FULL"


@lru_cache(256)
def encoded(text: str) -> str:
    return quote(text, safe="")


def _type(intent: Intent) -> str:
    if intent.stop_price:
        return "STOP_LOSS_LIMIT" if intent.limit_price else "STOP_LOSS"
    return "LIMIT_MAKER" if intent.post_only else "LIMIT" if intent.limit_price else "MARKET"
