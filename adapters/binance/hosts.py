"""Which of Binance's hosts to talk to, and whether the money there is real (D4)."""

import httpx

from tradeonce.actors.errors import InvalidInput
from tradeonce.adapters.wire.address import address, host

LIVE = "api.binance.com"
TESTNET = "testnet.binance.vision"

_STREAM_PATH = "/ws-api/v3"
_PAPER_STREAMS = {TESTNET: "ws-api.testnet.binance.vision", "demo-api.binance.com": "demo-ws-api.binance.com"}
_LIVE_STREAMS = {f"api{n}.binance.com": "ws-api.binance.com" for n in ("", "-gcp", "1", "2", "3", "4")}
_STREAMS = _PAPER_STREAMS | _LIVE_STREAMS


def hosts(url: str | None, stream_url: str | None, live: bool) -> tuple[httpx.URL, httpx.URL, bool]:
    """The root of the REST API, the stream's address, and whether the account is live."""
    if url is None and stream_url is not None:
        raise InvalidInput("stream_url needs url too, so that orders and their news come from the same place")
    given = address("url", f"https://{LIVE if live else TESTNET}" if url is None else url)
    root = str(given).rstrip("/").removesuffix("/v3").removesuffix("/api")
    if stream_url is None:
        twin = _STREAMS.get(host(given))
        stream_url = (f"wss://{twin}" if twin else "ws" + root.removeprefix("http")) + _STREAM_PATH
    stream = address("stream_url", stream_url, plain="ws")
    for name in (host(given), host(stream)):
        if _is_real(name) and not live:
            raise InvalidInput(f"{name} is neither Binance's testnet nor its demo; pass live=True to trade real money")
    if host(given) in _STREAMS and host(stream) in _STREAMS.values() and host(stream) != _STREAMS[host(given)]:
        raise InvalidInput(f"stream_url is for another environment than {host(given)}; leave it out")
    return httpx.URL(f"{root}/api/v3"), stream, live and host(given) not in _PAPER_STREAMS


def _is_real(name: str) -> bool:
    return "binance" in name.split(".")[-3:-1] and name not in (*_PAPER_STREAMS, *_PAPER_STREAMS.values())
