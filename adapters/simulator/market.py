"""Taking orders and matching them against a price."""

import time
from collections.abc import Callable, Mapping
from decimal import ROUND_DOWN, Decimal
from random import Random
from uuid import UUID

from msgspec.structs import replace

from tradeonce.actors.errors import InvalidInput
from tradeonce.actors.values import ZERO, Number, number, positive
from tradeonce.adapters.simulator.book import Book
from tradeonce.adapters.simulator.clock import Clock
from tradeonce.adapters.simulator.faults import Faults
from tradeonce.adapters.simulator.records import OPEN, Fee, Listing, Order, Refusal, Request, Trade, Trail

Listener = Callable[[str, Order, Trade | None], None]

DUPLICATES = ("off", "open", "forever")
FEES = ("adjustment", "execution", "silent")
_ANY = Listing()
_FEE_STEP = Decimal("1e-9")


class Market:
    """What happens without anybody's help. `Broker` adds what a script can make happen."""

    def __init__(
        self,
        *,
        now: Callable[[], float] = time.time,
        seed: int | None = None,
        prices: Mapping[str, Number] | None = None,
        cash: Number = 1_000_000,
        borrowing: bool = True,
        shorting: bool = True,
        duplicates: str = "off",
        partial_fills: float = 0.0,
        fill_gap: float = 0.2,
        fees: str = "adjustment",
        listings: Mapping[str, Listing] | None = None,
        unlisted: Listing | None = _ANY,
        rate_limit: tuple[int, float] | None = None,
    ) -> None:
        for name, value, choices in (("duplicates", duplicates, DUPLICATES), ("fees", fees, FEES)):
            if value not in choices:
                raise InvalidInput(f"{name} must be one of {', '.join(choices)}, not {value!r:.60}")
        if not 0 <= partial_fills <= 1:
            raise InvalidInput(f"partial_fills is a chance from 0 to 1, not {partial_fills}")
        if rate_limit and not min(rate_limit) > 0:
            raise InvalidInput(f"rate_limit is (requests, seconds), both above zero, not {rate_limit}")
        self.random = Random(seed)
        self.clock = Clock(now)
        self.faults = Faults(self.clock, Random(self.random.getrandbits(64)))
        self.book = Book(number("cash", cash), lambda kind: self.clock.now() - self.faults.lags[kind])
        self.prices = {symbol: positive(f"the price of {symbol}", price) for symbol, price in (prices or {}).items()}
        self.borrowing = borrowing
        self.shorting = shorting
        self.duplicates = duplicates
        self.partial_fills = partial_fills
        self.fill_gap = fill_gap
        self.fees = fees
        self.listings = dict(listings or {})
        self.unlisted = unlisted
        self.rate_limit = rate_limit
        self.spent = (0.0, 0)
        self.is_open = True
        self.on_request: Callable[[Request], object] | None = None
        self.listeners: list[Listener] = []
        self._requests: list[Request] = []
        self._rejections: list[Refusal] = []
        self._prefix = str(UUID(int=self.random.getrandbits(128), version=4))[:24]
        self._serial = 10**11

    def listing(self, symbol: str) -> Listing:
        listing = self.listings.get(symbol, self.unlisted)
        if listing is None:
            raise Refusal("unknown_symbol", f"{symbol!r:.60} is not traded here")
        return listing

    def in_use(self, client_id: str | None) -> bool:
        """Whether duplicate protection would refuse this ID."""
        earlier = self.book.by_client_id.get(client_id or "", ())
        return any(self.duplicates == "forever" or self.duplicates == order.status == OPEN for order in earlier)

    def arrive(self, request: Request) -> None:
        request.at = self.clock.now()
        self._requests.append(request)
        if self.on_request:
            self.on_request(request)

    def accept(
        self,
        client_id: str | None,
        symbol: str,
        side: str,
        quantity: Decimal,
        limit_price: Decimal | None,
        stop_price: Decimal | None,
        time_in_force: str,
        post_only: bool = False,
        by_hand: bool = False,
        *,
        trail: Trail | None = None,
        oco_stop_price: Decimal | None = None,
        bracket: tuple[Decimal, Decimal] | None = None,
    ) -> Order:
        """Take a well-formed order and match it, or raise `Refusal`. A `bracket` is its exits' limit and stop."""
        at = self.clock.now()
        order = Order(
            self._id(), client_id, symbol, side, quantity, limit_price, stop_price, time_in_force, post_only, by_hand,
            at, at,
        )  # fmt: skip
        if trail:
            order.trail = replace(trail, mark=self.prices.get(symbol, ZERO))
            order.stop_price = order.trail.stop(side)
            if not order.trail.mark or order.stop_price <= 0:
                raise Refusal("no_price", f"a trailing stop needs a price for {symbol} that is above its trail")
        listing = self._vet(order)
        legs = self._legs(order, oco_stop_price, bracket) if oco_stop_price or bracket else ()
        for each in (order, *legs):
            self.book.add(each)
        for each in (order, *legs):
            self._changed("new", each)
        for each in (order, *legs):
            self._match(each, listing, at)
        return order

    def _legs(self, order: Order, stop: Decimal | None, bracket: tuple[Decimal, Decimal] | None) -> tuple[Order, ...]:
        blank = replace(order, client_id=None, limit_price=None, stop_price=None, post_only=False, parent=order.id)
        profit = order
        if bracket:
            blank = replace(blank, side="sell" if order.side == "buy" else "buy", waiting=True)
            profit, stop = replace(blank, id=self._id(), limit_price=bracket[0]), bracket[1]
        loss = replace(blank, id=self._id(), stop_price=stop, sibling=profit.id)
        profit.sibling = loss.id
        legs = (profit, loss) if bracket else (loss,)
        order.legs = tuple(leg.id for leg in legs)
        return legs

    def _id(self) -> str:
        self._serial += 1
        return f"{self._prefix}{self._serial}"

    def _vet(self, order: Order, freed: Decimal = ZERO) -> Listing:
        book, symbol, limit = self.book, order.symbol, order.limit_price
        if self.duplicates != "off" and self.in_use(order.client_id):
            raise Refusal("duplicate", f"client order ID {order.client_id} is in use")
        if self._rejections and not order.by_hand:
            raise self._rejections.pop(0)
        listing = self.listing(symbol)
        if listing.lot and order.quantity % listing.lot:
            raise Refusal("off_lot", f"quantity {order.quantity} is not a multiple of {listing.lot}")
        if (
            listing.tick
            and not order.trail
            and any(price and price % listing.tick for price in (limit, order.stop_price))
        ):
            raise Refusal("off_tick", f"a price is not a multiple of {listing.tick}")
        price = self.prices.get(symbol)
        if price is None and limit is None and order.stop_price is None:
            raise Refusal("no_price", f"the simulated broker has no price for {symbol}: set one, or give a limit price")
        if order.post_only and price and _within_limit(order, price):
            raise Refusal("would_take", f"a post-only order at {limit} would trade at once at {price}")
        if order.side == "sell":
            if not (self.shorting and listing.shortable):
                free = book.account.quantity(symbol) - book.selling.get(symbol, ZERO) + freed
                if order.quantity > free:
                    raise Refusal("insufficient_quantity", f"{order.quantity} {symbol} asked for, {free} available")
        elif not self.borrowing and order.quantity * (limit or order.stop_price or price or ZERO) > book.account.cash:
            raise Refusal("insufficient_cash", f"the order costs more than the {book.account.cash} in cash")
        return listing

    def _match(self, order: Order, listing: Listing, at: float, resting: bool = False) -> None:
        """Trade at the price, or at its limit if the order was `resting` there or there is no price."""
        if order.status != OPEN or order.filled >= order.quantity or order.waiting:
            return
        trading = self.is_open or listing.always_open
        price = self.prices.get(order.symbol)
        if order.trail and not order.triggered and trading and price:
            self._follow(order, order.trail, price, at)
        if order.stop_price and not order.triggered:
            if not (trading and price) or (
                price < order.stop_price if order.side == "buy" else price > order.stop_price
            ):
                return
            order.triggered, resting = True, False
        if trading and (price is None or _within_limit(order, price)):
            price = (order.limit_price or price) if resting or price is None else price
            quantity = order.quantity - order.filled
            if self.partial_fills and order.time_in_force != "fok" and self.random.random() < self.partial_fills:
                quantity = self.part(quantity, listing)
            if price:
                self._trade(order, quantity, price, listing, at)
            if order.status == OPEN and order.time_in_force != "ioc":
                self._resume(order, listing, resting)
        if order.status == OPEN and order.time_in_force in ("ioc", "fok"):
            self._end(order, "cancelled", at, f"{order.time_in_force}: the rest could not trade at once")

    def _follow(self, order: Order, trail: Trail, price: Decimal, at: float) -> None:
        """Move a trailing stop, which no stream tells of."""
        if price < trail.mark if order.side == "buy" else price > trail.mark:
            self.book.lift(order, at)
            order.trail = replace(trail, mark=price)
            order.stop_price = order.trail.stop(order.side)
            self.book.settle(order)

    def _resume(self, order: Order, listing: Listing, resting: bool) -> None:
        self.clock.after(self.fill_gap, lambda: self._match(order, listing, self.clock.now(), resting))

    def part(self, quantity: Decimal, listing: Listing) -> Decimal:
        """A seeded share of the quantity in whole steps, or all of it if it is a single step."""
        step = listing.lot or Decimal(1).scaleb(min(0, int(quantity.normalize().as_tuple().exponent)))
        steps = int(quantity / step)
        return step * self.random.randrange(1, steps) if steps > 1 else quantity

    def _trade(self, order: Order, quantity: Decimal, price: Decimal, listing: Listing, at: float) -> Trade:
        book = self.book
        book.lift(order, at)
        value = quantity * price
        order.filled += quantity
        order.value += value
        if order.status == OPEN and order.filled >= order.quantity:
            order.status = "filled"
        fee = ZERO
        if order.side == "buy":
            book.account.cash -= value
            book.account.move(order.symbol, quantity, value, at)
            if listing.fee_rate:
                fee = (quantity * listing.fee_rate).quantize(_FEE_STEP, ROUND_DOWN).normalize()
        else:
            book.account.cash += value
            book.account.move(order.symbol, -quantity, -value, at)
        trade = Trade(
            self._id(), order.id, order.client_id, order.symbol, order.side, quantity, price, at, order.filled, fee
        )
        book.ledger.append(trade)
        if fee:
            book.account.move(order.symbol, -fee, -fee * price, at)
            if self.fees == "adjustment":
                book.ledger.append(Fee(self._id(), order.symbol, -fee, at))
        self._changed("trade", order, trade)
        if order.sibling or order.legs:
            self._after_linked_trade(order, quantity, listing, at)
        return trade

    def _after_linked_trade(self, order: Order, quantity: Decimal, listing: Listing, at: float) -> None:
        for other in self._open_among(order.sibling):
            if other.remaining <= quantity:
                self._close(other, "cancelled", at, "its linked order filled")
            else:
                self.book.lift(other, at)
                other.quantity -= quantity
                self._changed("edited", other)
        if order.status == "filled":
            exits = [leg for leg in self._open_among(*order.legs) if leg.waiting]
            for leg in exits:
                self.book.lift(leg, at)
                leg.waiting = False
                self._changed("new", leg)
            for leg in exits:
                self._match(leg, listing, at)

    def _open_among(self, *names: str | None) -> list[Order]:
        orders = (self.book.by_id[name] for name in dict.fromkeys(names) if name)
        return [order for order in orders if order.status == OPEN]

    def _end(self, order: Order, status: str, at: float, reason: str = "") -> None:
        """End an order, and every order linked to it."""
        for each in self._open_among(order.id, order.sibling, order.parent, *order.legs):
            self._close(each, status if each is order or status == "expired" else "cancelled", at, reason)

    def _close(self, order: Order, status: str, at: float, reason: str) -> None:
        self.book.lift(order, at)
        order.status, order.reason = status, reason
        self._changed(status, order)

    def _changed(self, kind: str, order: Order, trade: Trade | None = None) -> None:
        self.book.settle(order)
        for listener in self.listeners:
            listener(kind, order, trade)


def _within_limit(order: Order, price: Decimal) -> bool:
    limit = order.limit_price
    return limit is None or (price <= limit if order.side == "buy" else price >= limit)
