"""Binance's orders and trades as the port's facts. Each function raises `ValueError` at what makes no sense."""

import re
from collections.abc import Collection
from decimal import ROUND_DOWN, Context, Decimal

from msgspec import Struct
from msgspec.structs import replace

from tradeonce.actors.intent import BUY, SELL
from tradeonce.actors.states import ACKNOWLEDGED, CANCELLED, EXPIRED, FILLED, PARTIALLY_FILLED, REJECTED, OrderState
from tradeonce.actors.values import EXACT
from tradeonce.actors.venue import Adjustment, Execution, Report
from tradeonce.adapters.binance import models
from tradeonce.adapters.wire.amounts import amount, signed

_SIDES = {"BUY": BUY, "SELL": SELL}
ENDINGS = {
    "FILLED": FILLED,
    "CANCELED": CANCELLED,
    "REJECTED": REJECTED,
    "EXPIRED": EXPIRED,
    "EXPIRED_IN_MATCH": EXPIRED,
}
_SATOSHI = Decimal("1e-8")
_TRUNCATING = Context(prec=60, rounding=ROUND_DOWN)


class Pair(Struct, frozen=True):
    symbol: str
    base: str
    quote: str


def broker_id(symbol: str, order_id: int) -> str:
    return f"{symbol}:{order_id}"


def report(order: models.Order, pair: Pair, holdings: Collection[str], now: float) -> Report:
    if order.symbol != pair.symbol or order.status is None or order.executed_qty is None:
        raise ValueError("an order lacks its status or filled quantity, or is in another symbol")
    side, filled = _side(order.side), amount(order.executed_qty)
    at = (order.update_time or order.transact_time or order.time or now * 1000) / 1000
    client_id = order.orig_client_order_id or order.client_order_id or None
    executions = []
    for fill in order.fills or ():
        if fill.trade_id >= 0:
            trade = models.Trade(
                fill.trade_id, order.order_id, fill.price, fill.qty, at * 1000, side == BUY,
                None, None, fill.commission, fill.commission_asset,
            )  # fmt: skip
            executions.append(execution(trade, pair, holdings, client_id, at))
    state = _state(order.status, filled)
    return Report(
        broker_id(pair.symbol, order.order_id),
        client_id,
        pair.symbol,
        pair.base,
        side,
        state,
        amount(order.orig_qty) or None,
        filled,
        at,
        _average(order.cummulative_quote_qty, filled),
        amount(order.price) or None,
        amount(order.stop_price) or None,
        tuple(executions),
        reason=_why(order.status, order.expiry_reason) if state is EXPIRED or state is REJECTED else "",
        detail=side,
    )


def changed(change: models.Change, pair: Pair, holdings: Collection[str], now: float) -> Report:
    """An event is an order with at most one trade. After a cancel or amendment, our ID is the original one."""
    millis = change.time or change.event_time or now * 1000
    why = change.expiry_reason or (None if change.reject_reason == "NONE" else change.reject_reason)
    order = models.Order(
        change.symbol, change.order_id, change.client_id, change.original_client_id, change.side, change.status,
        change.quantity, change.filled, change.value, change.price, change.stop_price, None, millis, None, why,
    )  # fmt: skip
    found = report(order, pair, holdings, now)
    if change.what != "TRADE" or change.trade_id is None or change.trade_id < 0:
        return found
    trade = models.Trade(
        change.trade_id, change.order_id, change.trade_price, change.trade_quantity, millis, found.side == BUY,
        None, change.trade_value, change.fee, change.fee_asset,
    )  # fmt: skip
    return replace(found, executions=(execution(trade, pair, holdings, found.client_id),))


def execution(
    trade: models.Trade, pair: Pair, holdings: Collection[str], client_id: str | None = None, at: float | None = None
) -> Execution:
    quantity, price = amount(trade.qty), amount(trade.price)
    if not (quantity and price) or trade.symbol not in (None, pair.symbol):
        raise ValueError("a trade lacks its quantity or price, or is in another symbol")
    moves: tuple[tuple[str, Decimal], ...] = ()
    if pair.quote in holdings:
        value = amount(trade.quote_qty or _TRUNCATING.quantize(_TRUNCATING.multiply(quantity, price), _SATOSHI))
        moves = ((pair.quote, value.copy_negate() if trade.is_buyer else value),)
    if trade.commission and trade.commission_asset and trade.commission_asset in holdings:
        moves += ((trade.commission_asset, signed(trade.commission).copy_negate()),)
    return Execution(
        str(trade.id),
        broker_id(pair.symbol, trade.order_id),
        pair.symbol,
        pair.base,
        BUY if trade.is_buyer else SELL,
        quantity,
        price,
        at or trade.time / 1000,
        client_id,
        moves,
    )


def side_effects(trade: Execution, holdings: Collection[str]) -> list[Adjustment]:
    """What a trade in a symbol that we do not follow did to the holdings that we do."""
    own = trade.quantity if trade.side == BUY else trade.quantity.copy_negate()
    return [
        Adjustment(f"{trade.broker_id}:{trade.id}:{number}", holding, quantity, trade.at)
        for number, (holding, quantity) in enumerate(((trade.holding, own), *trade.moves))
        if holding in holdings
    ]


def transfer(event: models.Transfer) -> Adjustment:
    """It has no ID, so its times and size stand for one."""
    change, millis = signed(event.change), event.time or event.event_time
    return Adjustment(f"transfer:{millis:.0f}:{event.event_time:.0f}:{change:f}", event.asset, change, millis / 1000)


def balances(account: models.Account) -> dict[str, Decimal]:
    totals = {one.asset: EXACT.add(amount(one.free), amount(one.locked)) for one in account.balances}
    return {asset: amount(total) for asset, total in totals.items() if total}


def _side(word: str | None) -> str:
    if word not in _SIDES:
        raise ValueError("an order's side is neither BUY nor SELL")
    return _SIDES[word]


def _state(status: str, filled: Decimal) -> OrderState:
    if status == "FILLED" and not filled:
        raise ValueError("an order is filled, but with nothing")
    return ENDINGS.get(status) or (PARTIALLY_FILLED if filled else ACKNOWLEDGED)


def _average(value: Decimal | None, filled: Decimal) -> Decimal | None:
    """A negative value is Binance's way to say that it no longer knows."""
    return EXACT.divide(amount(value), filled) if filled and value and not value.is_signed() else None


def _why(status: str, cause: object) -> str:
    if status == "EXPIRED_IN_MATCH":
        return "Binance ended it to prevent a trade with the same account"
    named = f": {cause}" if cause and re.fullmatch(r"[A-Z_0-9]{1,50}", str(cause)) else ""
    return f"Binance {'rejected it' if status == 'REJECTED' else 'expired what had not traded'}{named}"
