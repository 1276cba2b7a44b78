"""Kite's lists of instruments. They are large, so each exchange's is read once a day."""

import csv
import io
import time
import zlib
from decimal import Decimal
from functools import lru_cache, partial

import anyio

from tradeonce.actors.errors import Unsupported
from tradeonce.actors.values import ZERO
from tradeonce.actors.venue import Instrument
from tradeonce.adapters.kite import times
from tradeonce.adapters.kite.hosts import is_kite
from tradeonce.adapters.kite.names import DERIVATIVES, STOCKS, Name, stem
from tradeonce.adapters.kite.rest import READ, Rest
from tradeonce.adapters.wire.amounts import positive

LARGEST = 64 * 2**20

Steps = dict[str, tuple[Decimal, Decimal]]
"""Each ticker's lot and tick."""

_PRODUCTS = dict.fromkeys(STOCKS, ("CNC", "MIS", "MTF")) | dict.fromkeys(DERIVATIVES, ("NRML", "MIS"))


class Catalogue:
    def __init__(self, rest: Rest) -> None:
        self._rest = rest
        self._lists: dict[str, tuple[float, Steps]] = {}
        self._on_nse: dict[str, str] | None = None
        self.reopen()

    def reopen(self) -> None:
        self._locks = {exchange: anyio.Lock() for exchange in _PRODUCTS}

    async def instrument(self, name: Name) -> Instrument:
        if name.exchange not in _PRODUCTS:
            raise Unsupported(f"the exchange on Kite is one of {', '.join(_PRODUCTS)}, not {name.exchange!r:.40}")
        if name.product not in (products := _PRODUCTS[name.exchange]):
            raise Unsupported(f"the product on {name.exchange} is one of {', '.join(products)}, not {name.product!r}")
        steps = await self.steps(name.exchange)
        if steps is None:
            # Kite checks symbol, lot and tick itself. Only a spelling that might escape a limit is ours to refuse.
            steps = {name.ticker.upper(): (Decimal(1), ZERO)}
        if not name.ticker or name.ticker not in steps:
            wanted = stem(name.ticker.upper().removesuffix(".NS").removesuffix(".BO"))
            near = next((ticker for ticker in steps if stem(ticker) == wanted), None)
            hint = f"; did you mean {name.exchange}:{near}?" if near else ""
            raise Unsupported(f"Kite does not trade {name.symbol}{hint}")
        lot, tick = steps[name.ticker]
        # Even for delivery: Kite checks a sale against holdings, but does not promise to.
        return Instrument(name.symbol, name.holding, lot=lot, tick=tick, shortable=True)

    async def steps(self, exchange: str) -> Steps | None:
        """None if the host has no such list, as a stand-in for Kite may not."""
        async with self._locks[exchange]:
            today = times.listing_day(time.time())
            if exchange not in self._lists or self._lists[exchange][0] != today:
                reply = await self._rest.get_patiently(f"/instruments/{exchange}", READ)
                if reply.status == 404:
                    reply = await self._rest.get_patiently("/instruments", READ)
                if reply.status == 404 and not is_kite(self._rest.base):
                    return None
                decode, what = partial(read, exchange), f"the instruments of {exchange}"
                steps = await anyio.to_thread.run_sync(self._rest.parse, reply, decode, what)
                self._lists[exchange] = today, steps
                if exchange == "NSE":
                    self._on_nse = {stem(ticker): ticker for ticker in sorted(steps, reverse=True)}
            return self._lists[exchange][1]

    def home(self, name: Name) -> Name:
        """Where a delivered holding is shown and priced: on NSE, unless its list lacks the stock."""
        if not name.is_delivered or self._on_nse is None:
            return name
        ticker = self._on_nse.get(name.ticker)
        return Name("NSE", ticker, name.product) if ticker else Name("BSE", name.ticker, name.product)


def read(exchange: str, body: bytes) -> Steps:
    try:
        # Kite calls the list a gzipped file, which is more than an encoding that the transport would undo.
        if body.startswith(b"\x1f\x8b"):
            inflater = zlib.decompressobj(31)
            body = inflater.decompress(body, LARGEST)
            if not inflater.eof:
                raise ValueError(f"it is cut short, or larger than {LARGEST:,} bytes")
        rows = csv.DictReader(io.StringIO(body.decode("utf-8-sig", "replace"), newline=""))
        if not {"tradingsymbol", "lot_size", "tick_size"} <= set(rows.fieldnames or ()):
            raise ValueError("it lacks the columns tradingsymbol, lot_size and tick_size")
        return {
            row["tradingsymbol"]: (_step(row["lot_size"]) or Decimal(1), _step(row["tick_size"]))
            for row in rows
            if row["tradingsymbol"] and row.get("exchange", exchange) == exchange and row.get("segment") != "INDICES"
        }
    except (csv.Error, zlib.error) as error:
        raise ValueError(str(error)) from None


@lru_cache(maxsize=1024)
def _step(text: str | None) -> Decimal:
    return positive(Decimal(text or 0)) or ZERO
