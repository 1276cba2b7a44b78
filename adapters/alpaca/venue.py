"""The venue port, for one Alpaca account."""

import math
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from decimal import Decimal
from functools import partial
from urllib.parse import quote, urlencode

import anyio
import httpx
import msgspec

from tradeonce.actors.errors import InvalidInput, Unsupported, VenueError
from tradeonce.actors.intent import Intent
from tradeonce.actors.pacer import Pacer
from tradeonce.actors.states import FILLED
from tradeonce.actors.values import ZERO, flag, label
from tradeonce.actors.venue import (
    Activity,
    Adjustment,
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
from tradeonce.adapters.alpaca import facts, lists, models, rules, stream
from tradeonce.adapters.alpaca.lists import Place
from tradeonce.adapters.alpaca.rest import LIMIT, ONE_REQUEST, REQUESTS_A_MINUTE, Rest, is_missing
from tradeonce.adapters.alpaca.twins import Twins
from tradeonce.adapters.secrets import Secret, Source
from tradeonce.adapters.wire.address import address, host
from tradeonce.adapters.wire.amounts import amount
from tradeonce.adapters.wire.client import UNREADABLE, reading

PAPER = "https://paper-api.alpaca.markets"
LIVE = "https://api.alpaca.markets"
DATA = "https://data.alpaca.markets"

FEES_EVERY = 60.0

_cursor = msgspec.json.Decoder(tuple[Place, Place, dict[str, str] | None]).decode


class Alpaca(Venue):
    """A paper account unless `live` is true. `url` points REST, the stream and prices at another host.

    `key` and `secret` are text, `env:NAME`, `file:PATH` or a function. `feed` chooses the source of stock prices.
    """

    name = "alpaca"
    features = frozenset({"trail", "oco"})
    submit_cost = cancel_cost = ONE_REQUEST

    def __init__(
        self, *, key: Source, secret: Source, url: str | None = None, live: bool = False, feed: str | None = None
    ) -> None:
        trading, data, self.live = _hosts(url, flag("live", live))
        self._secrets = Secret("key", key), Secret("secret", secret)
        self.pacer = Pacer(**{LIMIT: (REQUESTS_A_MINUTE, 60)})
        self._rest = Rest("Alpaca", trading, self.pacer, self._secrets)
        self._data = Rest("Alpaca's price service", data, Pacer(**{LIMIT: (REQUESTS_A_MINUTE, 60)}), self._secrets)
        self._stream_url = httpx.URL("ws" + str(trading).removeprefix("http").rstrip("/") + "/stream")
        self._feed = "" if feed is None else "?" + urlencode({"feed": label("feed", feed)})
        self._fees_due = -math.inf
        self._twins = Twins()
        self._translated = facts.Translated()

    def __repr__(self) -> str:
        return f"Alpaca(url={str(self._rest.base)!r}, live={self.live})"

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[object]:
        self._fees_due = -math.inf
        async with self._rest.opened(), self._data.opened():
            yield self

    def check(self, intent: Intent, instrument: Instrument) -> None:
        rules.check(intent, instrument)

    def prepare(self, ticket: Ticket) -> str:
        return rules.body(ticket)

    async def submit(self, ticket: Ticket, request: str) -> Outcome:
        classify = partial(self._rest.submitted, ticket.client_id)
        return await self._rest.command("POST", "/v2/orders", request.encode(), classify)

    async def cancel(self, order: OrderRef) -> Outcome:
        # An empty ID would make this the request that cancels every order in the account.
        if not order.broker_id or not order.broker_id.strip("."):
            return Outcome(Result.NOT_SENT, code="no_broker_id", reason="Alpaca cancels only by its own order ID")
        return await self._rest.command("DELETE", _order_path(order.broker_id), b"", self._rest.cancelled)

    async def lookup(self, order: OrderRef) -> Report | None:
        found = await self._order(order.broker_id, order.client_id)
        return None if found is None else await self._report(found)

    async def stream(self, hear: Callable[[News], None]) -> None:
        await stream.listen(self._stream_url, *self._secrets, self._twins, hear)

    async def account(self) -> str:
        account = await self._account()
        if not (identity := account.id or account.account_number):
            raise VenueError("Alpaca gave the account without its ID")
        return identity

    async def open_orders(self) -> Sequence[Report]:
        return [await self._report(order) for order in await lists.open_orders(self._rest)]

    async def recent_orders(self, since: float) -> Sequence[Report]:
        start = since + min(self._rest.skew, 0) - self.lag
        found = await lists.orders(self._rest, "all", start)
        if any(order.lacks_its_stop for order in found):
            found += await lists.orders(self._rest, "all", start, nested="true")
        return [await self._report(order) for order in {order.id: order for order in found}.values()]

    async def activity(self, cursor: str | None) -> Activity:
        with reading("Alpaca", "the place kept in its activities"):
            fills_place, fees_place, renamed = (None, None, None) if cursor is None else _cursor(cursor)
        self._twins.restore(renamed)
        rows, fills_place = await lists.since(self._rest, lists.FILLS, fills_place)
        with reading("Alpaca", "its fills"):
            executions = facts.executions(rows, self._twins, self._translated)
        renamed = self._twins.renamed([facts.bare(row.id) for row in rows])
        fees: list[Adjustment] = []
        if cursor is None or anyio.current_time() >= self._fees_due:
            self._fees_due = anyio.current_time() + FEES_EVERY
            # Reconciliation can do without these: it allows for the fee rate, and a transfer shows as a break.
            with suppress(VenueError, *UNREADABLE):
                rows, place = await lists.since(self._rest, lists.FEES, fees_place)
                fees, fees_place = facts.adjustments(rows), place
        # If the very first read failed, older fees are part of the opening position and must never be returned.
        fees_place = fees_place or Place(self._rest.now())
        return Activity(executions, fees, msgspec.json.encode((fills_place, fees_place, renamed)).decode())

    async def positions(self) -> dict[str, Held]:
        positions = await self._rest.read("/v2/positions", ONE_REQUEST, models.positions, "its positions")
        with reading("Alpaca", "its positions"):
            return facts.holdings(positions)

    async def balances(self) -> dict[str, Decimal]:
        account = await self._account()
        money = {"cash": account.cash, "equity": account.equity, "buying_power": account.buying_power}
        return {name: value for name, value in money.items() if value is not None and value.is_finite()}

    async def instrument(self, symbol: str) -> Instrument:
        usual = facts.names(symbol.upper())[0]
        unknown = Unsupported(
            f"Alpaca does not trade {symbol}" + ("" if usual == symbol else f"; did you mean {usual}?")
        )
        if not symbol.strip("."):
            raise unknown
        reply = await self._rest.get_patiently(f"/v2/assets/{quote(symbol, safe='')}", ONE_REQUEST)
        if reply.status in (404, 422) and models.problem(reply.body).message:
            raise unknown
        asset = self._rest.parse(reply, models.asset, f"the asset {symbol}")
        with reading("Alpaca", f"the asset {symbol}"):
            found = rules.instrument(symbol, asset)
        if isinstance(found, Unsupported):
            raise found
        return found

    async def prices(self, symbols: Sequence[str]) -> dict[str, Decimal]:
        trades: dict[str, models.Trade | None] = {}
        if pairs := [symbol for symbol in symbols if "/" in symbol]:
            query = urlencode({"symbols": ",".join(pairs)})
            trades |= (await self._latest(f"/v1beta3/crypto/us/latest/trades?{query}")).trades or {}
        for symbol in dict.fromkeys(symbols):
            if "/" not in symbol and symbol.strip("."):
                target = f"/v2/stocks/{quote(symbol, safe='')}/trades/latest{self._feed}"
                trades[symbol] = (await self._latest(target)).trade
        with reading("Alpaca", "a price"):
            return {s: price for s in symbols if (trade := trades.get(s)) and (price := amount(trade.p))}

    async def session(self) -> Session:
        reply = await self._rest.get_patiently("/v2/clock", ONE_REQUEST)
        if reply.status == 404 and not _is_alpaca(self._rest.base):
            return Session(is_open=True)  # A stand-in without a clock keeps no hours.
        clock = self._rest.parse(reply, models.clock, "the market clock")
        return Session(clock.is_open, models.seconds(clock.next_close if clock.is_open else clock.next_open))

    async def _account(self) -> models.Account:
        return await self._rest.read("/v2/account", ONE_REQUEST, models.account, "the account")

    async def _latest(self, target: str) -> models.Latest:
        reply = await self._data.get(target, ONE_REQUEST)
        return models.Latest() if reply.status in (400, 404, 422) else self._data.parse(reply, models.latest, "a price")

    async def _order(self, broker_id: str | None, client_id: str | None = None) -> models.Order | None:
        by_client_id = "/v2/orders:by_client_order_id?client_order_id=" + quote(client_id or "", safe="")
        reply = await self._rest.get(
            f"{_order_path(broker_id)}?nested=true" if broker_id else by_client_id, ONE_REQUEST
        )
        if is_missing(reply):
            return None
        order = self._rest.parse(reply, models.order, "the order")
        if order.id != broker_id if broker_id else order.client_order_id != client_id:
            raise VenueError("Alpaca answered a lookup with a different order")
        # Only the lookup by Alpaca's own ID is documented to show legs.
        return await self._order(order.id) or order if order.lacks_its_stop and not broker_id else order

    async def _report(self, order: models.Order) -> Report:
        with reading("Alpaca", "an order"):
            stated = facts.report(order)
            return await self._successor(order, stated) if facts.may_inherit(stated) else stated

    async def _successor(self, order: models.Order, stated: Report) -> Report:
        """Alpaca does not say whether a replacement counts earlier fills, so see which reading adds up."""
        made = models.seconds(order.created_at)
        rows = await lists.rows(self._rest, lists.FILLS, made and made - lists.OVERLAP, order_id=order.id)
        rows = [row for row in rows if row.order_id == order.id]
        own = facts.executions(rows, self._twins)
        unexplained = stated.filled - facts.totals(own)[0]
        if unexplained <= ZERO:
            return facts.alone(stated, own, ZERO)
        parent = await self._order(stated.replaces)
        if parent is None:
            return facts.alone(stated, own, None)
        earlier = facts.report(parent).filled
        if not earlier:
            return msgspec.structs.replace(stated, executions=tuple(own))
        # Activities trail the order, so the gap could also be a fill of its own that happens to be the same size.
        caught_up = any(row.cum_qty == stated.filled for row in rows) or self._rest.now() - stated.at > self.lag
        adds_up = unexplained == earlier and caught_up and (bool(own) or stated.state is not FILLED)
        return facts.alone(stated, own, earlier if adds_up else None)


def _hosts(url: str | None, live: bool) -> tuple[httpx.URL, httpx.URL, bool]:
    """Where orders go, where prices come from, and whether the money is real (D4)."""
    given = address("url", (LIVE if live else PAPER) if url is None else url)
    # Alpaca's dashboard shows the address with /v2 on the end.
    trading = httpx.URL(str(given).rstrip("/").removesuffix("/v2"))
    if not _is_alpaca(trading):
        return trading, trading, live
    real = host(trading) != host(httpx.URL(PAPER))
    if real and not live:
        raise InvalidInput(f"{host(trading)} is not Alpaca's paper host; pass live=True to trade real money")
    return trading, httpx.URL(DATA), real


def _is_alpaca(url: httpx.URL) -> bool:
    return f".{host(url)}".endswith(".alpaca.markets")


def _order_path(broker_id: str) -> str:
    return f"/v2/orders/{quote(broker_id, safe='')}"
