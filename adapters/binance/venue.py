"""The venue port, for one Binance Spot account."""

import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from decimal import Decimal
from functools import partial
from urllib.parse import quote, urlencode

import msgspec
from msgspec.structs import replace

from tradeonce.actors.errors import Unsupported, VenueError
from tradeonce.actors.intent import BUY, SELL, Intent
from tradeonce.actors.states import ACKNOWLEDGED, CANCELLED
from tradeonce.actors.values import EXACT, ZERO, flag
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
from tradeonce.adapters.binance import facts, models, rules
from tradeonce.adapters.binance.hosts import hosts
from tradeonce.adapters.binance.lists import MEMORY, Lists
from tradeonce.adapters.binance.pairs import Pairs
from tradeonce.adapters.binance.rest import ARCHIVED, BAD_SYMBOL, NO_SUCH_ORDER, Rest, code, is_absent
from tradeonce.adapters.binance.stream import Stream
from tradeonce.adapters.secrets import Secret, Source
from tradeonce.adapters.wire.amounts import amount
from tradeonce.adapters.wire.client import UNREADABLE, Reply, reading
from tradeonce.adapters.wire.redact import hide

_encode = msgspec.json.Encoder().encode


class Binance(Venue):
    """The testnet unless `live` is true. `symbols` are the pairs to trade and reconcile, such as `["BTCUSDT"]`.

    `key` and `secret` are text, `env:NAME`, `file:PATH` or a function. The secret is an HMAC secret, or an Ed25519 or
    RSA private key in PEM form. With another host as `url`, the stream is sought there unless `stream_url` is given.
    """

    name = "binance"

    def __init__(
        self,
        *,
        key: Source,
        secret: Source,
        symbols: Sequence[str],
        url: str | None = None,
        stream_url: str | None = None,
        live: bool = False,
    ) -> None:
        base, stream, self.live = hosts(url, stream_url, flag("live", live))
        self._rest = rest = Rest(base, Secret("key", key), Secret("secret", secret, multiline=True))
        self.pacer, self.submit_cost, self.cancel_cost = rest.pacer, rest.limits.submit_cost, rest.limits.cancel_cost
        self._pairs = Pairs(rest, symbols)
        self.currencies = self._pairs.currencies
        self._lists = Lists(rest, self._pairs)
        self._stream = Stream(stream, rest, self._pairs)

    def __repr__(self) -> str:
        return f"Binance(url={str(self._rest.base)!r}, symbols={list(self._pairs.configured)}, live={self.live})"

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[object]:
        self._rest.doubt_clock()
        async with self._rest.opened():
            yield self

    def symbols(self, holding: str) -> Sequence[str]:
        return self._pairs.symbols(holding)

    def forgets_at(self, sent_at: float) -> float:
        return sent_at + MEMORY

    def check(self, intent: Intent, instrument: Instrument) -> None:
        rules.check(intent, self._pairs.rules[instrument.symbol])

    def prepare(self, ticket: Ticket) -> str:
        """The timestamp is part of what is committed, so the journal shows how late the order could have landed."""
        return self._rest.stamped(rules.parameters(ticket))

    async def submit(self, ticket: Ticket, request: str) -> Outcome:
        return await self._rest.order("POST", request, partial(self._placed, ticket))

    async def cancel(self, order: OrderRef) -> Outcome:
        payload = self._rest.stamped(urlencode(_naming(order), quote_via=quote))
        return await self._rest.order("DELETE", payload, partial(self._cancelled, order))

    async def lookup(self, order: OrderRef) -> Report | None:
        pair = await self._pairs.pair(order.symbol)
        reply = await self._rest.private("/order", 4, **_naming(order))
        if code(reply) == ARCHIVED and order.broker_id and order.detail in (BUY, SELL):
            # Only orders that ended without trading are archived.
            names = order.broker_id, order.client_id, pair.symbol, pair.base
            return Report(*names, order.detail, CANCELLED, None, ZERO, self._rest.now(), reason="Binance archived it")
        if code(reply) != NO_SUCH_ORDER:
            found = self._rest.parse(reply, models.order, "the order")
        elif (cancelled := await self._in_history(order)) is not None:
            found = cancelled
        else:
            return None
        with reading("Binance", "an order"):
            report = self._named(order, found)
        if report.filled and not order.broker_id:
            # The lost reply would have brought the fees, without which the holding is overstated.
            with suppress(VenueError):
                report = replace(report, executions=tuple(await self._lists.trades_of(pair, found.order_id)))
        return report

    async def stream(self, hear: Callable[[News], None]) -> None:
        await self._stream.listen(hear)

    async def account(self) -> str:
        uid = (await self._lists.account()).uid
        return f"key {self._rest.key.reveal()}" if uid is None else str(uid)

    async def open_orders(self) -> Sequence[Report]:
        return await self._lists.open_orders()

    async def recent_orders(self, since: float) -> Sequence[Report]:
        await self._rest.sync_clock()
        return await self._lists.orders(since + min(self._rest.now() - time.time(), 0) - self.lag)

    async def activity(self, cursor: str | None) -> Activity:
        return await self._lists.activity(cursor)

    async def positions(self) -> dict[str, Held]:
        balances = await self._lists.balances()
        return {asset: Held(quantity) for asset, quantity in balances.items() if asset in self._pairs.holdings}

    async def balances(self) -> dict[str, Decimal]:
        return await self._lists.balances()

    async def instrument(self, symbol: str) -> Instrument:
        if symbol not in self._pairs.configured:
            usual = "".join(filter(str.isalnum, symbol.upper()))
            if usual in self._pairs.configured:
                raise Unsupported(f"Binance's symbol for {symbol} is {usual}; use that")
            raise Unsupported(f"{symbol} is not among this account's symbols: {', '.join(self._pairs.configured)}")
        await self._pairs.load(fresh=True)
        return self._pairs.rules[symbol].instrument

    async def prices(self, symbols: Sequence[str]) -> dict[str, Decimal]:
        return {symbol: price for symbol in dict.fromkeys(symbols) if (price := await self._price(symbol))}

    async def session(self) -> Session:
        return Session(True)

    async def _in_history(self, order: OrderRef) -> models.Order | None:
        """A cancel frees the client ID, so the query misses an order that the history may still list under it."""
        if order.broker_id or not order.client_id or time.time() - order.created_at < self.lag:
            return None
        return await self._lists.ended(order.symbol, order.client_id)

    async def _price(self, symbol: str) -> Decimal:
        reply = await self._rest.public("/ticker/price", 2, symbol=symbol)
        if is_absent(reply):
            reply = await self._rest.public("/ticker/bookTicker", 2, symbol=symbol)
        if is_absent(reply) or code(reply) in (BAD_SYMBOL, -1100):
            return ZERO
        ticker = self._rest.parse(reply, models.ticker, "a price")
        with reading("Binance", "a price"):
            bid, ask = amount(ticker.bid_price), amount(ticker.ask_price)
            return amount(ticker.price) or (bid and ask and EXACT.divide(EXACT.add(bid, ask), 2))

    def _placed(self, ticket: Ticket, reply: Reply) -> Outcome | None:
        order, instrument = models.order(reply.body), ticket.instrument
        if order.client_order_id != ticket.client_id or order.symbol != instrument.symbol:
            return None
        if order.status is None:
            # A bare acknowledgement. With no quantity in the report, the runtime looks the order up.
            names = facts.broker_id(order.symbol, order.order_id), ticket.client_id, order.symbol, instrument.holding
            at = (order.transact_time or 0) / 1000 or self._rest.now()
            report = Report(*names, ticket.intent.side, ACKNOWLEDGED, None, ZERO, at)
        else:
            report = self._report(order)
        return self._accepted(order, report)

    def _cancelled(self, asked: OrderRef, reply: Reply) -> Outcome:
        order, report = models.order(reply.body), None
        with suppress(*UNREADABLE):
            report = self._named(asked, order)
        return self._accepted(order, report)

    def _accepted(self, order: models.Order, report: Report | None) -> Outcome:
        # Only the fields that we read are kept, and none of them describes the account.
        return Outcome(Result.ACCEPTED, report, reply=hide(f"200 {_encode(order).decode()}", self._rest.secrets))

    def _report(self, order: models.Order) -> Report:
        pairs = self._pairs
        pair = pairs.followed.get(order.symbol) or (order.symbol in pairs.rules and pairs.rules[order.symbol].pair)
        if not pair:
            raise ValueError("an order is in a symbol that we did not ask about")
        return facts.report(order, pair, pairs.holdings, self._rest.now())

    def _named(self, asked: OrderRef, order: models.Order) -> Report:
        """The order that was asked for, under the client ID that it had before any cancel renamed it."""
        report = self._report(order)
        if asked.broker_id:
            same = report.broker_id == asked.broker_id
        else:
            same = order.symbol == asked.symbol and (report.client_id == asked.client_id or report.state is CANCELLED)
        if not same:
            raise ValueError("it is not the order that was asked for")
        return replace(report, client_id=asked.client_id or report.client_id)


def _naming(order: OrderRef) -> dict[str, str]:
    if order.broker_id:
        return {"symbol": order.symbol, "orderId": order.broker_id.rpartition(":")[2]}
    return {"symbol": order.symbol, "origClientOrderId": order.client_id or ""}
