"""Everything the broker knows, and how it looks to a reader who may be behind."""

from bisect import bisect_right
from collections.abc import Callable
from copy import copy
from decimal import Decimal

from tradeonce.actors.values import ZERO
from tradeonce.adapters.simulator.account import Account, Position
from tradeonce.adapters.simulator.records import OPEN, Fee, Order, Refusal, Trade


class Book:
    """`moment(kind)` gives the moment as of which that kind of read is answered."""

    def __init__(self, cash: Decimal, moment: Callable[[str], float]) -> None:
        self._moment = moment
        self.account = Account(cash)
        self.orders: list[Order] = []
        self.by_id: dict[str, Order] = {}
        self.by_client_id: dict[str, tuple[Order, ...]] = {}
        self.ledger: list[Trade | Fee] = []
        self.resting: dict[str, dict[str, Order]] = {}
        self.selling: dict[str, Decimal] = {}
        self._undo: list[tuple[float, Order]] = []

    def add(self, order: Order) -> None:
        self.orders.append(order)
        self.by_id[order.id] = order
        if order.client_id is not None:
            self.by_client_id[order.client_id] = (*self.by_client_id.get(order.client_id, ()), order)

    def get(self, order: Order | str) -> Order:
        """The order itself, given a copy, its ID or its client ID."""
        name = order if isinstance(order, str) else order.id
        if name in self.by_id:
            return self.by_id[name]
        if name in self.by_client_id:
            return self.by_client_id[name][-1]
        raise Refusal("unknown_order", f"there is no order {name!r:.80}")

    def lift(self, order: Order, at: float) -> None:
        """Take an order off the book to change it, remembering how it was."""
        if at > order.updated_at:
            self._undo.append((at, copy(order)))
            order.updated_at = at
        resting = self.resting.get(order.symbol)
        if resting and order.id in resting and order.side == "sell" and not order.held:
            self.selling[order.symbol] -= order.remaining

    def settle(self, order: Order) -> None:
        """Put back a new or lifted order, if it can still trade."""
        if order.status == OPEN:
            self.resting.setdefault(order.symbol, {})[order.id] = order
            if order.side == "sell" and not order.held:
                self.selling[order.symbol] = self.selling.get(order.symbol, ZERO) + order.remaining
        elif resting := self.resting.get(order.symbol):
            resting.pop(order.id, None)

    def working(self) -> list[Order]:
        return [order for resting in self.resting.values() for order in resting.values()]

    def read_order(self, order_id: str | None, client_id: str | None = None) -> Order | None:
        """Where a client ID was used twice, the later order."""
        moment = self._moment("orders")
        if order_id is None:
            orders = self.by_client_id.get(client_id or "", ())
        else:
            orders = (self.by_id[order_id],) if order_id in self.by_id else ()
        for order in reversed(orders):
            if order.created_at <= moment:
                return order if order.updated_at <= moment else self._before(moment)[order.id]
        return None

    def read_legs(self, order: Order) -> list[Order]:
        return [leg for name in order.legs if (leg := self.read_order(name))]

    def read_open_orders(self) -> list[Order]:
        moment = self._moment("orders")
        orders = {order.id: order for order in self.working()} | self._before(moment)
        shown = [order for order in orders.values() if order.status == OPEN and order.created_at <= moment]
        return sorted(shown, key=lambda order: (order.created_at, order.id))

    def read_orders(self, since: float) -> list[Order]:
        moment = self._moment("orders")
        before = self._before(moment)
        first, last = (bisect_right(self.orders, at, key=lambda o: o.created_at) for at in (since - 1e-6, moment))
        return [before.get(order.id, order) for order in self.orders[first:last]]

    def read_ledger(self, start: int = 0) -> list[Trade | Fee]:
        return self.ledger[start : bisect_right(self.ledger, self._moment("executions"), key=lambda row: row.at)]

    def read_positions(self) -> dict[str, Position]:
        return self.account.as_of(self._moment("positions"))

    def _before(self, moment: float) -> dict[str, Order]:
        """Each order that has changed since then, as it was."""
        orders = {}
        for at, order in reversed(self._undo):
            if at <= moment:
                break
            orders[order.id] = order
        return orders
