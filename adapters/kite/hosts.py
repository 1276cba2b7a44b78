"""Which hosts a Kite account talks to (D4)."""

import httpx

from tradeonce.actors.errors import InvalidInput
from tradeonce.adapters.wire.address import address, host

LIVE = "https://api.kite.trade"
LIVE_STREAM = "wss://ws.kite.trade"


def hosts(url: str | None, stream_url: str | None, live: bool) -> tuple[httpx.URL, httpx.URL]:
    rest = address("url", LIVE if url is None else url)
    if stream_url is None:
        stream_url = LIVE_STREAM if host(rest) == host(httpx.URL(LIVE)) else "ws" + str(rest).removeprefix("http")
    stream = address("stream_url", stream_url, plain="ws")
    for one in (rest, stream):
        if not live and is_kite(one):
            raise InvalidInput(
                f"Kite has no paper host; pass live=True to trade real money at {host(one)}, "
                "or point url at `tradeonce broker --dialect kite`"
            )
    return rest, stream


def is_kite(url: httpx.URL) -> bool:
    return f".{host(url)}".endswith((".kite.trade", ".zerodha.com"))
