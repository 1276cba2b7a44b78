"""One test's adapter, driven as the runtime drives it."""

import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import anyio

from tradeonce.actors.errors import VenueError
from tradeonce.actors.intent import Intent
from tradeonce.actors.venue import Connected, Execution, News, OrderRef, Outcome, Report, Result, Ticket, Venue
from tradeonce.adapters.conformance.harness import Harness
from tradeonce.adapters.conformance.link import Link

PATIENCE = 30.0


@dataclass
class Stream:
    news: list[News] = field(default_factory=list)
    ended: bool = False

    def executions(self) -> list[Execution]:
        carried = [each for news in self.news if isinstance(news, Report) for each in news.executions]
        return carried + [news for news in self.news if isinstance(news, Execution)]


@dataclass
class Trial:
    harness: Harness
    link: Link
    venue: Venue
    began: float = field(default_factory=time.time)

    @property
    def fifth(self) -> Decimal:
        return self.harness.quantity / 5

    async def ticket(self, **terms: Any) -> Ticket:
        harness = self.harness
        terms |= {"symbol": harness.symbol, "side": "buy", "quantity": harness.quantity, "limit_price": harness.price}
        intent = Intent(key="conformance", **terms)
        instrument = await self.venue.instrument(self.venue.listing(intent))
        self.venue.check(intent, instrument)
        return Ticket("t" + secrets.token_hex(10)[1:], instrument, intent.quantity, intent)

    async def submit(self, ticket: Ticket) -> Outcome:
        before = self.link.requests
        outcome = await self.venue.submit(ticket, self.venue.prepare(ticket))
        self._sent_once(before, outcome)
        return outcome

    async def cancel(self, order: OrderRef) -> Outcome:
        before = self.link.requests
        outcome = await self.venue.cancel(order)
        self._sent_once(before, outcome)
        return outcome

    def _sent_once(self, before: int, outcome: Outcome) -> None:
        sent = self.link.requests - before
        assert sent == (outcome.result is not Result.NOT_SENT), (
            f"an attempt that was {outcome.result} made {sent} requests"
        )

    def ref(self, ticket: Ticket, report: Report | None = None) -> OrderRef:
        broker_id, detail = (report.broker_id, report.detail) if report else (None, None)
        return OrderRef(ticket.instrument.symbol, ticket.client_id, broker_id, self.began, detail)

    async def rest(self) -> tuple[str, OrderRef]:
        """Place an order, and give its client ID and full name."""
        ticket = await self.ticket()
        outcome = await self.submit(ticket)
        assert outcome.result is Result.ACCEPTED, outcome
        return ticket.client_id, self.ref(ticket, outcome.report or await self.report(self.ref(ticket)))

    async def report(self, order: OrderRef, wanted: Callable[[Report], object] = bool) -> Report:
        """The order, once a lookup shows it as `wanted`. Reads may trail the truth by the venue's lag."""
        given_up = time.monotonic() + self.venue.lag
        while True:
            last = time.monotonic() > given_up
            report = await self.venue.lookup(order)
            if report and wanted(report):
                return report
            assert not last, f"after the venue's lag of {self.venue.lag:g} s, a lookup still gives {report}"
            await anyio.sleep(0.05)

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[Stream]:
        stream = Stream()

        async def listen() -> None:
            with suppress(VenueError):
                await self.venue.stream(stream.news.append)
            stream.ended = True

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(listen)
            await until(lambda: Connected() in stream.news or stream.ended, "the stream to say Connected")
            assert Connected() in stream.news
            yield stream
            tasks.cancel_scope.cancel()


@asynccontextmanager
async def trying(harness: Harness) -> AsyncIterator[Trial]:
    with harness.link() as link:
        venue, before = harness.venue(link.url), link.requests
        async with venue.opened():
            assert link.requests == before, "opening a venue must make no request"
            await venue.account()
            yield Trial(harness, link, venue)


async def until(condition: Callable[[], object], what: str) -> None:
    given_up = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < given_up, f"waited {PATIENCE:g} s for {what}"
        await anyio.sleep(0.005)


async def attempt(read: Awaitable[object]) -> object:
    """What a read gives, or the `VenueError` that it raises."""
    try:
        return await read
    except VenueError as error:
        return error
