"""Binance's lists, with their paging rules."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from tradeonce.adapters.simulator.binance.door import Params, integer, required
from tradeonce.adapters.simulator.binance.views import Json, Views, millis
from tradeonce.adapters.simulator.records import Refusal

T = TypeVar("T")

_DAY = 86_400_000


def open_orders(views: Views, params: Params) -> list[Json]:
    if symbol := params.get("symbol"):
        views.listing(symbol)
    return [views.order(order) for order in views.broker.book.read_open_orders() if symbol in (None, order.symbol)]


def all_orders(views: Views, params: Params) -> list[Json]:
    first, book = integer(params, "orderId"), views.broker.book
    rows = views.orders[_symbol(views, params)][max((first or 1) - 1, 0) :]
    moment = views.broker.clock.now() - views.broker.faults.lags["orders"]
    page = _page([row for row in rows if row.created_at <= moment], params, first, lambda row: row.created_at)
    return [views.order(book.read_order(order.id) or order) for order in page]


def trades(views: Views, params: Params) -> list[Json]:
    first, order = integer(params, "fromId"), integer(params, "orderId")
    if (first, order) != (None, None) and ("startTime" in params or "endTime" in params):
        raise Refusal("combination", "Combination of optional parameters invalid.")
    moment = views.broker.clock.now() - views.broker.faults.lags["executions"]
    rows = views.trades[_symbol(views, params)][max((first or 1) - 1, 0) :]
    rows = [row for row in rows if row.at <= moment and (order is None or order == views.number(row.order_id))]
    return [views.trade(row) for row in _page(rows, params, first, lambda row: row.at)]


def account(views: Views, params: Params) -> Json:
    every = params.get("omitZeroBalances") != "true"
    return {
        "accountType": "SPOT",
        "canTrade": True,
        "updateTime": millis(views.broker.clock.now()),
        "balances": [views.balance(*one) for one in views.totals(lagging=True).items() if every or one[1] > 0],
        "permissions": ["SPOT"],
        "uid": 100_000_001,
    }


def _symbol(views: Views, params: Params) -> str:
    views.listing(symbol := required(params, "symbol"))
    views.catch_up()
    return symbol


def _page(rows: Sequence[T], params: Params, first: int | None, at: Callable[[T], float]) -> Sequence[T]:
    """Oldest first. With neither a first ID nor a start time, the newest rows."""
    start, end, limit = integer(params, "startTime"), integer(params, "endTime"), integer(params, "limit") or 500
    if limit > 1000:
        raise Refusal("illegal", "Illegal characters found in parameter 'limit'; legal range is '1 to 1000'.")
    if start is not None and end is not None and end - start > _DAY:
        raise Refusal("too_long", "More than 24 hours between startTime and endTime.")
    if start is not None or end is not None:
        start = (end or 0) - _DAY if start is None else start
        rows = [row for row in rows if start <= millis(at(row)) <= (start + _DAY if end is None else end)]
    return rows[-limit:] if first is None and "startTime" not in params else rows[:limit]
