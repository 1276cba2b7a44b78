"""A paper account whose simulated broker outlives the process."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from decimal import Decimal
from pathlib import Path

import msgspec
from msgspec import Struct

from tradeonce.actors.errors import JournalError
from tradeonce.adapters.paper import Paper
from tradeonce.adapters.simulator import Broker, Order, Trade


class PaperMarket(Struct, frozen=True):
    """A paper account's options. `cash` is what it starts with."""

    prices: dict[str, Decimal] = {}
    cash: Decimal = Decimal(1_000_000)


class _Change(Struct, array_like=True):
    order: Order
    trade: Trade | None
    held: tuple[Decimal, Decimal] | None
    cash: Decimal


class StoredPaper(Paper):
    """Each change is appended to `path` before the runtime can hear of it, so the journal is never ahead."""

    def __init__(self, path: Path, market: PaperMarket) -> None:
        self._path, self._market = path, market
        super().__init__(self._new_broker())

    def _new_broker(self) -> Broker:
        broker = Broker(prices=self._market.prices, cash=self._market.cash)
        broker.on_request = lambda _: broker.requests.clear()
        return broker

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """Entered only by the journal's writer, so the file has one writer too."""
        broker = self.broker = self._new_broker()
        account, encode = broker.book.account, msgspec.json.Encoder().encode

        def append(_: str, order: Order, trade: Trade | None) -> None:
            file.write(encode(_Change(order, trade, account.held.get(order.symbol), account.cash)) + b"\n")

        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._path.touch(mode=0o600)
            data = self._path.read_bytes()
            whole = data.rfind(b"\n") + 1
            _replay(broker, msgspec.json.Decoder(_Change).decode_lines(data[:whole]))
            del data
            file = self._path.open("ab", buffering=0)
        except (OSError, msgspec.DecodeError) as error:
            raise JournalError(f"the paper broker's file {self._path} cannot be used: {error}") from None
        with file:
            file.truncate(whole)
            broker.listeners.append(append)
            for symbol, price in self._market.prices.items():
                broker.set_price(symbol, price)
            yield


def _replay(broker: Broker, changes: list[_Change]) -> None:
    book = broker.book
    for order in {change.order.id: change.order for change in changes}.values():
        book.add(order)
        book.settle(order)
    for change in changes:
        if change.trade:
            book.ledger.append(change.trade)
        if change.held:
            book.account.held[change.order.symbol] = change.held
        else:
            book.account.held.pop(change.order.symbol, None)
        book.account.cash = change.cash
