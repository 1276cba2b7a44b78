"""Instruments, prices and market hours, cached so that one read serves every intent that needs it."""

from collections.abc import Awaitable, Callable, Iterable
from decimal import Decimal
from typing import TypeVar

import anyio

from tradeonce.actors.errors import LoginNeeded, VenueError
from tradeonce.actors.settings import Settings
from tradeonce.actors.venue import Instrument, Session, Venue

_T = TypeVar("_T")

_INSTRUMENT_AGE = 3600.0
_OPEN_AGE = 30.0
_CLOSED_AGE = 2.0


class Market:
    def __init__(
        self, venue: Venue, settings: Settings, now: Callable[[], float], login_refused: Callable[[], None]
    ) -> None:
        self._login_refused = login_refused
        self._venue = venue
        self._settings = settings
        self._now = now
        self._instruments: dict[str, tuple[float, Instrument]] = {}
        self._prices: dict[str, tuple[float, Decimal | None]] = {}
        self._session: tuple[float, Session] | None = None
        self._reading: dict[str, anyio.Lock] = {}

    def known(self, listing: str, now: float) -> Instrument | None:
        found = self._instruments.get(listing)
        return found[1] if found and 0 <= now - found[0] < _INSTRUMENT_AGE else None

    async def instrument(self, listing: str) -> Instrument:
        lock = self._reading.setdefault(f"instrument {listing}", anyio.Lock())
        try:
            async with lock:
                if self.known(listing, self._now()) is None:
                    instrument = await self._read(self._venue.instrument(listing))
                    self._instruments[listing] = (self._now(), instrument)
        except VenueError:
            # Old trading rules are better than no exit.
            if listing not in self._instruments:
                raise
        finally:
            if not lock.locked():
                self._reading.pop(f"instrument {listing}", None)
        return self._instruments[listing][1]

    def priced_as(self, holding: str) -> str:
        return self._venue.symbols(holding)[0]

    def has_asked(self, symbol: str) -> bool:
        """Whether the venue was asked lately, whatever it said."""
        found = self._prices.get(symbol)
        age = self._settings.price_max_age
        return found is not None and 0 <= self._now() - found[0] <= (age if found[1] else min(age, 0.25))

    def fresh_price(self, symbol: str) -> Decimal | None:
        return self._prices[symbol][1] if self.has_asked(symbol) else None

    def last_price(self, symbol: str) -> Decimal | None:
        return self._prices.get(symbol, (0.0, None))[1]

    async def prices(self, symbols: Iterable[str], reuse: bool = True) -> dict[str, Decimal]:
        symbols = list(dict.fromkeys(symbols))
        async with self._reading.setdefault("prices", anyio.Lock()):
            if stale := [symbol for symbol in symbols if not (reuse and self.has_asked(symbol))]:
                found = await self._read(self._venue.prices(stale))
                for symbol in stale:
                    price = found.get(symbol)
                    self._prices[symbol] = (self._now(), price if price and price > 0 else None)
        return {symbol: price for symbol in symbols if (price := self._prices[symbol][1])}

    def known_open(self, now: float) -> bool | None:
        if self._session is not None:
            at, session = self._session
            # A time of change that had passed when it was read says nothing.
            changed = session.changes_at is not None and at < session.changes_at <= now
            if not changed and 0 <= now - at < (_OPEN_AGE if session.is_open else _CLOSED_AGE):
                return session.is_open
        return None

    async def is_open(self, reuse: bool = True) -> bool:
        async with self._reading.setdefault("session", anyio.Lock()):
            if reuse and (known := self.known_open(self._now())) is not None:
                return known
            try:
                session = await self._read(self._venue.session())
            except VenueError:
                last = self._session and self._session[1]
                if not (reuse and last and last.changes_at and self._now() < last.changes_at):
                    raise
                session = last
            self._session = (self._now(), session)
            return session.is_open

    async def seems_open(self) -> bool:
        return await self.is_open(reuse=False) and self._session is not None and self._session[1].in_hours

    async def _read(self, read: Awaitable[_T]) -> _T:
        with anyio.move_on_after(self._settings.read_timeout):
            try:
                return await read
            except LoginNeeded:
                self._login_refused()
                raise
        raise VenueError(f"the broker did not answer in {self._settings.read_timeout:g} s")
