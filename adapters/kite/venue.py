"""The venue port, for one Zerodha account."""

import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from decimal import Decimal
from functools import partial
from urllib.parse import quote, urlencode

from tradeonce.actors.errors import LoginNeeded, VenueError
from tradeonce.actors.intent import Intent
from tradeonce.actors.pacer import Pacer
from tradeonce.actors.values import flag
from tradeonce.actors.venue import (
    Activity,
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
from tradeonce.adapters.kite import facts, models, names, portfolio, rules, stream, times
from tradeonce.adapters.kite.book import DayBook
from tradeonce.adapters.kite.catalogue import Catalogue
from tradeonce.adapters.kite.hosts import hosts, is_kite
from tradeonce.adapters.kite.rest import CANCEL, LIMITS, READ, SECOND, SUBMIT, Rest
from tradeonce.adapters.secrets import Secret, Source
from tradeonce.adapters.wire.amounts import positive

# Kite takes 1,000, but servers refuse an address that long.
QUOTES_AT_ONCE = 250


class Kite(Venue):
    """Kite has no paper host, so this needs `live=True` or another `url`. The stream follows `url` unless given.

    `key` and `access_token` are text, `env:NAME`, `file:PATH` or a function.
    """

    name = "kite"
    submit_cost = SUBMIT
    cancel_cost = CANCEL

    def __init__(
        self,
        *,
        key: Source,
        access_token: Source,
        url: str | None = None,
        stream_url: str | None = None,
        live: bool = False,
    ) -> None:
        self.live = flag("live", live)
        root, self._stream_url = hosts(url, stream_url, self.live)
        self._secrets = Secret("key", key), Secret("access_token", access_token)
        self.pacer = Pacer(**LIMITS)
        self._rest = Rest("Kite", root, self.pacer, self._secrets)
        self._quotes = Rest("Kite's price service", root, Pacer(others=(1, SECOND)), self._secrets)
        self._catalogue = Catalogue(self._rest)
        self._reopen()

    def __repr__(self) -> str:
        return f"Kite(url={str(self._rest.base)!r}, live={self.live})"

    def _reopen(self) -> None:
        """Locks belong to one event loop."""
        self._day = DayBook(self._rest)
        self._catalogue.reopen()

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[object]:
        self._reopen()
        async with self._rest.opened(), self._quotes.opened():
            yield self

    def listing(self, intent: Intent) -> str:
        return rules.listing(intent)

    def symbols(self, holding: str) -> Sequence[str]:
        return (self._catalogue.home(names.parse(holding)).listing,)

    def spellings(self, holding: str) -> Sequence[str]:
        return names.spellings(names.parse(self.symbols(holding)[0]))

    def forgets_at(self, sent_at: float) -> float:
        # Kite does not say when in the night it clears the book.
        return times.next_midnight(sent_at)

    def check(self, intent: Intent, instrument: Instrument) -> None:
        rules.check(intent)

    def prepare(self, ticket: Ticket) -> str:
        return rules.request(ticket, time.time())

    async def submit(self, ticket: Ticket, request: str) -> Outcome:
        path, _, form = request.partition(" ")
        classify = partial(self._rest.submitted, ticket, path.removeprefix("/orders/"))
        return await self._rest.command("POST", path, form.encode(), classify)

    async def cancel(self, order: OrderRef) -> Outcome:
        if not order.broker_id:
            return Outcome(Result.NOT_SENT, code="no_broker_id", reason="Kite cancels only by its own order ID")
        variety = order.detail if order.detail and order.detail.isalpha() else "regular"
        path = f"/orders/{quote(variety)}/{quote(order.broker_id, safe='')}"
        return await self._rest.command("DELETE", path, b"", self._rest.cancelled)

    async def lookup(self, order: OrderRef) -> Report | None:
        return await self._day.lookup(order)

    async def stream(self, hear: Callable[[News], None]) -> None:
        offered = [secret.reveal() for secret in self._secrets]
        try:
            await stream.listen(self._stream_url, *self._secrets, hear)
        except LoginNeeded:
            if offered != [secret.reveal() for secret in self._secrets]:
                raise  # New credentials may be another account's, which the runtime must check (D4).
            # Servers answer 403 where they have no stream, too. So REST says whether the login stands.
            await self._day.orders()
            raise VenueError(f"{self._stream_url} refused a valid login; check stream_url") from None

    async def account(self) -> str:
        reply = await self._rest.get("/user/profile", READ)
        if reply.status in (404, 405):
            # A host without profiles. An API key is issued for one account, so it will do once it is seen to work.
            await self._day.orders()
            return f"key {self._secrets[0].reveal()}"
        return self._rest.parse(reply, models.profile, "the account").user_id

    async def open_orders(self) -> Sequence[Report]:
        rows, at = await self._day.orders()
        return [facts.report(row, at, self._secrets) for row in rows if not facts.has_ended(row)]

    async def recent_orders(self, since: float) -> Sequence[Report]:
        rows, at = await self._day.orders()
        start = since + min(self._rest.skew, 0) - self.lag
        reports = (facts.report(row, at, self._secrets) for row in rows)
        return [report for report in reports if not since or report.at >= start]

    async def activity(self, cursor: str | None) -> Activity:
        """Kite gives the whole day each time, so there is no place to keep."""
        return Activity(await self._day.executions(), (), "today")

    async def positions(self) -> dict[str, Held]:
        holdings = await self._rest.read("/portfolio/holdings", READ, models.holdings, "its holdings")
        stocks = list(portfolio.stocks(holdings))
        trades = await self._day.trades() if any(stock.used_quantity for _, stock in stocks) else []
        net = (await self._rest.read("/portfolio/positions", READ, models.positions, "its positions")).net
        listed = [name for name, _ in stocks] + [row.name for row in net]
        if any(name.is_delivered and name != names.parse(name.holding) for name in listed):
            # Only NSE's list says what to call these in the book.
            with suppress(VenueError):
                await self._catalogue.steps("NSE")
        return portfolio.held(holdings, trades, net)

    async def balances(self) -> dict[str, Decimal]:
        margins = await self._rest.read("/user/margins", READ, models.margins, "its margins")
        equity = margins.equity or models.Segment()
        available = equity.available or models.Available()
        cash = available.cash if available.live_balance is None else available.live_balance
        money = {"cash": cash, "buying_power": equity.net}
        return {name: value for name, value in money.items() if value is not None and value.is_finite()}

    async def instrument(self, symbol: str) -> Instrument:
        return await self._catalogue.instrument(names.parse(symbol))

    async def prices(self, symbols: Sequence[str]) -> dict[str, Decimal]:
        asked = {symbol: names.parse(symbol).symbol for symbol in symbols}
        wanted, quotes = list(dict.fromkeys(asked.values())), dict[str, models.Quote]()
        for start in range(0, len(wanted), QUOTES_AT_ONCE):
            query = urlencode({"i": wanted[start : start + QUOTES_AT_ONCE]}, doseq=True)
            reply = await self._quotes.get(f"/quote/ltp?{query}", READ)
            if models.problem(reply.body).error_type == "PermissionException":
                return {}  # The free plan has no prices.
            quotes |= self._quotes.parse(reply, models.quotes, "prices")
        found = {symbol: positive(quotes[name].last_price) for symbol, name in asked.items() if name in quotes}
        return {symbol: price for symbol, price in found.items() if price}

    async def session(self) -> Session:
        """The API has no clock and no calendar. Kite refuses a regular order outside hours, so it is the judge."""
        in_hours = times.in_usual_hours(time.time(), times.TRADING_FROM) or not is_kite(self._rest.base)
        return Session(is_open=True, in_hours=in_hours)
