"""The handle to give decision code, so that it reasons from the book and never from attempts or failures (R6)."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any, Protocol

from tradeonce.actors.book import Book
from tradeonce.actors.forms.terms import Basket, Target
from tradeonce.actors.values import Number, label


class _Trades(Protocol):
    async def submit(self, intent: Any, /) -> object: ...
    async def book(self) -> Book: ...
    async def prices(self, symbols: Iterable[str], /) -> dict[str, Decimal]: ...


class Strategy:
    """Wraps a `Runtime` or a `Client`. Its calls return once the wish is durable; `book()` shows what came of it."""

    def __init__(self, runtime: _Trades, name: str) -> None:
        self._runtime = runtime
        self.name = label("strategy", name)

    async def book(self) -> Book:
        return await self._runtime.book()

    async def prices(self, symbols: Iterable[str]) -> dict[str, Decimal]:
        return await self._runtime.prices(symbols)

    async def target(self, key: str, symbol: str, quantity: Number, *, limit_price: Number | None = None) -> None:
        wish = Target(key=key, symbol=symbol, quantity=quantity, limit_price=limit_price, strategy=self.name)
        await self._runtime.submit(wish)

    async def rebalance(self, key: str, weights: Mapping[str, Number]) -> None:
        """Hold each symbol at that fraction of equity. Symbols that are not named are left alone."""
        targets = [Target(key=name, symbol=name, weight=share) for name, share in weights.items()]
        await self._runtime.submit(Basket(key=key, targets=targets, strategy=self.name))
