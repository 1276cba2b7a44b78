"""Orders, trades and instruments as Kite shows them."""

import csv
import gzip
import io
import zlib
from copy import copy
from datetime import datetime, timedelta, timezone
from decimal import Decimal

from msgspec import Raw
from msgspec.json import encode

from tradeonce.adapters.simulator.kite.day import STOCKS, Day, number
from tradeonce.adapters.simulator.records import OPEN, Order, Trade

Json = dict[str, object]

USER = "SIM001"

_IST = timezone(timedelta(hours=5, minutes=30))
_COLUMNS = (
    "instrument_token,exchange_token,tradingsymbol,name,last_price,expiry,strike,tick_size,lot_size,instrument_type,"
    "segment,exchange"
)


def stamp(at: float) -> str:
    return datetime.fromtimestamp(at, _IST).strftime("%Y-%m-%d %H:%M:%S")


def money(value: Decimal | None) -> float:
    return float(value or 0)


def token(exchange: str, ticker: str) -> int:
    return zlib.crc32(f"{exchange}:{ticker}".encode()) >> 4


def order(day: Day, one: Order) -> Json:
    terms = day.terms(one.id, one.symbol)
    limit, tags = one.limit_price, [one.client_id] if one.client_id else []
    if terms.protection is not None:
        tags.append("mktp")
        if not one.stop_price:
            # Protection turns a market order into a limit order.
            limit = one.average_price or day.broker.prices.get(one.symbol)
    if one.status != OPEN:
        status = {"filled": "COMPLETE", "rejected": "REJECTED"}.get(one.status, "CANCELLED")
    elif terms.variety == "amo" and not day.broker.is_open:
        status = "AMO REQ RECEIVED"
    else:
        status = "TRIGGER PENDING" if one.stop_price and not one.triggered else "OPEN"
    reached = status not in ("REJECTED", "AMO REQ RECEIVED")
    return {
        "placed_by": USER,
        "order_id": number(one.id),
        "exchange_order_id": "1100" + one.id[-12:] if reached else None,
        "parent_order_id": None,
        "status": status,
        "status_message": one.reason or None,
        "status_message_raw": one.reason or None,
        "order_timestamp": stamp(one.updated_at),
        "exchange_update_timestamp": stamp(one.updated_at) if reached else None,
        "exchange_timestamp": stamp(one.created_at) if reached else None,
        "variety": terms.variety,
        "modified": False,
        "exchange": terms.exchange,
        "tradingsymbol": terms.ticker,
        "instrument_token": token(terms.exchange, terms.ticker),
        "order_type": ("SL" if limit else "SL-M") if one.stop_price else ("LIMIT" if limit else "MARKET"),
        "transaction_type": one.side.upper(),
        "validity": "IOC" if one.time_in_force == "ioc" else "DAY",
        "product": terms.product,
        "quantity": int(one.quantity),
        "disclosed_quantity": 0,
        "price": money(limit),
        "trigger_price": money(one.stop_price),
        "average_price": money(one.average_price) if status == "COMPLETE" else 0,
        "filled_quantity": int(one.filled),
        # As on Kite, a cancelled order keeps its pending quantity.
        "pending_quantity": 0 if status == "REJECTED" else max(int(one.quantity - one.filled), 0),
        "cancelled_quantity": 0,
        "market_protection": 0,
        "meta": {},
        "tag": one.client_id,
        "guid": None,
        **({"tags": tags} if tags else {}),
    }


def trade(day: Day, one: Trade) -> Json:
    terms = day.terms(one.order_id, one.symbol)
    return {
        "trade_id": one.id[-8:],
        "order_id": number(one.order_id),
        "exchange_order_id": "1100" + one.order_id[-12:],
        "exchange": terms.exchange,
        "tradingsymbol": terms.ticker,
        "instrument_token": token(terms.exchange, terms.ticker),
        "product": terms.product,
        "transaction_type": one.side.upper(),
        "quantity": int(one.quantity),
        "average_price": money(one.price),
        "fill_timestamp": stamp(one.at),
        "exchange_timestamp": stamp(one.at),
        "order_timestamp": stamp(one.at)[-8:],
    }


class Rendered:
    """The whole day is asked for again and again, so a row is written once for each state that it is seen in."""

    def __init__(self, day: Day) -> None:
        self._day = day
        self._orders: dict[str, tuple[Order, bool, Raw]] = {}
        self._trades: dict[str, Raw] = {}

    def order(self, one: Order) -> Raw:
        kept, is_open = self._orders.get(one.id), self._day.broker.is_open
        if kept is None or kept[0] != one or kept[1] != is_open:
            kept = self._orders[one.id] = copy(one), is_open, Raw(encode(order(self._day, one)))
        return kept[2]

    def trade(self, one: Trade) -> Raw:
        if one.id not in self._trades:
            self._trades[one.id] = Raw(encode(trade(self._day, one)))
        return self._trades[one.id]


def margins(day: Day) -> Json:
    cash = money(day.broker.cash)
    return {"enabled": True, "net": cash, "available": {"cash": cash, "live_balance": cash}, "utilised": {"debits": 0}}


def instruments(day: Day, only: str) -> bytes:
    text = io.StringIO()
    rows = csv.writer(text)
    rows.writerow(_COLUMNS.split(","))
    for (exchange, ticker), symbol in day.listed().items():
        listing = day.broker.listings.get(symbol, day.broker.unlisted)
        if listing is not None and only in ("", exchange):
            kind, segment = ("EQ", exchange) if exchange in STOCKS else ("FUT", f"{exchange}-FUT")
            name, steps = token(exchange, ticker), (listing.tick or "0.01", int(listing.lot) or 1)
            rows.writerow((name, name >> 8, ticker, ticker, 0, "", 0, *steps, kind, segment, exchange))
    return gzip.compress(text.getvalue().encode())
