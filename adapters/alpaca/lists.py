"""Reading every page of Alpaca's lists, and keeping our place in its activities."""

import time
from urllib.parse import urlencode

from msgspec import Struct

from tradeonce.actors.errors import VenueError
from tradeonce.adapters.alpaca import models
from tradeonce.adapters.alpaca.facts import ADJUSTING, ENDED
from tradeonce.adapters.alpaca.models import Order, Row, seconds, stamp
from tradeonce.adapters.alpaca.rest import ONE_REQUEST, Rest

ORDERS_A_PAGE = 500
ROWS_A_PAGE = 100
OVERLAP = 60
"""Seconds for which a late activity is waited for."""

FILLS = "/v2/account/activities/FILL?"
FEES = f"/v2/account/activities?activity_types={','.join(ADJUSTING)}&"


class Place(Struct, frozen=True, array_like=True):
    """Reads start at `floor`. `mark` is the newest row that was known at `marked_at`.

    The first two are Alpaca's times. Ours only measures how long ago that was, so skew cannot skip a row.
    """

    floor: float | None = None
    mark: float | None = None
    marked_at: float = 0.0

    def moved(self, newest: float | None, began: float, ended: float) -> "Place":
        floor = self.floor
        if self.mark is not None:
            if began - self.marked_at < OVERLAP:
                return self
            floor = max(floor or 0, self.mark - 1)  # The filter is exclusive, and in whole seconds.
        if newest is not None and (self.mark is None or newest > self.mark):
            return Place(floor, newest, ended)
        return Place(floor, self.mark, self.marked_at)


async def open_orders(rest: Rest) -> list[Order]:
    """Alpaca lists a held leg only under its parent, and hides every leg of a finished parent when it nests."""
    found = await orders(rest, "open")
    nested = []
    if any(order.order_class in ("oco", "oto", "bracket") for order in found):
        nested = await orders(rest, "open", nested="true")
    shown = {order.id for order in nested}
    orphans = [order for order in found if order.order_class == "bracket" and order.id not in shown]
    if made := [at for order in orphans if (at := seconds(order.created_at))]:
        symbols = ",".join(sorted({order.symbol or "" for order in orphans}))
        history = await orders(rest, "all", min(made) - 1, max(made) + 2, nested="true", symbols=symbols)
        wanted = {order.id for order in orphans}
        families = [order.legs for order in history if order.legs and any(leg.id in wanted for leg in order.legs)]
        nested += [leg for legs in families for leg in legs]
    # A leg that has ended is shown under its open parent too.
    return (
        list({order.id: order for order in (*found, *nested) if order.status not in ENDED}.values())
        if nested
        else found
    )


async def orders(
    rest: Rest, status: str, since: float | None = None, until: float | None = None, **filters: str
) -> list[Order]:
    """Oldest first, because a submission time can move later while we read, which would hide it going backwards."""
    found: dict[str, Order] = {}
    start = {} if since is None else {"after": stamp(since)}
    while True:
        end = {"until": stamp(until)} if until and "after" in start else {}
        query = urlencode({"status": status, "limit": ORDERS_A_PAGE, "direction": "asc", **filters, **start, **end})
        page = await rest.read(f"/v2/orders?{query}", ONE_REQUEST, models.orders, "its orders")
        known = len(found)
        found.update((order.id, order) for order in page)
        # Alpaca does not say whether nested legs count towards the limit.
        if len(page) + sum(len(order.legs or ()) for order in page) < ORDERS_A_PAGE:
            break
        if len(page) > ORDERS_A_PAGE and len(found) == known:
            break  # A host that does not page has given the whole list twice.
        by_id = "after_order_id" in start
        if by_id and len(found) == known:
            raise VenueError("Alpaca's list of orders repeats a page instead of moving on")
        # `after` is exclusive, so step back over any ties. Where they fill a page, only the order's ID gets past them.
        first, last = (seconds(order.submitted_at or order.created_at) for order in (page[0], page[-1]))
        if by_id or first is None or last is None or last - first < 2 or len(found) == known:
            start = {"after_order_id": page[-1].id}
        else:
            start = {"after": stamp(last - 1)}
    legs = {leg.id: leg for order in found.values() for leg in order.legs or ()}
    # The parent of a multi-leg order has no symbol or side of its own.
    return [order for order in (legs | found).values() if not order.legs or (order.symbol and order.side)]


async def rows(rest: Rest, source: str, after: float | None, **filters: str) -> list[Row]:
    found: dict[str, Row] = {}
    query = {"direction": "asc", "page_size": str(ROWS_A_PAGE), **filters}
    if after is not None:
        query["after"] = stamp(after)
    while True:
        page = await rest.read(source + urlencode(query), ONE_REQUEST, models.rows, "its activities")
        known = len(found)
        found.update((row.id, row) for row in page)
        # A host that does not page gives more than was asked for, and the same again.
        if len(page) < ROWS_A_PAGE or (len(page) > ROWS_A_PAGE and len(found) == known):
            return list(found.values())
        if len(found) == known:
            raise VenueError("Alpaca's list of activities repeats a page instead of moving on")
        query["page_token"] = page[-1].id


async def since(rest: Rest, source: str, place: Place | None) -> tuple[list[Row], Place]:
    """The rows from `place` on, and the next place. With none, start just before the newest row."""
    if place is None:
        last = await rest.read(f"{source}direction=desc&page_size=1", ONE_REQUEST, models.rows, "its activities")
        if not last:
            return [], Place()
        newest = _newest(rest, last)
        place = Place((rest.now() if newest is None else newest) - OVERLAP)
    began = time.time()
    found = await rows(rest, source, place.floor)
    return found, place.moved(_newest(rest, found), began, time.time())


def _newest(rest: Rest, found: list[Row]) -> float | None:
    newest = max((at for row in found if (at := row.at) is not None), default=None)
    # One row dated in the future must not carry the cursor past those still to come.
    return None if newest is None else min(newest, rest.now())
