"""Kite's order and trade rows, as the runtime's facts."""

import math
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal

from tradeonce.actors.states import ACKNOWLEDGED, CANCELLED, FILLED, PARTIALLY_FILLED, REJECTED
from tradeonce.actors.venue import Execution, Report
from tradeonce.adapters.kite import models, times
from tradeonce.adapters.kite.names import listing_and_holding, parse
from tradeonce.adapters.secrets import Secret
from tradeonce.adapters.wire.amounts import positive
from tradeonce.adapters.wire.redact import hide

_ENDED = {"COMPLETE": FILLED, "CANCELLED": CANCELLED, "CANCELLED AMO": CANCELLED, "REJECTED": REJECTED}
_KNOWN = {
    *_ENDED, "PUT ORDER REQ RECEIVED", "PUT ORDER REQUEST RECEIVED", "VALIDATION PENDING", "OPEN PENDING",
    "AMO REQ RECEIVED", "OPEN", "TRIGGER PENDING", "MODIFY VALIDATION PENDING", "MODIFY PENDING", "MODIFIED",
    "CANCEL PENDING", "UPDATE",
}  # fmt: skip
_CLIENT_ID = re.compile(r"[A-Za-z0-9]{20}")


def tags(order: models.Order) -> list[str]:
    return [tag for tag in (order.tag, *(order.tags or ())) if tag]


def client_id(order: models.Order) -> str | None:
    """Kite adds tags of its own, so prefer one that could be ours."""
    return next(filter(_CLIENT_ID.fullmatch, tags(order)), order.tag or None)


def has_ended(order: models.Order) -> bool:
    """A complete order that shows no fill has not shown its final quantity."""
    return order.status in _ENDED and (order.status != "COMPLETE" or order.filled_quantity > 0)


def changed_at(order: models.Order) -> float | None:
    stamps = order.order_timestamp, order.exchange_timestamp, order.exchange_update_timestamp
    return max(filter(None, map(times.seconds, stamps)), default=None)


def report(order: models.Order, read_at: float, secrets: Sequence[Secret] = ()) -> Report:
    live = PARTIALLY_FILLED if order.filled_quantity else ACKNOWLEDGED
    state = _ENDED[order.status or ""] if has_ended(order) else live
    stamp = changed_at(order)
    # Two changes can share a second. The fraction grows with the time of reading, so that the later reading wins.
    at = read_at if stamp is None else stamp + 0.5 + math.atan((read_at - stamp) / 60) / math.pi
    return Report(
        str(order.order_id),
        client_id(order),
        *listing_and_holding(order.exchange, order.tradingsymbol, order.product),
        order.transaction_type.lower(),
        state,
        Decimal(order.quantity) or None,
        Decimal(order.filled_quantity),
        at,
        positive(order.average_price) if state is FILLED else None,
        positive(order.price),
        positive(order.trigger_price),
        reason=hide(order.status_message or "", secrets, 300),
        detail=order.variety,
        strange_status=None if order.status in _KNOWN else hide(order.status or "blank", secrets, 60),
    )


def execution(trade: models.Trade, order: models.Order | None, read_at: float) -> Execution:
    """A trade has no tag, so its order's row supplies one."""
    price = positive(trade.average_price)
    if price is None:
        raise ValueError(f"trade {trade.trade_id} has no price")
    return Execution(
        str(trade.trade_id),
        str(trade.order_id),
        *listing_and_holding(trade.exchange, trade.tradingsymbol, trade.product),
        trade.transaction_type.lower(),
        Decimal(trade.quantity),
        price,
        times.seconds(trade.fill_timestamp) or times.seconds(trade.exchange_timestamp) or read_at,
        None if order is None else client_id(order),
    )


def tagged(orders: Iterable[models.Order], tag: str, symbol: str) -> models.Order | None:
    """Of several rows with the tag, the one that matters most. Reconciliation brings in the others."""
    ticker = parse(symbol).ticker
    found = [order for order in orders if order.tradingsymbol == ticker and tag in tags(order)]
    return max(found, key=lambda order: (order.status not in _ENDED, order.filled_quantity), default=None)
