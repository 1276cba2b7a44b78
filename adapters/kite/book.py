"""The day's orders and trades, and the cheapest reading that can vouch for one order."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from urllib.parse import quote

from msgspec.structs import replace

from tradeonce.actors.errors import LoginNeeded, VenueError
from tradeonce.actors.venue import Execution, OrderRef, Report
from tradeonce.adapters.kite import facts, models
from tradeonce.adapters.kite.rest import READ, Rest
from tradeonce.adapters.kite.shared import SharedRead
from tradeonce.adapters.wire.client import reading

LONG = 100
"""Orders in a book that costs more to read than one order's history and trades."""
_ALONE_AT_ONCE = 4


class DayBook:
    """It belongs to one event loop."""

    def __init__(self, rest: Rest) -> None:
        self._rest = rest
        self._read_orders = SharedRead(rest, "/orders", self._take_orders, "its order book")
        self._read_trades = SharedRead(rest, "/trades", self._take_trades, "its trades")
        self._order_rows, self._trade_rows = models.Rows(models.Order), models.Rows(models.Trade)
        self._orders: dict[str, models.Order] = {}
        self._trades: dict[str, list[models.Trade]] = {}
        self._executions: dict[int, tuple[models.Trade, Execution]] = {}
        self._lookups = 0

    def _take_orders(self, body: bytes) -> dict[str, models.Order]:
        self._orders = {str(row.order_id): row for row in self._order_rows(body)}
        return self._orders

    def _take_trades(self, body: bytes) -> list[models.Trade]:
        rows, self._trades = self._trade_rows(body), {}
        for row in rows:
            self._trades.setdefault(str(row.order_id), []).append(row)
        return rows

    async def orders(self) -> tuple[Iterable[models.Order], float]:
        book, at = await self._read_orders()
        return book.values(), at

    async def trades(self) -> list[models.Trade]:
        return (await self._read_trades())[0]

    async def executions(self) -> tuple[Execution, ...]:
        trades, at = await self._read_trades()
        # A tag never changes, so an earlier reading of the book will do if it has every order.
        if not self._trades.keys() <= self._orders.keys():
            await self._read_orders()
        earlier, made = self._executions, {}
        with reading("Kite", "its trades"):
            for one in trades:
                # An unchanged row is the same object, which the pair keeps alive.
                if (pair := earlier.get(id(one))) and pair[1].client_id:
                    made[id(one)] = pair
                elif one.quantity:
                    made[id(one)] = one, facts.execution(one, self._orders.get(str(one.order_id)), at)
        self._executions = made
        return tuple(execution for _, execution in made.values())

    async def lookup(self, order: OrderRef) -> Report | None:
        """Only the whole book, read after the question, can say that there is no such order."""
        known = self._orders.get(order.broker_id or "")
        if known and known.status == "COMPLETE" and known.filled_quantity >= known.quantity > 0:
            return await self._with_trades(known, time.time())  # Nothing more can happen to it.
        self._lookups += 1
        try:
            if not (known and facts.has_ended(known)) and (report := await self._alone(order)):
                return report
            book, at = await self._read_orders()
        finally:
            self._lookups -= 1
        if order.broker_id:
            row = book.get(order.broker_id)
        else:
            row = facts.tagged(book.values(), order.client_id or "", order.symbol)
        if row is None:
            return None
        report = await self._with_trades(row, at)
        return report if order.broker_id else replace(report, client_id=order.client_id)

    async def _alone(self, order: OrderRef) -> Report | None:
        """From the order's own history and trades. None leaves it to the book, which many lookups can share."""
        rest, name = self._rest, order.broker_id
        busy = self._lookups > _ALONE_AT_ONCE or rest.pacer.headroom()["others"] < 0.5
        if not (name and order.client_id) or len(self._orders) < LONG or busy:
            return None
        path = f"/orders/{quote(name, safe='')}"
        try:
            states, at = await rest.read(path, READ, models.orders, "an order's history"), time.time()
            # A history's rows may lack fields that the book's have.
            if not states or order.client_id not in facts.tags(states[-1]):
                return None
            trades = await rest.read(f"{path}/trades", READ, models.trades, "an order's trades")
            *earlier, row = states
            rows: list[models.Order | models.Trade] = [*states, *trades]
            if any(str(one.order_id) != name for one in rows) or any(map(facts.has_ended, earlier)):
                return None
            return self._report(row, trades, at) if _traded(trades) == row.filled_quantity else None
        except LoginNeeded:
            raise
        except VenueError:
            return None

    async def _with_trades(self, row: models.Order, at: float) -> Report:
        name = str(row.order_id)
        # The row is evidence enough, and reconciliation reads the trades again.
        with suppress(VenueError):
            if _traded(self._trades.get(name, ())) < row.filled_quantity:
                await self._read_trades()
            return self._report(row, self._trades.get(name, ()), at)
        return self._report(row, (), at)

    def _report(self, row: models.Order, trades: Sequence[models.Trade], at: float) -> Report:
        with reading("Kite", "its trades"):
            executions = tuple(facts.execution(one, row, at) for one in trades if one.quantity)
        return replace(facts.report(row, at, self._rest.secrets), executions=executions)


def _traded(trades: Iterable[models.Trade]) -> int:
    return sum(one.quantity for one in trades)
