"""The broker's own records by intent, and what of them the runtime has been told.

Only a fact that no channel has yet delivered can excuse a breach, and only by its own quantity.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from decimal import Decimal

from msgspec import Struct

from tradeonce.actors.intent import BUY, Intent
from tradeonce.actors.values import ZERO
from tradeonce.actors.venue import Adjustment, Execution, Report
from tradeonce.adapters.simulator import Broker, Order, Request, Trade
from tradeonce.simulation.timeline import Timeline, true_time


class Sent(Struct):
    """One client order ID, as seen on the wire."""

    client_id: str
    intent: Intent
    quantity: Decimal
    at: float
    submits: int = 0
    in_transit: int = 0
    unsettled: int = 0
    """Requests that no reply has shown to have placed nothing."""
    clock_moved: float = 0.0
    rejected: bool = False
    not_found: bool = False
    given_up: bool = False


class Move(Struct, frozen=True):
    """A change to a position. It is known once all its `facts` are told; with none, it never is."""

    symbol: str
    change: Decimal
    facts: tuple[str, ...]
    foreseen: bool = False
    """It is a fill that one of our reservations stood for."""
    either_way: bool = False
    order: Order | None = None
    at: float = 0.0
    by_hand: bool = False


class Growth(Struct, frozen=True):
    """Somebody else let an order trade `quantity` more. It is known once that order is reported as of `at`."""

    order: Order
    quantity: Decimal
    at: float


class Truth:
    def __init__(self, broker: Broker, timeline: Timeline, digest_seconds: float) -> None:
        self.broker = broker
        self._timeline = timeline
        self.digest_seconds = digest_seconds
        """The longest that a fact takes to be committed, and so how old a decision is when its order leaves."""
        self.sent: dict[str, Sent] = {}
        self.sent_for: dict[str, list[Sent]] = defaultdict(list)
        self.orders_of: dict[str, list[Order]] = defaultdict(list)
        self.key_of: dict[str, str] = {}
        self.excess: dict[str, Decimal] = defaultdict(Decimal)
        """By key: what the broker, a person or a wrong `not_placed` added to the intent's orders."""
        self.restated: set[str] = set()
        self.moves: list[Move] = []
        self._growths: list[Growth] = []
        self._sizes: dict[str, Decimal] = {}
        self._trades: dict[str, Trade] = {}
        self._told: dict[str, list[tuple[float, float]]] = defaultdict(list)
        self._ledger_read = 0
        broker.listeners.append(self._changed)
        broker.on_request = self._arrived

    def _arrived(self, request: Request) -> None:
        if request.kind == "submit" and (sent := self.sent.get(request.client_id or "")):
            sent.in_transit -= 1

    def _changed(self, kind: str, order: Order, trade: Trade | None) -> None:
        sent = self.sent.get(order.client_id or "")
        if kind == "new" and (
            key := sent.intent.key if sent else self.key_of.get(order.replaces or order.parent or "")
        ):
            self.key_of[order.id] = key
            self.orders_of[key].append(order)
        key = self.key_of.get(order.id)
        name = f"{order.id[-3:]} ({key or 'outside'}: {order.side} {order.quantity} {order.symbol})"
        self._timeline.note("broker", order.symbol, name, kind, *(_trade_words(trade) if trade else ()))
        if trade is not None:
            self._traded(order, trade, key)
        elif kind == "edited":
            self._grew(order, order.quantity - self._sizes[order.id])
        elif kind == "new" and key and order.replaces:
            parent = self.broker.book.by_id[order.replaces]
            self._grew(order, order.quantity + parent.filled - parent.quantity)
            # If we never heard of its parent's own growth, the successor carries that too.
            self._growths += [Growth(order, g.quantity, order.updated_at) for g in self._growths if g.order is parent]
        elif kind == "new" and (key is None or (sent and sent.given_up)):
            self._grew(order, order.quantity)
        self._sizes[order.id] = order.quantity

    def _grew(self, order: Order, quantity: Decimal) -> None:
        if quantity > 0:
            self._growths.append(Growth(order, quantity, order.updated_at))
            if key := self.key_of.get(order.id):
                self.excess[key] += quantity

    def _traded(self, order: Order, trade: Trade, key: str | None) -> None:
        sign = 1 if order.side == BUY else -1
        self._trades[trade.id] = trade
        if trade.amends:
            change = trade.quantity - self._trades[trade.amends].quantity
            self.moves.append(Move(order.symbol, sign * change, (trade.id, trade.amends), either_way=True))
            if key:
                self.restated.add(key)
                self.excess[key] += abs(change)
            return
        stray = trade.quantity if order.status not in ("open", "filled") else max(order.filled - order.quantity, ZERO)
        if key and stray:
            self.excess[key] += min(stray, trade.quantity)
        foreseen = key is not None and not stray
        self.moves.append(Move(order.symbol, sign * trade.quantity, (trade.id,), foreseen, False, order, trade.at))
        if trade.fee and self.broker.fees != "adjustment":
            self.moves.append(Move(order.symbol, -trade.fee, (trade.id,) if self.broker.fees == "execution" else ()))

    def give_up(self, sent: Sent) -> None:
        """An operator, or `presume_absent_after`, has declared the order not placed."""
        sent.given_up = True
        for order in self.placed(sent):
            # A pair's limit order shrinks by what its stop has traded.
            self._grew(order, max(order.quantity, sent.quantity))

    def tell(self, facts: Iterable[object]) -> None:
        now = true_time()
        for fact in facts:
            if isinstance(fact, Report):
                self._tell(fact.broker_id, fact.at, now)
                if fact.client_id:
                    self._tell(fact.client_id, fact.at, now)
                self.tell((*fact.executions, *fact.legs))
            elif isinstance(fact, Execution | Adjustment):
                self._tell(fact.id, math.inf, now)

    def _tell(self, name: str, as_of: float, now: float) -> None:
        tellings = self._told[name]
        if not tellings or as_of > tellings[-1][1]:
            tellings.append((now, as_of))

    def forget_uncommitted(self) -> None:
        """A crash takes with it what was told too lately to have been committed."""
        for tellings in self._told.values():
            while tellings and tellings[-1][0] >= true_time() - self.digest_seconds:
                tellings.pop()

    def knows(self, name: str, as_of: float = 0.0) -> bool:
        by = true_time() - self.digest_seconds
        return any(at < by and shown >= as_of for at, shown in self._told.get(name, ()))

    def has_heard_of(self, sent: Sent) -> bool:
        """Even just before a crash, which that news may or may not have survived."""
        names = {order.id for order in self.placed(sent)}
        names |= {trade.id for trade in self._trades.values() if trade.order_id in names}
        return not names.isdisjoint(self._told)

    def untold(self, symbol: str) -> list[Move]:
        ledger = self.broker.book.ledger
        for row in ledger[self._ledger_read :]:
            if not isinstance(row, Trade):
                self.moves.append(Move(row.symbol, row.quantity, (row.id,)))
        self._ledger_read = len(ledger)
        return [m for m in self.moves if m.symbol == symbol and not (m.facts and all(map(self.knows, m.facts)))]

    def unknowable(self, symbol: str, side: str) -> Decimal:
        """How much of the worst case on this side is other people's doing, and not yet told."""
        sign = 1 if side == BUY else -1
        moves = [m for m in self.untold(symbol) if not m.foreseen and (m.either_way or m.change * sign > 0)]
        total = sum((abs(move.change) for move in moves), ZERO)
        for growth in self._growths:
            order = growth.order
            if (order.symbol, order.side) == (symbol, side) and not self.knows(order.id, growth.at):
                total += growth.quantity if order.id in self.key_of else min(growth.quantity, order.remaining)
        return total

    def traded_outside(self, symbol: str, side: str, counts: Callable[[Move], bool]) -> Decimal:
        total = ZERO
        for move in self.moves:
            order = move.order
            if order and order.id not in self.key_of and (order.symbol, order.side) == (symbol, side) and counts(move):
                total += abs(move.change)
        return total

    def turned_up(self, symbol: str, side: str) -> Decimal:
        """What orders that were declared not placed have traded."""
        orders = (order for sent in self.sent.values() if sent.given_up for order in self.placed(sent))
        return sum((order.filled for order in orders if (order.symbol, order.side) == (symbol, side)), ZERO)

    def placed(self, sent: Sent) -> tuple[Order, ...]:
        return self.broker.book.by_client_id.get(sent.client_id, ())

    def on_its_way(self, sent: Sent) -> Decimal:
        """A lost request counts too, because nobody can tell it from a slow one."""
        return sent.quantity if sent.in_transit > 0 and not sent.given_up and not self.placed(sent) else ZERO

    def filled(self, key: str) -> Decimal:
        return sum((order.filled for order in self.orders_of[key]), ZERO)

    def received(self, key: str, symbol: str) -> Decimal:
        """The fills less the fees that came with them, in whole lots."""
        ours = (trade for trade in self._trades.values() if self.key_of.get(trade.order_id) == key)
        net = self.filled(key) - sum(trade.fee for trade in ours if self.broker.fees == "execution")
        return net - net % lot if (lot := self.broker.listing(symbol).lot) else net

    def could_trade(self, key: str) -> Decimal:
        resting = could_fill(self.orders_of[key])
        return resting + sum(map(self.on_its_way, self.sent_for[key]))

    def position(self, symbol: str) -> Decimal:
        return self.broker.positions.get(symbol, ZERO)

    def resting(self, symbol: str, side: str) -> Decimal:
        return could_fill([one for one in self.broker.open_orders if (one.symbol, one.side) == (symbol, side)])

    def worst(self, symbol: str, side: str) -> Decimal:
        """X1, on the broker's figures."""
        ours = (one for one in self.sent.values() if (one.intent.symbol, one.intent.side) == (symbol, side))
        held = self.position(symbol)
        return (held if side == BUY else -held) + self.resting(symbol, side) + sum(map(self.on_its_way, ours))


def could_fill(orders: list[Order]) -> Decimal:
    """Of two linked orders, only one trades."""
    rests = {order.id: order.remaining for order in orders}
    live = (order for order in orders if order.remaining)
    pairs = {frozenset((one.id, one.sibling)): max(one.remaining, rests.get(one.sibling or "", ZERO)) for one in live}
    return sum(pairs.values(), ZERO)


def _trade_words(trade: Trade) -> tuple[object, ...]:
    return trade.id[-3:], f"of {trade.quantity} at {trade.price}", trade.amends and f"in place of {trade.amends[-3:]}"
