"""Rows in Kite's documented shapes, and the adapter in front of a scripted host."""

from contextlib import asynccontextmanager
from decimal import Decimal

from tests.wire.servers import Http, reply
from tradeonce import Intent
from tradeonce.actors.venue import Instrument, OrderRef, Ticket
from tradeonce.adapters.kite import Kite

KEY, TOKEN = "api-key-1", "access-token-1"
TAG = "abcd0123456789ABCDEF"
TEN = 1_799_037_000
"""2027-01-04 10:00:00 IST, a Monday."""

INFY = {"exchange": "NSE", "tradingsymbol": "INFY", "product": "CNC"}


def ok(data):
    return reply(200, {"status": "success", "data": data})


def error(status, kind, message="no"):
    return reply(status, {"status": "error", "error_type": kind, "message": message})


def order(**fields):
    terms = {"transaction_type": "BUY", "quantity": 10, "filled_quantity": 0, "price": 1500.05, "average_price": 0}
    state = {"status": "OPEN", "variety": "regular", "order_timestamp": "2027-01-04 10:00:00"}
    return INFY | terms | state | {"order_id": "1", "tag": TAG} | fields


def trade(**fields):
    terms = {"transaction_type": "BUY", "quantity": 4, "average_price": 1500.05}
    return INFY | terms | {"trade_id": "7", "order_id": "1", "fill_timestamp": "2027-01-04 10:00:00"} | fields


def position(quantity, **fields):
    return INFY | {"quantity": quantity, "sell_quantity": max(-quantity, 0), "average_price": 1500} | fields


def holding(quantity, **fields):
    return INFY | {"exchange": "BSE", "quantity": quantity, "average_price": 1200} | fields


def ticket(**terms):
    intent = Intent(**{"key": "k", "symbol": "NSE:INFY", "side": "buy", "quantity": 10} | terms)
    return Ticket(TAG, Instrument("NSE:INFY", "INFY", lot=Decimal(1)), intent.quantity, intent)


def ref(broker_id=None):
    return OrderRef("NSE:INFY", TAG, broker_id, TEN)


def routes(**answers):
    """Answers by the last word of the path."""
    return lambda seen: answers.get(seen.path.rpartition("/")[2], error(404, "GeneralException"))


@asynccontextmanager
async def kite(answer):
    with Http(answer) as host:
        venue = Kite(key=KEY, access_token=TOKEN, url=host.url)
        venue.pacer.set_limit("others", 10_000, 1)
        async with venue.opened():
            yield venue, host
