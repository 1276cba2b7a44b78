"""What Alpaca accepts, and how an order is written for it."""

from decimal import Decimal

import msgspec

from tradeonce.actors.errors import Unsupported
from tradeonce.actors.intent import BUY, Intent
from tradeonce.actors.venue import Instrument, Ticket
from tradeonce.adapters.alpaca.facts import names
from tradeonce.adapters.alpaca.models import Asset
from tradeonce.adapters.wire.amounts import amount, digits

MOST_SHARES = 100_000_000
MOST_DOLLARS = 10_000_000_000

_ONE = Decimal(1)
_CENT = Decimal("0.01")
_SUB_DOLLAR_TICK = Decimal("0.0001")
_FINEST = Decimal("0.000000001")
_CRYPTO_MINIMUM = Decimal(10)
_CRYPTO_FEE = Decimal("0.0025")

_encode = msgspec.json.Encoder().encode


def instrument(asked: str, asset: Asset) -> Instrument | Unsupported:
    symbol, holding = names(asset.symbol, asset.kind)
    if symbol != asked:
        # A second spelling would slip past every limit that is set by symbol.
        return Unsupported(f"Alpaca's symbol for {asked} is {symbol!r:.40}; use that")
    if asset.tradable is False or asset.status == "inactive":
        return Unsupported(f"Alpaca lists {symbol} as not tradable")
    if asset.kind not in (None, "us_equity", "crypto"):
        return Unsupported(f"{symbol} is neither a stock nor a crypto pair, and only those are supported on Alpaca")
    if symbol != holding:
        return Unsupported(f"only crypto pairs quoted in USD are supported on Alpaca; use {holding}, not {symbol}")
    if "/" not in symbol:
        # The asset's own `shortable` changes from day to day, so a "no" read once is no certainty.
        lot = _ONE if asset.fractionable is False else _FINEST
        return Instrument(symbol, holding, lot=lot, tick=_SUB_DOLLAR_TICK, shortable=True)
    return Instrument(
        symbol,
        holding,
        lot=amount(asset.min_trade_increment) or _FINEST,
        tick=amount(asset.price_increment) or _FINEST,
        min_quantity=amount(asset.min_order_size),
        min_notional=_CRYPTO_MINIMUM,
        always_open=True,
        fee_rate=_CRYPTO_FEE,
    )


def check(intent: Intent, instrument: Instrument) -> None:
    if intent.post_only:
        raise Unsupported("Alpaca has no post_only orders")
    price = intent.limit_price or intent.stop_price
    if price and intent.quantity * price > MOST_DOLLARS:
        raise Unsupported(f"quantity {intent.quantity} at {price} is worth over ${MOST_DOLLARS:,}, too much for Alpaca")
    if intent.trail_amount or intent.trail_percent or intent.oco_stop_price:
        _check_protection(intent, instrument)
    if intent.venue_options:
        _check_options(intent, instrument)
    if instrument.always_open:
        if intent.time_in_force not in (None, "gtc", "ioc"):
            raise Unsupported(f"time_in_force for crypto on Alpaca is gtc or ioc, not {intent.time_in_force}")
        if intent.stop_price and not intent.limit_price:
            raise Unsupported("a crypto order with a stop_price needs a limit_price too on Alpaca")
        return
    if intent.quantity > MOST_SHARES:
        raise Unsupported(f"quantity {intent.quantity} is over {MOST_SHARES:,} shares, too much for Alpaca")
    for name in ("limit_price", "stop_price", "oco_stop_price", "trail_amount"):
        if (value := getattr(intent, name)) and value >= _ONE and value % _CENT:
            raise Unsupported(f"{name} {value} is off Alpaca's tick, which is 0.01 from $1 up")
    if intent.quantity % _ONE:
        if intent.time_in_force not in (None, "day"):
            raise Unsupported(f"a fractional quantity needs time_in_force day on Alpaca, not {intent.time_in_force}")
        if price and intent.side == BUY and intent.quantity * price < _ONE:
            raise Unsupported("a fractional quantity must be worth at least $1 on Alpaca")


def _check_protection(intent: Intent, instrument: Instrument) -> None:
    form = "oco_stop_price" if intent.oco_stop_price else "a trailing stop"
    if instrument.always_open or intent.quantity % _ONE:
        raise Unsupported(f"{form} needs whole shares of a stock on Alpaca")
    if intent.time_in_force not in (None, "day", "gtc") or (intent.venue_options or {}).get("extended_hours"):
        raise Unsupported(f"{form} needs time_in_force day or gtc on Alpaca, without extended_hours")
    if intent.oco_stop_price and intent.limit_price and abs(intent.limit_price - intent.oco_stop_price) < _CENT:
        raise Unsupported("oco_stop_price must be at least 0.01 from limit_price on Alpaca")


def _check_options(intent: Intent, instrument: Instrument) -> None:
    for name, value in (intent.venue_options or {}).items():
        if name != "extended_hours":
            raise Unsupported(f"Alpaca has no venue option {name!r}; the only one is extended_hours")
        if not isinstance(value, bool):
            raise Unsupported(f"extended_hours must be true or false, not {value!r}")
        if value and (
            instrument.always_open
            or not intent.limit_price
            or intent.stop_price
            or intent.time_in_force not in (None, "day", "gtc")
        ):
            raise Unsupported("extended_hours needs a limit order for a stock, with time_in_force day or gtc")


def body(ticket: Ticket) -> str:
    intent, instrument = ticket.intent, ticket.instrument
    limit, stop = intent.limit_price, intent.stop_price
    order: dict[str, object] = {
        "symbol": instrument.symbol,
        "side": intent.side,
        "type": ("stop_limit" if limit else "stop") if stop else ("limit" if limit else "market"),
        "time_in_force": intent.time_in_force or ("gtc" if instrument.always_open else "day"),
        "qty": digits(ticket.quantity),
        "client_order_id": ticket.client_id,
    }
    if limit and intent.oco_stop_price:
        order["order_class"] = "oco"
        order["take_profit"] = {"limit_price": digits(limit, 2)}
        order["stop_loss"] = {"stop_price": digits(intent.oco_stop_price, 2)}
    elif trail := intent.trail_amount or intent.trail_percent:
        order["type"] = "trailing_stop"
        order["trail_price" if intent.trail_amount else "trail_percent"] = digits(trail, 2)
    elif limit:
        order["limit_price"] = digits(limit, 2)
    if stop:
        order["stop_price"] = digits(stop, 2)
    if intent.venue_options and intent.venue_options.get("extended_hours"):
        order["extended_hours"] = True
    return _encode(order).decode()
