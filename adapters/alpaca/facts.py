"""Alpaca's objects as the port's facts. What makes no sense raises `ValueError`."""

import re
import time
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import lru_cache

from msgspec.structs import replace

from tradeonce.actors import states
from tradeonce.actors.intent import BUY, SELL
from tradeonce.actors.values import ZERO
from tradeonce.actors.venue import Adjustment, Cue, Execution, Held, News, Report
from tradeonce.adapters.alpaca.models import Order, Position, Row, Update, seconds
from tradeonce.adapters.alpaca.twins import Twins
from tradeonce.adapters.wire.amounts import amount, signed

ADJUSTING = ("CFEE", "JNLS", "ACATS")

ENDED = {
    "filled": states.FILLED,
    "canceled": states.CANCELLED,
    "expired": states.EXPIRED,
    "rejected": states.REJECTED,
    "replaced": states.REPLACED,
}
_SIDES = {"buy": BUY, "sell": SELL, "sell_short": SELL}
_FILLS = ("fill", "partial_fill")
_BUST = "trade_bust"
_AMENDMENTS = (_BUST, "trade_correct")
_PAIR = re.compile(r"([A-Z0-9]+?)(USDT|USDC|USD|BTC)")


@lru_cache(maxsize=4096)
def names(symbol: str | None, asset_class: str | None = None) -> tuple[str, str]:
    """The symbol as users trade it, and its holding. Every pair moves the one position in its coin."""
    if not symbol:
        raise ValueError("the symbol is missing")
    # Positions and fees drop the slash. No stock's ticker is six letters long.
    crypto = asset_class == "crypto" or (not asset_class and len(symbol) >= 6)
    if crypto and (pair := _PAIR.fullmatch(symbol)):
        symbol = f"{pair[1]}/{pair[2]}"
    coin, slash, _ = symbol.partition("/")
    return symbol, f"{coin}/USD" if slash else symbol


def report(order: Order, executions: tuple[Execution, ...] = (), reason: str = "") -> Report:
    """The order as Alpaca states it. See `may_inherit` before trusting `filled`."""
    if not order.id:
        raise ValueError("the order's ID is missing")
    symbol, holding = names(order.symbol, order.asset_class)
    quantity, filled = amount(order.qty) or None, amount(order.filled_qty)
    state = ENDED.get(order.status)
    if state is None:
        if order.status == "calculated" and quantity and filled >= quantity:
            state = states.FILLED
    elif state is states.REJECTED:
        reason = reason or "Alpaca rejected the order after recording it"
    elif order.filled_qty is None or (state is states.FILLED and not filled):
        state = None  # An end releases the reservation, so it needs a believable final quantity.
    return Report(
        order.id,
        order.client_order_id or None,
        symbol,
        holding,
        _side(order.side),
        state or (states.PARTIALLY_FILLED if filled else states.ACKNOWLEDGED),
        quantity,
        filled,
        seconds(order.updated_at or order.submitted_at or order.created_at) or time.time(),
        (amount(order.filled_avg_price) or None) if filled else None,
        amount(order.limit_price) or None,
        amount(order.stop_price) or None,
        executions,
        order.replaces or None,
        order.replaced_by or None,
        reason,
        legs=tuple(map(report, order.legs)) if order.legs and order.order_class == "oco" else (),
    )


def may_inherit(stated: Report) -> bool:
    """Whether `filled` might include the fills of an order that this one replaced."""
    return stated.replaces is not None and stated.filled > ZERO


def alone(stated: Report, own: Sequence[Execution], inherited: Decimal | None) -> Report:
    """A successor counted from its own executions. It stays live while the `inherited` part is not known."""
    filled, value = totals(own)
    live = states.PARTIALLY_FILLED if filled else states.ACKNOWLEDGED
    quantity = stated.quantity
    if inherited and quantity and quantity > inherited:
        quantity -= inherited
    return replace(
        stated,
        state=stated.state if inherited is not None and stated.state in states.ENDED else live,
        quantity=quantity,
        filled=filled,
        average_price=value / filled if filled else None,
        executions=tuple(own),
    )


def totals(executions: Sequence[Execution]) -> tuple[Decimal, Decimal]:
    """Quantity and value, leaving out what has been amended."""
    amended = {each.amends for each in executions}
    standing = [each for each in executions if each.id not in amended]
    return sum((e.quantity for e in standing), ZERO), sum((e.quantity * e.price for e in standing), ZERO)


def news(update: Update, twins: Twins, reason: str = "") -> Sequence[News]:
    """What one `trade_updates` message tells."""
    order, event = update.order, update.event
    if order is None:
        raise ValueError("the order is missing")
    # Other events carry an execution ID too, so only the event's name makes a trade.
    trades = event in _FILLS or event in _AMENDMENTS
    trade = None
    if trades:
        trade = _execution(
            event,
            update.execution_id,
            update.previous_execution_id,
            order.id,
            names(order.symbol, order.asset_class),
            order.side,
            update.qty,
            update.price,
            seconds(update.timestamp or order.updated_at),
            order.client_order_id or None,
        )
        trade = trade and twins.named(trade, amount(order.filled_qty) or None, streamed=True)
    # A pairing is only in memory until the next read, so once it is needed, fills are booked from that read alone.
    stated = report(order, (trade,) if trade and (trade.amends or not twins.disagree) else (), reason)
    if may_inherit(stated):
        unsure = replace(alone(stated, (), None), executions=stated.executions)
        return unsure, Cue(order.id)
    if order.lacks_its_stop and stated.state in states.ENDED:
        # Its stop may have traded in its place, and if our reply was lost only a lookup can tell whose that stop is.
        return replace(stated, state=states.PARTIALLY_FILLED if stated.filled else states.ACKNOWLEDGED), Cue(order.id)
    if trades and (trade is None or trade.amends):
        return stated, Cue()
    if order.status in ENDED and stated.state in states.WORKING:
        return stated, Cue(order.id)
    return (stated,)


Translated = dict[str, tuple[Row, tuple[bool, float, Decimal, Execution] | None]]
"""By a row's ID: the row, and its trade after what orders it."""


def executions(rows: Iterable[Row], twins: Twins, last: Translated | None = None) -> list[Execution]:
    """The trades among fill activities, oldest first. Those of one millisecond can be listed out of sequence.

    Reads overlap, so `last` keeps one read's translation for the next.
    """
    found, now = [], Translated()
    for row in rows:
        kept = last.get(row.id) if last else None
        _, entry = now[row.id] = kept if kept and kept[0] == row else (row, _translated(row))
        if entry:
            found.append(entry)
    if last is not None:
        last.clear()
        last.update(now)
    found.sort(key=lambda entry: entry[:3])
    return [twins.named(trade, cumulative, streamed=False) for _, _, cumulative, trade in found]


def _translated(row: Row) -> tuple[bool, float, Decimal, Execution] | None:
    kind = row.execution_type or row.type or "fill"
    if row.activity_type not in (None, "FILL") or kind not in _FILLS + _AMENDMENTS:
        return None
    if not row.order_id or (kind in _FILLS and (row.qty is None or row.price is None or not row.id)):
        raise ValueError("a fill lacks its ID, order, quantity or price")
    previous = row.previous_execution_id or row.previous_id
    trade = _execution(kind, row.id, previous, row.order_id, names(row.symbol), row.side, row.qty, row.price, row.at)
    return (trade.amends is not None, round(trade.at, 3), amount(row.cum_qty), trade) if trade else None


def adjustments(rows: Iterable[Row]) -> list[Adjustment]:
    """Fees taken in coins, and transfers. What moved only dollars has no quantity."""
    found = []
    for row in rows:
        if row.activity_type in ADJUSTING and row.symbol and row.qty and row.status in (None, "executed"):
            is_fee = row.activity_type == "CFEE"
            holding = names(row.symbol, "crypto" if is_fee else None)[1]
            quantity = -abs(signed(row.qty)) if is_fee else signed(row.qty)
            found.append(Adjustment(row.id, holding, quantity, row.at or time.time(), is_fee))
    return found


def holdings(positions: Iterable[Position]) -> dict[str, Held]:
    held: dict[str, Held] = {}
    for position in positions:
        if position.qty:
            quantity = -abs(signed(position.qty)) if position.side == "short" else signed(position.qty)
            holding = names(position.symbol, position.asset_class)[1]
            price = signed(position.avg_entry_price) if position.avg_entry_price else None
            held[holding] = Held(quantity + held[holding].quantity) if holding in held else Held(quantity, price)
    return held


def bare(wrapped_id: str | None) -> str:
    """An activity's ID is the stream's with a time in front."""
    return (wrapped_id or "").rpartition("::")[2]


def _execution(
    kind: str | None,
    wrapped_id: str | None,
    previous: str | None,
    order_id: str,
    named: tuple[str, str],
    stated_side: str | None,
    quantity: Decimal | None,
    price: Decimal | None,
    at: float | None,
    client_id: str | None = None,
) -> Execution | None:
    """None if it cannot be booked as it stands. Whatever it did to the position then shows in reconciliation."""
    identity = bare(wrapped_id)
    amends = None
    if kind in _AMENDMENTS:
        amends = bare(previous)
        if not amends:
            return None
        if identity in ("", amends):
            identity = f"{amends}:bust" if kind == _BUST else f"{amends}:{quantity}@{price}"
    if kind == _BUST:
        quantity, price = ZERO, amount(price)
    elif not identity or not quantity or price is None or signed(quantity) < ZERO:
        return None
    price = amount(price)
    symbol, holding = named
    side = _side(stated_side)
    moves: tuple[tuple[str, Decimal], ...] = ()
    if symbol != holding:
        paid = quantity * price
        moves = ((f"{symbol.partition('/')[2]}/USD", -paid if side == BUY else paid),)
    return Execution(
        identity, order_id, symbol, holding, side, quantity, price, at or time.time(), client_id, moves, amends
    )


def _side(side: str | None) -> str:
    if side not in _SIDES:
        raise ValueError("the side is neither buy nor sell")
    return _SIDES[side]
