"""The broker's records in Alpaca's shapes."""

import re
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from functools import lru_cache
from typing import Any
from uuid import NAMESPACE_OID, uuid5

from tradeonce.actors.values import ZERO
from tradeonce.adapters.simulator.account import Position
from tradeonce.adapters.simulator.broker import Broker
from tradeonce.adapters.simulator.records import OPEN, Event, Fee, Listing, Order, Refusal, Trade

Json = dict[str, Any]

BY_HAND = "hand-"
STEP = Decimal("1e-9")
_SYMBOL = re.compile(r"[A-Z][A-Z0-9.]{0,19}(/[A-Z]{2,6})?")
_PAIR = Listing(lot=STEP, tick=STEP, shortable=False, always_open=True, fee_rate=Decimal("0.0025"))
_NEW_YORK_WINTER = timezone(timedelta(hours=-5))


def moment(at: float) -> datetime:
    return datetime.fromtimestamp(at, UTC)


def text(value: Decimal | None) -> str | None:
    return None if value is None else format(value.normalize(), "f")


@lru_cache(4096)
def uuid_of(name: str) -> str:
    return str(uuid5(NAMESPACE_OID, name))


def asset_class(symbol: str) -> str:
    return "crypto" if "/" in symbol else "us_equity"


def is_held(order: Order) -> bool:
    return order.status == OPEN and order.held and not (order.triggered or order.filled)


def activity_id(row: Trade | Fee) -> str:
    return f"{datetime.fromtimestamp(row.at, _NEW_YORK_WINTER).strftime('%Y%m%d%H%M%S%f')[:17]}::{row.id}"


def activity_type(row: Trade | Fee) -> str:
    return "FILL" if isinstance(row, Trade) else "JNLS" if row.is_transfer else "CFEE" if "/" in row.symbol else "FEE"


class Views:
    def __init__(self, broker: Broker) -> None:
        self.broker = broker
        self.extras: dict[str, Json] = {}
        self._activities: dict[str, Json] = {}
        for symbol in broker.prices:
            self._list(symbol)

    def symbol(self, name: str) -> str:
        """The broker's name for a symbol. A pair that it knows may be written without its slash."""
        name = next((pair for pair in self.broker.listings if pair.replace("/", "") == name), name)
        if not _SYMBOL.fullmatch(name):
            raise Refusal("unknown_symbol", f'asset "{name:.40}" not found')
        self._list(name)
        self.broker.listing(name)
        return name

    def _list(self, symbol: str) -> None:
        if "/" in symbol and self.broker.unlisted:
            self.broker.listings.setdefault(symbol, _PAIR)

    def order(self, order: Order, nested: bool = False) -> Json:
        status = {OPEN: "partially_filled" if order.filled else "new", "cancelled": "canceled"}.get(order.status)
        if status == "new" and not self.broker.is_open and "/" not in order.symbol:
            status = "accepted"
        if status in ("new", "accepted") and is_held(order):
            status = "held"
        status = status or order.status
        kind = "_".join(name for name, price in (("stop", order.stop_price), ("limit", order.limit_price)) if price)
        trail = order.trail
        kind = "trailing_stop" if trail else kind
        created, updated = moment(order.created_at), moment(order.updated_at)
        made_up = BY_HAND + order.id if order.by_hand else uuid_of(order.id) if order.parent else None
        return {
            "id": order.id,
            "client_order_id": order.client_id or made_up,
            "created_at": created,
            "submitted_at": created,
            "updated_at": updated,
            "filled_at": updated if order.filled else None,
            "canceled_at": updated if status == "canceled" else None,
            "expired_at": updated if status == "expired" else None,
            "failed_at": updated if status == "rejected" else None,
            "replaced_at": updated if status == "replaced" else None,
            "expires_at": created + timedelta(days=90 if order.time_in_force == "gtc" else 1),
            "replaces": order.replaces,
            "replaced_by": order.replaced_by,
            "asset_id": uuid_of(order.symbol),
            "symbol": order.symbol,
            "asset_class": asset_class(order.symbol),
            "notional": None,
            "qty": text(order.quantity),
            "filled_qty": text(order.filled),
            "filled_avg_price": _price(order.average_price),
            "order_class": self._class(order),
            "order_type": kind or "market",
            "type": kind or "market",
            "side": order.side,
            "time_in_force": order.time_in_force,
            "limit_price": text(order.limit_price),
            "stop_price": text(order.stop_price),
            "status": status,
            "extended_hours": False,
            "trail_price": text(trail.amount) if trail else None,
            "trail_percent": text(trail.percent) if trail else None,
            "hwm": text(trail.mark) if trail else None,
            "legs": [self.order(leg) for leg in self.broker.book.read_legs(order)] if nested and order.legs else None,
        } | self.extras.get(order.id, {})

    def _class(self, order: Order) -> str:
        first = self.broker.book.by_id[order.parent] if order.parent else order
        return "oco" if first.sibling else "bracket" if first.legs else ""

    def activity(self, row: Trade | Fee) -> Json:
        """Readers ask for the last minute again and again, and an activity never changes."""
        if row.id not in self._activities:
            self._activities[row.id] = self._activity(row)
        return self._activities[row.id]

    def _activity(self, row: Trade | Fee) -> Json:
        common = {"id": activity_id(row), "activity_type": activity_type(row)}
        if isinstance(row, Fee):
            return common | {
                "date": moment(row.at).date(),
                "created_at": moment(row.at),
                "net_amount": "0",
                "description": "Transfer" if row.is_transfer else "Transaction fee, in kind",
                "symbol": row.symbol.replace("/", ""),
                "qty": text(row.quantity),
                "status": "executed",
            }
        leaves = max(self.broker.book.by_id[row.order_id].quantity - row.cumulative, ZERO)
        return common | {
            "transaction_time": moment(row.at),
            "type": "partial_fill" if leaves else "fill",
            "price": text(row.price),
            "qty": text(row.quantity),
            "side": row.side,
            "symbol": row.symbol,
            "leaves_qty": text(leaves),
            "order_id": row.order_id,
            "cum_qty": text(row.cumulative),
            "order_status": "partially_filled" if leaves else "filled",
        }

    def event(self, event: Event) -> Json:
        order, trade = self.order(event.order), event.trade
        at = order["updated_at"]
        name = "restated" if event.kind == "edited" else order["status"]
        # Alpaca gives an execution ID to events that are not fills, too.
        other = uuid_of(f"{event.order.id} {name} {at}")
        data = {"event": name, "timestamp": at, "at": at, "order": order, "execution_id": other}
        if trade:
            data |= {
                "event": "fill" if event.order.filled >= event.order.quantity else "partial_fill",
                "execution_id": trade.id,
                "qty": text(trade.quantity),
                "price": text(trade.price),
                "position_qty": text(event.position),
            }
            if trade.amends:
                data |= {"event": "trade_correct", "previous_execution_id": trade.amends}
            if not trade.quantity:
                busted = next(row for row in reversed(self.broker.book.ledger) if row.id == trade.amends)
                data |= {"event": "trade_bust", "qty": text(-busted.quantity)}
        return data | {"event_id": str(data["execution_id"]).replace("-", "")[-26:].upper()}

    def position(self, symbol: str, position: Position) -> Json:
        quantity, cost = position
        price = self.broker.prices.get(symbol, cost / quantity)
        selling = self.broker.book.selling.get(symbol, ZERO)
        return {
            "asset_id": uuid_of(symbol),
            "symbol": symbol.replace("/", ""),
            "exchange": "CRYPTO" if "/" in symbol else "NASDAQ",
            "asset_class": asset_class(symbol),
            "side": "long" if quantity > 0 else "short",
            "qty": text(quantity),
            "qty_available": text(max(quantity - selling, ZERO) if quantity > 0 else quantity),
            "avg_entry_price": _price(cost / quantity),
            "cost_basis": _price(cost),
            "current_price": _price(price),
            "market_value": _price(quantity * price),
        }

    def asset(self, symbol: str) -> Json:
        listing, crypto = self.broker.listing(symbol), "/" in symbol
        shortable = self.broker.shorting and listing.shortable
        steps = {"min_order_size": listing.lot, "min_trade_increment": listing.lot, "price_increment": listing.tick}
        return {
            "id": uuid_of(symbol),
            "class": asset_class(symbol),
            "exchange": "CRYPTO" if crypto else "NASDAQ",
            "symbol": symbol,
            "name": symbol,
            "status": "active",
            "tradable": True,
            "fractionable": listing.lot < 1,
            "marginable": not crypto,
            "shortable": shortable,
            "easy_to_borrow": shortable,
            "borrow_status": "easy_to_borrow" if shortable else "hard_to_borrow",
        } | {name: text(step or STEP) for name, step in steps.items() if crypto}

    def account(self) -> Json:
        broker = self.broker
        return {
            "id": uuid_of("simulated account"),
            "account_number": "PASIMULATED",
            "status": "ACTIVE",
            "currency": "USD",
            "cash": _price(broker.cash),
            "equity": _price(broker.equity),
            "buying_power": _price(max(broker.cash + (broker.equity if broker.borrowing else ZERO), ZERO)),
            "trading_blocked": False,
            "account_blocked": False,
            "trade_suspended_by_user": False,
            "shorting_enabled": broker.shorting,
        }

    def clock(self) -> Json:
        """The market opens and closes by script, so the next change is always shown as an hour away."""
        now, is_open = moment(self.broker.clock.now()), self.broker.is_open
        soon, later = now + timedelta(hours=1), now + timedelta(hours=8)
        next_open, next_close = (later, soon) if is_open else (soon, later)
        return {"timestamp": now, "is_open": is_open, "next_open": next_open, "next_close": next_close}

    def last_trade(self, symbol: str) -> Json:
        at = moment(self.broker.clock.now())
        return {"t": at, "p": float(self.broker.prices[symbol]), "s": 100, "i": 1, "x": "V", "c": ["@"], "z": "C"}


def _price(value: Decimal | None) -> str | None:
    return None if value is None else f"{value:.9f}".rstrip("0").rstrip(".")
