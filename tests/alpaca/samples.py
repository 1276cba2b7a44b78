"""Alpaca's objects with made-up values, and an adapter pointed at a scripted server."""

from contextlib import asynccontextmanager
from datetime import UTC, datetime
from decimal import Decimal

from tests.wire.servers import Http
from tradeonce.actors.intent import Intent
from tradeonce.actors.venue import Instrument, OrderRef, Ticket
from tradeonce.adapters.alpaca import Alpaca

KEY, SECRET = "PKTESTKEY0001", "very-secret-0001"
STOCK = Instrument("ABCD", "ABCD")
COIN = Instrument("BTC/USD", "BTC/USD", always_open=True)
THEN = 1_600_000_000
MISSING = {"code": 40410000, "message": "order not found"}


def at(seconds):
    return datetime.fromtimestamp(THEN + seconds, UTC).isoformat()


def order(**changes):
    base = {"id": "v1", "client_order_id": "c1", "symbol": "ABCD", "asset_class": "us_equity", "side": "buy"}
    return base | {"qty": "10", "filled_qty": "0", "status": "new", "updated_at": at(0)} | changes


def fill(name, seconds=0, **changes):
    base = {"id": f"20200913082640000::{name}", "activity_type": "FILL", "type": "fill", "order_id": "v1"}
    return base | {"symbol": "ABCD", "side": "buy", "qty": "1", "price": "5", "transaction_time": at(seconds)} | changes


def ticket(instrument=STOCK, **terms):
    intent = Intent(**{"key": "k", "symbol": instrument.symbol, "side": "buy", "quantity": 10} | terms)
    return Ticket("c1", instrument, Decimal(intent.quantity), intent)


def ref(broker_id=None):
    return OrderRef("ABCD", "c1", broker_id, THEN)


@asynccontextmanager
async def alpaca(answer):
    with Http(answer) as server:
        venue = Alpaca(key=KEY, secret=SECRET, url=server.url)
        async with venue.opened():
            yield venue, server
