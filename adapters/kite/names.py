"""Kite's symbols, and the holding that each moves."""

import re
from functools import lru_cache

from msgspec import Struct

STOCKS = ("NSE", "BSE")
DERIVATIVES = ("NFO", "BFO")
PRODUCTS = ("CNC", "MIS", "NRML", "MTF")
DELIVERED = ("CNC", "MTF")

# NSE moves a stock between these series overnight, and BSE lists it without one.
_SERIES = re.compile(r"-(BE|BZ|SM|ST|SZ)$")


class Name(Struct, frozen=True):
    exchange: str
    ticker: str
    product: str

    @property
    def symbol(self) -> str:
        return f"{self.exchange}:{self.ticker}"

    @property
    def suffix(self) -> str:
        return "" if self.product == usual_product(self.exchange) else f":{self.product}"

    @property
    def listing(self) -> str:
        return self.symbol + self.suffix

    @property
    def is_delivered(self) -> bool:
        return self.exchange in STOCKS and self.product in DELIVERED

    @property
    def holding(self) -> str:
        """Delivered stock lies in the depository and can be sold on either exchange, so its holding names none."""
        return stem(self.ticker) + self.suffix if self.is_delivered else self.listing


@lru_cache(maxsize=4096)
def listing_and_holding(exchange: str, ticker: str, product: str) -> tuple[str, str]:
    name = Name(exchange, ticker, product)
    return name.listing, name.holding


def usual_product(exchange: str) -> str:
    return "CNC" if exchange in STOCKS else "NRML"


def stem(ticker: str) -> str:
    return _SERIES.sub("", ticker)


def split(text: str) -> tuple[str, str | None]:
    """A symbol, and the product written after it."""
    symbol, _, last = text.rpartition(":")
    return (symbol, last) if symbol and (last in PRODUCTS or ":" in symbol) else (text, None)


def parse(text: str) -> Name:
    """`[EXCHANGE:]TICKER[:PRODUCT]`."""
    symbol, product = split(text)
    exchange, _, ticker = symbol.rpartition(":")
    exchange = exchange or "NSE"
    return Name(exchange, ticker, product or usual_product(exchange))


def spellings(name: Name) -> list[str]:
    """Every name under which a user might have set a limit for this."""
    tickers = (name.ticker, stem(name.ticker))
    places = ("NSE:", "BSE:", "") if name.exchange in STOCKS else (f"{name.exchange}:",)
    return [place + ticker + end for end in (f":{name.product}", "") for place in places for ticker in tickers]
