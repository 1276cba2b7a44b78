"""The simulated broker: its truth, and everything a script or a person can make it do."""

from decimal import Decimal
from typing import Any, Self

import msgspec
from msgspec import Struct

from tradeonce.actors.errors import InvalidInput
from tradeonce.actors.intent import Intent
from tradeonce.actors.values import ZERO, Number, label, number, positive
from tradeonce.adapters.simulator.account import Position
from tradeonce.adapters.simulator.market import Market
from tradeonce.adapters.simulator.records import OPEN, Fee, Order, Refusal, Request, Trade, Trail


class _Saved(Struct, tag="simulated-broker-1"):
    orders: list[Order]
    ledger: list[tuple[Trade | None, Fee | None]]
    held: dict[str, Position]
    cash: Decimal
    prices: dict[str, Decimal]
    is_open: bool
    serial: int
    at: float


class Broker(Market):
    """One account. Wherever an order is asked for, its ID or its client ID will do."""

    @property
    def orders(self) -> list[Order]:
        self.clock.catch_up()
        return self.book.orders

    @property
    def executions(self) -> list[Trade]:
        """Every execution, with busts and corrections as further rows."""
        self.clock.catch_up()
        return [row for row in self.book.ledger if isinstance(row, Trade)]

    @property
    def positions(self) -> dict[str, Decimal]:
        self.clock.catch_up()
        return {symbol: quantity for symbol, (quantity, _) in self.book.account.held.items()}

    @property
    def requests(self) -> list[Request]:
        self.clock.catch_up()
        return self._requests

    @property
    def open_orders(self) -> list[Order]:
        self.clock.catch_up()
        return self.book.working()

    @property
    def cash(self) -> Decimal:
        self.clock.catch_up()
        return self.book.account.cash

    @property
    def equity(self) -> Decimal:
        return self.cash + sum(
            quantity * self.prices[symbol] if symbol in self.prices else cost
            for symbol, (quantity, cost) in self.book.account.held.items()
        )

    def order(self, order: Order | str) -> Order:
        self.clock.catch_up()
        return self.book.get(order)

    def set_price(self, symbol: str, price: Number) -> None:
        at = self.clock.now()
        self.prices[label("symbol", symbol)] = positive("price", price)
        for order in list(self.book.resting.get(symbol, {}).values()):
            self._match(order, self.listing(symbol), at, resting=True)

    def open_market(self) -> None:
        at = self.clock.now()
        self.is_open = True
        for order in self.book.working():
            self._match(order, self.listing(order.symbol), at)

    def close_market(self) -> None:
        """Orders are still taken, and wait for the open."""
        self.clock.catch_up()
        self.is_open = False

    def end_day(self) -> None:
        """Close the market and expire its day orders."""
        self.close_market()
        for order in self.book.working():
            if order.time_in_force == "day":
                self._end(order, "expired", self.clock.now(), "the trading day ended")

    def place(self, symbol: str, side: str, quantity: Number, *, client_id: str | None = None, **terms: Any) -> Order:
        """Place an order, with `terms` as for an `Intent`. Without a client ID it counts as placed by hand."""
        asked = Intent(key="-", symbol=symbol, side=side, quantity=quantity, **terms)
        return self.take(client_id, asked, asked.quantity)

    def bracket(
        self, symbol: str, side: str, quantity: Number, take_profit: Number, stop_loss: Number, **terms: Any
    ) -> Order:
        """A person places an entry with two exits, which are held until it has filled."""
        asked = Intent(key="-", symbol=symbol, side=side, quantity=quantity, **terms)
        exits = positive("take_profit", take_profit), positive("stop_loss", stop_loss)
        return self.take(None, asked, asked.quantity, exits)

    def take(
        self, client_id: str | None, asked: Intent, quantity: Decimal, bracket: tuple[Decimal, Decimal] | None = None
    ) -> Order:
        """Accept an order for `quantity` on an intent's other terms."""
        trails = asked.trail_amount or asked.trail_percent
        return self.accept(
            client_id,
            asked.symbol,
            asked.side,
            quantity,
            asked.limit_price,
            asked.stop_price,
            asked.time_in_force or "day",
            asked.post_only,
            client_id is None,
            trail=Trail(asked.trail_amount, asked.trail_percent) if trails else None,
            oco_stop_price=asked.oco_stop_price,
            bracket=bracket,
        )

    def trade(self, symbol: str, side: str, quantity: Number, price: Number | None = None) -> Order:
        """A person trades at once and in full, whatever the market is doing."""
        price = self.prices.get(symbol) if price is None else price
        asked = Intent(key="-", symbol=symbol, side=side, quantity=quantity, limit_price=price)
        at = self.clock.now()
        order = Order(
            self._id(), None, symbol, asked.side, asked.quantity, asked.limit_price, None, "day", False, True, at, at
        )
        self._vet(order)
        self.book.add(order)
        self._changed("new", order)
        self.fill(order)
        return order

    def fill(self, order: Order | str, quantity: Number | None = None, price: Number | None = None) -> Trade:
        """Execute the rest, or any `quantity`: even beyond the order's own, or after it has ended."""
        at, order = self.clock.now(), self.book.get(order)
        if price is None:
            price = order.limit_price or self.prices.get(order.symbol) or order.stop_price
        amount = positive("quantity", order.remaining if quantity is None else quantity)
        return self._trade(order, amount, positive("price", price), self.listing(order.symbol), at)

    def cancel(self, order: Order | str) -> Order:
        return self.end(order, "cancelled")

    def end(self, order: Order | str, status: str, reason: str = "") -> Order:
        """End an open order as cancelled, expired or rejected."""
        if status not in ("cancelled", "expired", "rejected"):
            raise InvalidInput(f"an order can be ended as cancelled, expired or rejected, not {status!r:.60}")
        at, order = self._open(order)
        self._end(order, status, at, reason)
        return order

    def reject_next(self, reason: str = "rejected by script", code: str = "rejected", count: int = 1) -> None:
        """Refuse the next orders that are not placed by hand."""
        self._rejections += [Refusal(code, reason) for _ in range(count)]

    def edit(
        self,
        order: Order | str,
        quantity: Number | None = None,
        limit_price: Number | None = None,
        stop_price: Number | None = None,
    ) -> Order:
        """Change an open order in place. `quantity` is its new total."""
        at, order = self._open(order)
        terms = _terms(order, quantity, limit_price, stop_price)
        self.book.lift(order, at)
        order.quantity, order.limit_price, order.stop_price = terms
        self._changed("edited", order)
        self._match(order, self.listing(order.symbol), at)
        return order

    def replace(
        self,
        order: Order | str,
        quantity: Number | None = None,
        limit_price: Number | None = None,
        stop_price: Number | None = None,
        client_id: str | None = None,
    ) -> Order:
        """End an open order in favour of a successor. `quantity` is the total of both: the successor gets the rest."""
        at, old = self._open(order)
        total, limit, stop = _terms(old, quantity, limit_price, stop_price)
        new = Order(
            self._id(), client_id, old.symbol, old.side, total - old.filled, limit, stop, old.time_in_force,
            old.post_only, client_id is None, at, at, triggered=old.triggered, replaces=old.id, trail=old.trail,
            parent=old.parent, legs=old.legs, sibling=old.sibling, waiting=old.waiting,
        )  # fmt: skip
        listing = self._vet(new, freed=old.remaining)
        self.book.add(new)
        self.book.lift(old, at)
        old.status, old.replaced_by = "replaced", new.id
        for other in self._open_among(old.sibling, *old.legs) + [self.book.by_id[p] for p in (old.parent,) if p]:
            other.sibling, other.parent = (new.id if name == old.id else name for name in (other.sibling, other.parent))
            other.legs = tuple(new.id if name == old.id else name for name in other.legs)
        self._changed("replaced", old)
        self._changed("new", new)
        self._match(new, listing, at)
        return new

    def bust(self, trade: Trade | str, reopen: bool = True) -> Trade:
        return self.correct(trade, 0, reopen=reopen)

    def correct(
        self, trade: Trade | str, quantity: Number | None = None, price: Number | None = None, reopen: bool = True
    ) -> Trade:
        """Restate an execution. A filled order that falls short works again or, without `reopen`, is cancelled."""
        at, name = self.clock.now(), trade if isinstance(trade, str) else trade.id
        rows = [row for row in self.executions if name in (row.id, row.amends)]
        if len(rows) != 1:
            raise Refusal("unknown_execution", f"execution {name!r:.60} does not exist, or was corrected already")
        old = rows[0]
        amount = old.quantity if quantity is None else number("quantity", quantity)
        if amount < 0:
            raise InvalidInput(f"quantity must not be negative, not {amount}")
        paid = old.price if price is None else positive("price", price)
        order, account, sign = self.book.by_id[old.order_id], self.book.account, 1 if old.side == "buy" else -1
        change, value = amount - old.quantity, amount * paid - old.quantity * old.price
        self.book.lift(order, at)
        order.filled += change
        order.value += value
        if order.status in (OPEN, "filled"):
            short = OPEN if reopen or order.status == OPEN else "cancelled"
            order.status = "filled" if order.filled >= order.quantity else short
        account.cash -= sign * value
        opened = account.quantity(old.symbol) * sign > 0
        account.move(old.symbol, sign * change, sign * (value if opened else change * paid), at, restated=opened)
        new = msgspec.structs.replace(
            old, id=self._id(), quantity=amount, price=paid, at=at, cumulative=order.filled, amends=old.id
        )
        self.book.ledger.append(new)
        self._changed("trade", order, new)
        return new

    def set_position(self, symbol: str, quantity: Number, price: Number | None = None) -> None:
        """Change a position and report nothing: an opening holding, or something the broker does not explain."""
        at, account = self.clock.now(), self.book.account
        amount = number("quantity", quantity)
        held, cost = account.held.get(label("symbol", symbol), (ZERO, ZERO))
        each = positive("price", price) if price else cost / held if held else self.prices.get(symbol, ZERO)
        account.move(symbol, -held, -cost, at)
        account.move(symbol, amount, amount * each, at)

    def split(self, symbol: str, ratio: Number) -> None:
        """Multiply the position and divide the price, silently. Resting orders keep their terms."""
        at, times = self.clock.now(), positive("ratio", ratio)
        self.book.account.move(symbol, self.book.account.quantity(symbol) * (times - 1), ZERO, at, restated=True)
        if symbol in self.prices:
            self.prices[symbol] /= times

    def transfer(self, symbol: str, quantity: Number) -> None:
        """Move a signed quantity in or out, and report it."""
        at, change = self.clock.now(), number("quantity", quantity)
        self.book.account.move(label("symbol", symbol), change, change * self.prices.get(symbol, ZERO), at)
        self.book.ledger.append(Fee(self._id(), symbol, change, at, is_transfer=True))
        self.clock.after(0, lambda: None)  # Wakes the streams, for a dialect that tells of transfers.

    def save(self) -> bytes:
        """The account and its history. Settings, faults and the log of requests are left out."""
        self.clock.catch_up()
        at, orders, account = self.clock.time, self.book.orders, self.book.account
        ledger = [(row, None) if isinstance(row, Trade) else (None, row) for row in self.book.ledger]
        saved = _Saved(orders, [*ledger], account.held, account.cash, self.prices, self.is_open, self._serial, at)
        return msgspec.msgpack.encode(saved)

    @classmethod
    def load(cls, data: bytes, **settings: Any) -> Self:
        try:
            saved = msgspec.msgpack.decode(data, type=_Saved)
        except msgspec.DecodeError as error:
            raise InvalidInput(f"this is not a saved simulated broker: {error}") from None
        broker = cls(**settings)
        book = broker.book
        for order in saved.orders:
            book.add(order)
            book.settle(order)
        book.ledger += [row for pair in saved.ledger for row in pair if row]
        broker.clock.time = saved.at
        book.account.held, book.account.cash = saved.held, saved.cash
        broker.prices = saved.prices | broker.prices
        broker.is_open, broker._serial = saved.is_open, saved.serial
        for order in book.working():
            if order.filled:
                broker._resume(order, broker.listing(order.symbol), resting=True)
        return broker

    def _open(self, order: Order | str) -> tuple[float, Order]:
        at, order = self.clock.now(), self.book.get(order)
        if order.status != OPEN:
            raise Refusal("not_open", f"the order is already {order.status}")
        return at, order


def _terms(
    order: Order, quantity: Number | None, limit_price: Number | None, stop_price: Number | None
) -> tuple[Decimal, Decimal | None, Decimal | None]:
    total = order.quantity if quantity is None else positive("quantity", quantity)
    if total <= order.filled:
        raise Refusal("already_filled", f"the quantity must be above the {order.filled} already filled")
    return (
        total,
        order.limit_price if limit_price is None else positive("limit_price", limit_price),
        order.stop_price if stop_price is None else positive("stop_price", stop_price),
    )
