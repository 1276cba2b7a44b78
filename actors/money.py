"""Amounts in an account whose symbols are priced in several currencies."""

from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal

from msgspec import Struct

from tradeonce.actors.exposure import Exposure
from tradeonce.actors.values import ZERO
from tradeonce.actors.venue import Currency


class Unpriced(Exception):
    def __init__(self, symbol: str) -> None:
        self.symbol = symbol


class Money(Struct, gc=False):
    """Measures in the currency of the symbol `into`, or without one in the main currency. May raise `Unpriced`."""

    currencies: Mapping[str, Currency]
    price: Callable[[str], Decimal | None]
    into: str | None = None

    def convert(self, amount: Decimal, symbol: str | None) -> Decimal:
        source, target = self.currencies.get(symbol or ""), self.currencies.get(self.into or "")
        if source == target or not amount:
            return amount
        if source is not None:
            amount = amount / self._rate(source) if source.inverse else amount * self._rate(source)
        if target is not None:
            amount = amount * self._rate(target) if target.inverse else amount / self._rate(target)
        return amount

    def lost_today(self, exposures: Iterable[Exposure], now: float) -> Decimal:
        if not self.currencies:
            return -sum((exposure.position.realised_on(now) for exposure in exposures), ZERO)
        gain = ZERO
        for exposure in exposures:
            in_main = exposure.position.realised_on(now)
            for symbol, part in (exposure.position.foreign or {}).items():
                in_main -= part.realised_on(now)
                gain += self.convert(part.realised_on(now), symbol)
            gain += self.convert(in_main, None)
        return -gain

    def _rate(self, currency: Currency) -> Decimal:
        if (price := self.price(currency.symbol)) is None:
            raise Unpriced(currency.symbol)
        return price
