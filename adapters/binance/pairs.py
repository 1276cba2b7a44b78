"""The symbols that are followed, and the holdings that they make."""

import math
import time
from collections.abc import Iterable, Sequence

import msgspec

from tradeonce.actors.errors import InvalidInput, Unsupported, VenueError
from tradeonce.actors.values import label
from tradeonce.actors.venue import Currency
from tradeonce.adapters.binance import models, rules
from tradeonce.adapters.binance.facts import Pair
from tradeonce.adapters.binance.rest import BAD_SYMBOL, Rest, code
from tradeonce.adapters.binance.rules import Rules

# Every reconciliation spends a weight of 26 on each, out of 6,000 a minute.
MOST_SYMBOLS = 40
RULES_AGE = 600.0

_DOLLARS = ("USDT", "USDC", "FDUSD", "TUSD", "USD")
_USUAL_QUOTES = (*_DOLLARS, "BTC", "ETH", "BNB", "EUR", "TRY", "BRL", "JPY")


class Pairs:
    """`followed` is the configured symbols, and any that the journal followed before they were taken out."""

    def __init__(self, rest: Rest, symbols: Iterable[str]) -> None:
        self._rest = rest
        self.configured = _names(symbols)
        self.rules: dict[str, Rules] = {}
        self.followed: dict[str, Pair] = {}
        self.holdings: dict[str, tuple[str, ...]] = {}
        self.currencies: dict[str, Currency] = {}
        self.complete = False
        """Whether the journal has said what it followed."""
        self._read_at = -math.inf

    def symbols(self, holding: str) -> Sequence[str]:
        if self.holdings:
            return self.holdings.get(holding) or (holding,)
        # A restart while Binance is unreachable must not show the symbols as flat.
        spellings = [holding + quote for quote in _USUAL_QUOTES]
        return [symbol for symbol in self.configured if symbol in spellings] or (holding,)

    async def load(self, *, fresh: bool = False) -> None:
        if self.followed and not (fresh and time.monotonic() - self._read_at > RULES_AGE):
            return
        await self._rest.sync_clock()
        if not await self._read(self.configured):
            unknown = [symbol for symbol in self.configured if not await self._read([symbol])]
            if unknown:
                raise Unsupported(f"Binance does not trade {', '.join(unknown)}; take it out of symbols")
        self._read_at = time.monotonic()
        self.follow(self.rules[symbol].pair for symbol in self.configured)

    def follow(self, pairs: Iterable[Pair]) -> None:
        if new := {pair.symbol: pair for pair in pairs if pair.symbol not in self.followed}:
            self.followed |= new
            for pair in new.values():
                self.holdings[pair.base] = (*self.holdings.get(pair.base, ()), pair.symbol)
            self._name_currencies()

    def _name_currencies(self) -> None:
        """The main one is dollars of any kind if a symbol is quoted in them, and otherwise the first symbol's quote."""
        quotes = [self.rules[symbol].pair.quote for symbol in self.configured]
        main = _DOLLARS if set(quotes) & set(_DOLLARS) else quotes[:1]
        pairs = list(reversed(self.followed.values()))
        rates = {pair.quote: Currency(pair.symbol, inverse=True) for pair in pairs if pair.base in main}
        rates |= {pair.base: Currency(pair.symbol) for pair in pairs if pair.quote in main}
        for pair in pairs:
            if pair.quote not in main:
                self.currencies[pair.symbol] = rates.get(pair.quote) or Currency(pair.quote + main[0])

    async def pair(self, symbol: str) -> Pair:
        """Any symbol's assets, followed or not."""
        await self.load()
        if symbol not in self.followed and symbol not in self.rules and not await self._read([symbol]):
            raise VenueError(f"Binance does not trade {symbol}")
        return self.followed.get(symbol) or self.rules[symbol].pair

    async def _read(self, symbols: Sequence[str]) -> bool:
        """False if Binance lacks any of them."""
        query = {"symbols": msgspec.json.encode(symbols).decode()} if symbols[1:] else {"symbol": symbols[0]}
        reply = await self._rest.public("/exchangeInfo", 20, **query)
        if code(reply) in (BAD_SYMBOL, -1100):
            return False

        def decode(body: bytes) -> dict[str, Rules]:
            exchange = models.exchange(body)
            if exchange.rate_limits is not None:
                self._rest.limits.adopt(exchange.rate_limits)
            return {one.symbol: rules.read(one) for one in exchange.symbols if one.symbol in symbols}

        found = self._rest.parse(reply, decode, "its trading rules")
        self.rules |= found
        return len(found) == len(symbols)


def _names(symbols: Iterable[str]) -> tuple[str, ...]:
    if isinstance(symbols, (str, bytes)) or not isinstance(symbols, Iterable):
        raise InvalidInput('symbols must be a list, such as ["BTCUSDT"]')
    names = tuple(dict.fromkeys(label("a symbol", symbol) for symbol in symbols))
    if not 0 < len(names) <= MOST_SYMBOLS:
        raise InvalidInput(f"symbols must name 1 to {MOST_SYMBOLS} pairs, not {len(names)}")
    for name in names:
        if name != name.upper() or any(mark in name for mark in "/: ,"):
            raise InvalidInput(f"Binance writes a symbol in capitals with no separator, as in BTCUSDT; not {name!r}")
    return names
