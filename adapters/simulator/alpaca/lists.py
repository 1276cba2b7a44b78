"""The two lists that come in pages."""

from bisect import bisect_left, bisect_right
from datetime import UTC, datetime
from itertools import islice

from tradeonce.adapters.simulator.alpaca.views import (
    Json,
    Views,
    activity_id,
    activity_type,
    asset_class,
    is_held,
    moment,
)
from tradeonce.adapters.simulator.records import OPEN, Refusal, Trade

Query = dict[str, str]


def orders(views: Views, query: Query) -> list[Json]:
    book = views.broker.book
    status = _choice(query, "status", "open", "closed", "all")
    after, until = _time(query, "after"), _time(query, "until")
    cursors = [name for name in ("after_order_id", "before_order_id") if name in query]
    if cursors and (after or until or len(cursors) > 1):
        raise Refusal("malformed", "an order ID cursor goes with neither the other one, after nor until")
    rows = book.read_open_orders() if status == "open" else book.read_orders(after.timestamp() if after else 0)
    for name in cursors:
        edge = book.get(query[name])
        place = bisect_right if name == "after_order_id" else bisect_left
        index = place(rows, (edge.created_at, edge.id), key=lambda order: (order.created_at, order.id))
        rows = rows[index:] if name == "after_order_id" else rows[:index]
    symbols = query["symbols"].replace("/", "").split(",") if "symbols" in query else None
    nested = is_nested(query)
    shown = (
        views.order(order, nested)
        for order in (rows if _choice(query, "direction", "desc", "asc") == "asc" else reversed(rows))
        # Alpaca does not count a held leg as open, and shows a nested leg only under an order that is listed.
        if (status == "all" or (status == "open") == (order.status == OPEN and not is_held(order)))
        and not (nested and order.parent)
        and (not after or moment(order.created_at) > after)
        and (not until or moment(order.created_at) < until)
        and (not symbols or order.symbol.replace("/", "") in symbols)
        and query.get("side", order.side) == order.side
        and asset_class(order.symbol) in query.get("asset_class", asset_class(order.symbol)).split(",")
    )
    return list(islice(shown, min(_count(query, "limit", 50), 500)))


def activities(views: Views, query: Query, types: str | None) -> list[Json]:
    size = _count(query, "page_size", 100)
    if size > 100:
        raise Refusal("malformed", "tried to set the page size above the maximum of 100")
    ascending = _choice(query, "direction", "desc", "asc") == "asc"
    after, until, day = _time(query, "after"), _time(query, "until"), _time(query, "date")
    rows = views.broker.book.read_ledger()
    if after:
        rows = rows[bisect_right(rows, after.replace(microsecond=0).timestamp(), key=lambda row: row.at) :]
    if until:
        rows = rows[: bisect_left(rows, until.replace(microsecond=0).timestamp(), key=lambda row: row.at)]
    if token := query.get("page_token"):
        index = (bisect_right if ascending else bisect_left)(rows, token, key=activity_id)
        rows = rows[index:] if ascending else rows[:index]
    types = types or query.get("activity_types")
    other_category = {"trade_activity": False, "non_trade_activity": True}.get(query.get("category", ""))
    shown = (
        views.activity(row)
        for row in (rows if ascending else reversed(rows))
        if not (isinstance(row, Trade) and row.amends)
        and isinstance(row, Trade) is not other_category
        and (not types or activity_type(row) in types.split(","))
        and (not day or moment(row.at).date() == day.date())
        and ("order_id" not in query or (isinstance(row, Trade) and row.order_id == query["order_id"]))
    )
    return list(islice(shown, size))


def is_nested(query: Query) -> bool:
    return query.get("nested", "").lower() == "true"


def _choice(query: Query, name: str, *choices: str) -> str:
    if query.get(name, choices[0]) not in choices:
        raise Refusal("malformed", f"{name} must be one of {', '.join(choices)}")
    return query.get(name, choices[0])


def _count(query: Query, name: str, default: int) -> int:
    value = query.get(name, str(default))
    if not (value.isdecimal() and len(value) < 10 and int(value)):
        raise Refusal("malformed", f"{name} must be a whole number above zero")
    return int(value)


def _time(query: Query, name: str) -> datetime | None:
    if name not in query:
        return None
    try:
        time = datetime.fromisoformat(query[name])
    except ValueError:
        raise Refusal("malformed", f"{name} must be an RFC 3339 time or a date") from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)
