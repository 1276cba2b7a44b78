"""The simulated broker as an in-process venue."""

from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any, Self, TypeVar, cast

import anyio
import anyio.lowlevel

from tradeonce.actors.errors import LoginNeeded, Unsupported, VenueError
from tradeonce.actors.intent import Intent
from tradeonce.actors.pacer import Pacer
from tradeonce.actors.states import ACKNOWLEDGED, ENDED, PARTIALLY_FILLED
from tradeonce.actors.values import ZERO, Number
from tradeonce.actors.venue import (
    Activity,
    Adjustment,
    Connected,
    Execution,
    Held,
    Instrument,
    News,
    OrderRef,
    Outcome,
    Report,
    Result,
    Session,
    Ticket,
    Venue,
)
from tradeonce.adapters.simulator import Broker, Fault, Fee, Order, Refusal, Request, Trade
from tradeonce.adapters.simulator.link import Feed, Reply, deliver

T = TypeVar("T")

_ACCEPTED = Result.ACCEPTED
_STATES = {state.value: state for state in ENDED}
_COST = {"requests": 1}


class Paper(Venue):
    """Takes any symbol and, until given a price for it, fills a limit order at once at its limit.

    `rate_limit` is `(requests, seconds)` and defaults to the broker's. `lag` is what the runtime is told to expect of
    reads; `broker.faults.lag` makes them late. A reply slower than `timeout` is given up on.
    """

    name = "paper"
    features = frozenset({"trail", "oco"})
    submit_cost = cancel_cost = _COST

    def __init__(
        self,
        broker: Broker | None = None,
        *,
        prices: Mapping[str, str | int | float | Decimal] | None = None,
        account: str = "paper",
        rate_limit: tuple[int, float] | None = None,
        lag: float = 1.0,
        timeout: float = 10.0,
        refuses_reused_ids: bool | None = None,
    ) -> None:
        self.broker = broker or Broker(duplicates="forever" if refuses_reused_ids else "off", rate_limit=rate_limit)
        for symbol, price in (prices or {}).items():
            self.broker.set_price(symbol, price)
        rate_limit = rate_limit or self.broker.rate_limit
        self.pacer = Pacer(requests=rate_limit) if rate_limit else Pacer()
        self.lag = lag
        protected = self.broker.duplicates == "forever"
        self.refuses_reused_ids = protected if refuses_reused_ids is None else refuses_reused_ids
        self._account = account
        self._timeout = timeout
        self._feeds: list[Feed] = []

    def set_price(self, symbol: str, price: Number) -> None:
        self.broker.set_price(symbol, price)

    def save(self) -> bytes:
        return self.broker.save()

    @classmethod
    def load(cls, data: bytes, **options: Any) -> Self:
        return cls(Broker.load(data, duplicates="forever" if options.get("refuses_reused_ids") else "off"), **options)

    def check(self, intent: Intent, instrument: Instrument) -> None:
        if intent.venue_options:
            raise Unsupported(f"Paper has no venue option {next(iter(intent.venue_options))}")

    def prepare(self, ticket: Ticket) -> str:
        intent = ticket.intent
        request = f"{intent.side} {ticket.quantity!s} {intent.symbol}"
        if intent.limit_price:
            request = f"{request} limit {intent.limit_price!s}"
        if intent.oco_stop_price:
            return f"{request} or stop {intent.oco_stop_price!s}"
        if intent.trail_amount or intent.trail_percent:
            return f"{request} trail {intent.trail_amount or f'{intent.trail_percent!s}%'!s}"
        return f"{request} stop {intent.stop_price!s}" if intent.stop_price else request

    async def submit(self, ticket: Ticket, request: str) -> Outcome:
        broker = self.broker
        arrival = Request("submit", ticket.client_id)
        if broker.faults.rules or broker.rate_limit or len(self._feeds) != 1:
            return _outcome(await self._send(arrival, lambda: self._place(ticket)))
        broker.arrive(arrival)
        # The reply cannot be lost and says everything, so the stream need not say it again.
        feed = self._feeds[0]
        feed.muted = ticket.client_id
        try:
            return Outcome(_ACCEPTED, self._place(ticket))
        except Refusal as refusal:
            arrival.refusal = refusal.code
            return _outcome(Reply(None, refusal))
        finally:
            feed.muted = None

    def _place(self, ticket: Ticket) -> Report:
        intent, ledger = ticket.intent, self.broker.book.ledger
        start = len(ledger)
        order = self.broker.take(ticket.client_id, intent, ticket.quantity)
        executions: tuple[Execution, ...] = ()
        for row in ledger[start:]:
            if type(row) is Trade and row.order_id == order.id:
                executions += (self._execution(row, order.client_id),)
        return _report(order, executions, self._legs(order))

    async def cancel(self, order: OrderRef) -> Outcome:
        def act() -> None:
            self.broker.cancel(order.broker_id or order.client_id or "")

        return _outcome(await self._send(Request("cancel", order.client_id, order.broker_id), act))

    async def lookup(self, order: OrderRef) -> Report | None:
        def act() -> Report | None:
            found = self.broker.book.read_order(order.broker_id, order.client_id)
            return self._with_legs(found) if found else None

        return await self._read("lookup", act, order.client_id, order.broker_id)

    async def stream(self, hear: Callable[[News], None]) -> None:
        _result(await self._send(Request("connect"), lambda: None))
        woken = anyio.Event()
        with Feed(self.broker, lambda: woken.set()) as feed:
            self._feeds.append(feed)
            try:
                hear(Connected())
                while True:
                    self.broker.clock.catch_up()
                    while feed.events:
                        event = feed.events.popleft()
                        trades = (self._execution(event.trade, event.order.client_id),) if event.trade else ()
                        hear(_report(event.order, trades, self._legs(event.order)))
                    if feed.dropped:
                        raise VenueError("the simulated stream was dropped")
                    woken = anyio.Event()
                    with anyio.move_on_after(self.broker.clock.idle_for()):
                        await woken.wait()
            finally:
                self._feeds.remove(feed)

    async def account(self) -> str:
        return await self._read("account", lambda: self._account)

    async def open_orders(self) -> Sequence[Report]:
        return await self._read("orders", lambda: [*map(self._with_legs, self.broker.book.read_open_orders())])

    async def recent_orders(self, since: float) -> Sequence[Report]:
        return await self._read("orders", lambda: [*map(self._with_legs, self.broker.book.read_orders(since))])

    async def activity(self, cursor: str | None) -> Activity:
        def act() -> Activity:
            # The cursor names its last row too, so that one from another broker starts from the beginning.
            book = self.broker.book
            count, _, last = (cursor or "").partition(" ")
            start = int(count) if count.isdecimal() else 0
            if not (0 < start <= len(book.ledger) and book.ledger[start - 1].id == last):
                start = 0
            rows = book.read_ledger(start)
            end = start + len(rows)
            return Activity(
                [self._execution(row, row.client_id) for row in rows if type(row) is Trade],
                [Adjustment(r.id, r.symbol, r.quantity, r.at, not r.is_transfer) for r in rows if type(r) is Fee],
                f"{end} {book.ledger[end - 1].id}" if end else "0",
            )

        return await self._read("activity", act)

    async def positions(self) -> dict[str, Held]:
        held = await self._read("positions", self.broker.book.read_positions)
        return {symbol: Held(quantity, cost / quantity or None) for symbol, (quantity, cost) in held.items()}

    async def balances(self) -> dict[str, Decimal]:
        return await self._read("account", lambda: {"cash": self.broker.cash, "equity": self.broker.equity})

    async def instrument(self, symbol: str) -> Instrument:
        listing = await self._read("instrument", lambda: self.broker.listing(symbol))
        return Instrument(
            symbol,
            symbol,
            listing.lot,
            listing.tick,
            shortable=self.broker.shorting and listing.shortable,
            always_open=listing.always_open,
            fee_rate=ZERO if self.broker.fees == "execution" else listing.fee_rate,
        )

    async def prices(self, symbols: Sequence[str]) -> dict[str, Decimal]:
        prices = self.broker.prices
        return await self._read("prices", lambda: {symbol: prices[symbol] for symbol in symbols if symbol in prices})

    async def session(self) -> Session:
        return await self._read("session", lambda: Session(self.broker.is_open))

    async def _read(
        self, kind: str, act: Callable[[], T], client_id: str | None = None, order_id: str | None = None
    ) -> T:
        await anyio.lowlevel.checkpoint()
        await self.pacer.take(_COST)
        reply = await self._send(Request(kind, client_id, order_id), act)
        if reply.fault is Fault.THROTTLED:
            self.pacer.pause(reply.retry_after)
        return _result(reply)

    async def _send(self, request: Request, act: Callable[[], T]) -> Reply[T]:
        reply = deliver(self.broker, request, act)
        if reply.delay:
            await anyio.sleep(min(reply.delay, self._timeout))
        return Reply(reply.fault or Fault.HANG) if reply.delay > self._timeout else reply

    def _legs(self, order: Order) -> Sequence[Order]:
        return [self.broker.order(leg) for leg in order.legs] if order.sibling else ()

    def _with_legs(self, order: Order) -> Report:
        return _report(order, (), self.broker.book.read_legs(order) if order.sibling else ())

    def _execution(self, trade: Trade, client_id: str | None) -> Execution:
        symbol = trade.symbol
        moves = ((symbol, -trade.fee),) if trade.fee and self.broker.fees == "execution" else ()
        return Execution(
            trade.id, trade.order_id, symbol, symbol, trade.side, trade.quantity, trade.price, trade.at, client_id,
            moves, trade.amends,
        )  # fmt: skip


def _report(order: Order, executions: tuple[Execution, ...] = (), legs: Sequence[Order] = ()) -> Report:
    filled = order.filled
    return Report(
        order.id,
        order.client_id,
        order.symbol,
        order.symbol,
        order.side,
        _STATES.get(order.status) or (PARTIALLY_FILLED if filled else ACKNOWLEDGED),
        order.quantity,
        filled,
        order.updated_at,
        order.value / filled if filled else None,
        order.limit_price,
        order.stop_price,
        executions,
        order.replaces,
        order.replaced_by,
        order.reason,
        legs=tuple(map(_report, legs)) if legs else (),
    )


def _outcome(reply: Reply[Any]) -> Outcome:
    fault, result = reply.fault, reply.result
    if fault is Fault.UNAUTHORIZED:
        return Outcome(Result.REJECTED, code="login_needed", reason="the simulated broker refused the credentials")
    if fault is Fault.THROTTLED:
        return Outcome(Result.THROTTLED, code="throttled", reason="too many requests", retry_after=reply.retry_after)
    if fault is Fault.NOT_SENT:
        return Outcome(Result.NOT_SENT, code="not_sent", reason="the simulated connection was refused")
    if fault:
        return Outcome(Result.UNKNOWN, code="no_reply", reason="no usable reply from the simulated broker")
    if isinstance(result, Refusal):
        kind = Result.DUPLICATE if result.code == "duplicate" else Result.REJECTED
        return Outcome(kind, code=result.code, reason=str(result), reply=str(result))
    return Outcome(_ACCEPTED, result)


def _result(reply: Reply[T]) -> T:
    outcome = _outcome(reply)
    if outcome.result is not _ACCEPTED:
        errors = {"login_needed": LoginNeeded, "unknown_symbol": Unsupported}
        raise errors.get(outcome.code, VenueError)(outcome.reason)
    return cast(T, reply.result)
