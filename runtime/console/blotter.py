"""One page of our intents and other people's orders together, newest first."""

import math
from decimal import Decimal
from typing import Literal

from msgspec import Struct

from tradeonce.actors.progress import Status
from tradeonce.actors.states import LIVE_INTENTS
from tradeonce.actors.store import ExternalOrder, Store
from tradeonce.embedded import LARGEST_PAGE, Runtime
from tradeonce.routes import Arguments

PAGE = 25

_STATES = {
    "all": (),
    "live": tuple(LIVE_INTENTS),
    "unknown": ("unknown",),
    "failed": ("rejected", "denied", "expired", "not_placed"),
}


class Query(Arguments, frozen=True):
    """A page holds the intents numbered below `before`, and the external orders below `(until, under)`."""

    view: Literal["all", "live", "unknown", "failed", "external"] = "all"
    search: str = ""
    before: int | None = None
    until: float = math.inf
    under: str = ""


class Row(Struct, frozen=True, kw_only=True):
    """`name` is an intent's key, or the broker's ID of an external order, which has no `number`."""

    name: str
    number: int | None = None
    at: float
    symbol: str
    side: str
    quantity: Decimal
    filled: Decimal
    limit_price: Decimal | None
    stop_price: Decimal | None
    trailing: bool = False
    average_price: Decimal | None
    state: str
    code: str = ""
    reason: str = ""
    strategy: str | None = None
    form: str | None = None
    parent: str | None = None


class Page(Struct, frozen=True):
    """`here` asks for this page again without what has come since, and `older` for the next."""

    rows: list[Row]
    here: Query
    older: Query | None


async def page(runtime: Runtime, store: Store, query: Query) -> Page:
    search, ours = query.search.strip(), []
    if query.view != "external":
        ours = await runtime.intents(state=_STATES[query.view], search=search, before=query.before, limit=PAGE + 1)
    # A broker's page shows order IDs, not keys, so those are what an operator has to hand.
    named, outside = await store.find(client_ids=[search], broker_ids=[search]) if search else ([], [])
    if query.view == "all" and not ours:
        ours = [one.status() for one in named if query.before is None or one.number < query.before]
    if query.view in ("all", "live", "external"):
        recent = await runtime.external_orders(limit=LARGEST_PAGE)
        outside = [*outside, *(one for one in recent if search.lower() in f"{one.symbol} {one.broker_id}".lower())]
    shown = {
        (one.order.created_at, one.broker_id): one
        for one in outside
        if query.view in ("all", "external") or (query.view == "live" and one.order.reserved)
    }
    places = sorted((place for place in shown if place < (query.until, query.under)), reverse=True)[: PAGE + 1]
    return _cut(query, [of_intent(one) for one in ours], [_of_external(shown[place]) for place in places])


def _cut(query: Query, ours: list[Row], outside: list[Row]) -> Page:
    """Each list keeps its own order and cursor, so that paging skips nothing even if a clock was set back."""
    view, search, before, until, under = query.view, query.search, query.before, query.until, query.under
    top = (outside[0].at, outside[0].name + "\0") if outside else (0.0, "")
    here = Query(view=view, search=search, before=(ours[0].number or 0) + 1 if ours else 0, until=top[0], under=top[1])
    rows: list[Row] = []
    while (ours or outside) and len(rows) < PAGE:
        if ours and not (outside and outside[0].at > ours[0].at):
            rows.append(ours.pop(0))
            before = rows[-1].number
        else:
            rows.append(outside.pop(0))
            until, under = rows[-1].at, rows[-1].name
    older = Query(view=view, search=search, before=before, until=until, under=under)
    return Page(rows, here, older if ours or outside else None)


def of_intent(status: Status) -> Row:
    terms = status.form or status.intent
    return Row(
        name=status.key,
        number=status.number,
        at=status.created_at,
        symbol=status.symbol,
        side=status.side,
        quantity=status.quantity,
        filled=status.filled,
        limit_price=getattr(terms, "limit_price", None),
        stop_price=getattr(terms, "stop_price", None) or getattr(terms, "oco_stop_price", None),
        trailing=bool(getattr(terms, "trail_amount", None) or getattr(terms, "trail_percent", None)),
        average_price=status.average_price and round(status.average_price, 8),
        state=status.state,
        code=status.code,
        reason=status.reason,
        strategy=terms.strategy if terms else None,
        form=status.form.kind if status.form else None,
        parent=status.parent,
    )


def _of_external(external: ExternalOrder) -> Row:
    order = external.order
    return Row(
        name=external.broker_id,
        at=order.created_at,
        symbol=external.symbol,
        side=external.side,
        quantity=order.quantity,
        filled=order.filled,
        limit_price=order.limit_price,
        stop_price=order.stop_price,
        average_price=round(order.value / order.filled, 8) if order.value and order.filled else None,
        state=order.state,
    )
