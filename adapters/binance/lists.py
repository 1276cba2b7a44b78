"""Binance's histories, which come one symbol and one page at a time."""

import math
import time
from collections.abc import Collection, Sequence
from decimal import Decimal

import msgspec
from msgspec import Struct

from tradeonce.actors.errors import VenueError
from tradeonce.actors.intent import BUY
from tradeonce.actors.values import ZERO
from tradeonce.actors.venue import Activity, Adjustment, Execution, Report
from tradeonce.adapters.binance import facts, models
from tradeonce.adapters.binance.facts import Pair
from tradeonce.adapters.binance.pairs import Pairs
from tradeonce.adapters.binance.rest import BAD_SYMBOL, Rest, code, is_absent
from tradeonce.adapters.wire.client import reading

PAGE = 1000
OVERLAP = 60.0
MOST_OVERLAP = 500
MEMORY = 90 * 86400.0

_HISTORY_AGE = 10.0
_WINDOW = 86_400_000
_WEIGHT, _OPEN_WEIGHT, _ALL_OPEN_WEIGHT = 20, 6, 80


class Place(Struct, frozen=True, array_like=True):
    """The trade ID from which to read a symbol next. Unlike a time, it holds over any length of absence."""

    pair: Pair
    next_id: int


_places = msgspec.json.Decoder(list[Place]).decode


class Lists:
    def __init__(self, rest: Rest, pairs: Pairs) -> None:
        self._rest = rest
        self._pairs = pairs
        self._newest: dict[str, tuple[float, list[models.Order]]] = {}

    async def account(self) -> models.Account:
        await self._pairs.load()
        reply = await self._rest.private("/account", _WEIGHT, omitZeroBalances="true")
        return self._rest.parse(reply, models.account, "the account")

    async def balances(self) -> dict[str, Decimal]:
        account = await self.account()
        with reading("Binance", "its balances"):
            return facts.balances(account)

    async def activity(self, cursor: str | None) -> Activity:
        pairs = self._pairs
        await pairs.load()
        with reading("Binance", "the place kept in its trades"):
            places = {place.pair.symbol: place for place in _places(cursor or "[]")}
        pairs.follow(place.pair for place in places.values())
        pairs.complete = True
        added = [pair for symbol, pair in pairs.followed.items() if places and symbol not in places]
        # What these trades did to a holding that is only now taken on is in its opening balance already.
        holdings = {place.pair.base for place in places.values()} or set(pairs.holdings)
        executions: list[Execution] = []
        for symbol, pair in list(pairs.followed.items()):
            start, settled = places[symbol].next_id if symbol in places else None, self._rest.now() - OVERLAP
            rows = await self._trades(symbol, start)
            old = rows if pair in added else _settled(rows, settled)
            first = start if start is not None else rows[0].id if rows else 0
            places[symbol] = Place(pair, old[-1].id + 1 if old else first)
            wanted = [row for row in rows if start is not None or row.id >= places[symbol].next_id]
            executions += self._executions(wanted, pair, holdings)
        adjustments = await self._openings(added, holdings) if added else []
        executions.sort(key=lambda one: one.at)
        return Activity(executions, adjustments, msgspec.json.encode(list(places.values())).decode())

    async def trades_of(self, pair: Pair, order_id: int) -> list[Execution]:
        reply = await self._rest.private("/myTrades", 5, symbol=pair.symbol, orderId=order_id, limit=PAGE)
        rows = self._rest.parse(reply, models.trades, "the order's trades")
        return self._executions([row for row in rows if row.order_id == order_id], pair, self._pairs.holdings)

    async def open_orders(self) -> list[Report]:
        await self._pairs.load()
        symbols, found = list(self._pairs.followed), []
        one_by_one = len(symbols) * _OPEN_WEIGHT <= _ALL_OPEN_WEIGHT
        for query in [{"symbol": symbol} for symbol in symbols] if one_by_one else [{}]:
            reply = await self._rest.private("/openOrders", _OPEN_WEIGHT if query else _ALL_OPEN_WEIGHT, **query)
            if code(reply) != BAD_SYMBOL or not query or query["symbol"] in self._pairs.configured:
                found += self._rest.parse(reply, models.orders, "its open orders")
        return self._reports(found)

    async def orders(self, since: float) -> list[Report]:
        await self._pairs.load()
        start, found = int(max(since, self._rest.now() - MEMORY) * 1000), []
        for symbol in list(self._pairs.followed):
            found += [order for order in await self._orders(symbol, start) if (order.time or start) >= start]
        return self._reports(found)

    async def ended(self, symbol: str, client_id: str) -> models.Order | None:
        """An order in the newest page of history that has this client ID, or had it. One read serves many lookups."""
        read_at, page = self._newest.get(symbol, (-math.inf, []))
        if time.monotonic() - read_at > _HISTORY_AGE:
            page = await self._order_page(symbol)
            self._newest[symbol] = time.monotonic(), page
        named = (one for one in page if client_id in (one.client_order_id, one.orig_client_order_id))
        return next((one for one in named if one.status in facts.ENDINGS), None)

    async def _orders(self, symbol: str, start: int) -> list[models.Order]:
        newest = await self._order_page(symbol)
        if len(newest) != PAGE or (newest[0].time or start) < start:
            return newest
        # Times can only be asked for a day at a stretch. They find the first order, and its ID finds the rest.
        found: list[models.Order] = []
        while not found and start <= self._rest.now() * 1000:
            found = await self._order_page(symbol, startTime=start, endTime=start + _WINDOW - 1)
            start += _WINDOW
        while found:
            last = found[-1].order_id
            page = await self._order_page(symbol, orderId=last + 1)
            if page and page[0].order_id <= last:
                raise VenueError("Binance's order history does not page forwards")
            found += page
            if len(page) < PAGE:
                break
        return found

    async def _order_page(self, symbol: str, **query: int) -> list[models.Order]:
        reply = await self._rest.private("/allOrders", _WEIGHT, symbol=symbol, limit=PAGE, **query)
        if not query and code(reply) == BAD_SYMBOL:
            return []
        if not query and is_absent(reply):
            # A server without a history remembers only these. A proxy that answers 404 to everything fails here.
            reply = await self._rest.private("/openOrders", _OPEN_WEIGHT, symbol=symbol)
        return sorted(self._rest.parse(reply, models.orders, "its order history"), key=lambda order: order.order_id)

    async def _trades(self, symbol: str, start: int | None) -> list[models.Trade]:
        """All from `start` on, oldest first. Without a start, the newest page."""
        found: dict[tuple[int, int], models.Trade] = {}
        while True:
            query = {} if start is None else {"fromId": start}
            reply = await self._rest.private("/myTrades", _WEIGHT, symbol=symbol, limit=PAGE, **query)
            if code(reply) == BAD_SYMBOL and symbol not in self._pairs.configured:
                return []
            page = self._rest.parse(reply, models.trades, "its trades")
            found |= {(row.id, row.order_id): row for row in page if row.id >= (start or 0)}
            # More than a page comes only from a host that does not page.
            if start is None or len(page) != PAGE:
                return [found[key] for key in sorted(found)]
            # Both sides of a trade with oneself have one ID, and a page may end between them.
            if (last := max(row.id for row in page)) <= start:
                raise VenueError("Binance's trades do not page forwards")
            start = last

    async def _openings(self, added: Sequence[Pair], known: Collection[str]) -> list[Adjustment]:
        """What symbols that are new to an old journal bring with them."""
        orders, balances, now = await self.open_orders(), await self.balances(), self._rest.now()
        amounts = {pair.base: balances.get(pair.base, ZERO) for pair in added if pair.base not in known}
        symbols = sorted(pair.symbol for pair in added)
        for order in orders:
            if order.symbol in symbols:
                # The part of an open order that has filled is about to be booked, though the balance has it already.
                filled = order.filled if order.side == BUY else -order.filled
                amounts[order.holding] = amounts.get(order.holding, ZERO) - filled
        name = f"opening:{','.join(symbols)}"
        return [Adjustment(name, holding, quantity, now) for holding, quantity in amounts.items() if quantity]

    def _executions(self, rows: Sequence[models.Trade], pair: Pair, holdings: Collection[str]) -> list[Execution]:
        with reading("Binance", "a trade"):
            return [facts.execution(row, pair, holdings) for row in rows]

    def _reports(self, orders: Sequence[models.Order]) -> list[Report]:
        followed, now = self._pairs.followed, self._rest.now()
        with reading("Binance", "an order"):
            return [facts.report(one, followed[one.symbol], (), now) for one in orders if one.symbol in followed]


def _settled(rows: list[models.Trade], before: float) -> list[models.Trade]:
    """The first rows, among which no other can turn up late."""
    recent = next((index for index, row in enumerate(rows) if row.time >= before * 1000), len(rows))
    return rows[: max(recent, len(rows) - MOST_OVERLAP)]
