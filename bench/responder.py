"""As little of Binance as a client needs to fill limit orders, so that the client is what gets measured.

It stamps the first byte of each request with the monotonic clock, which all processes share. Signatures are checked
after the run. Its stream confirms the subscription and says no more.
"""

import asyncio
import hmac
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from urllib.parse import parse_qsl
from urllib.request import ProxyHandler, build_opener

import httptools
import msgspec
import psutil
import uvloop
from websockets.asyncio.server import ServerConnection, serve

from bench.harness import ROOT, Figures, Stopwatch, check, in_parallel, percentiles
from bench.workload import Order, orders

KEY, SECRET = "made-up-key", "made-up-secret"
BASES = [f"S{n}" for n in range(20)]
WARM_UP = 200

_HEAD = b"HTTP/1.1 %d -\r\nContent-Type: application/json\r\nx-mbx-used-weight-1m: 1\r\nContent-Length: %d\r\n\r\n%b"
_FILLED = (
    '{"symbol":"%(symbol)s","orderId":%(id)d,"orderListId":-1,"clientOrderId":"%(newClientOrderId)s",'
    '"transactTime":%(time)d,"price":"%(price)s","origQty":"%(quantity)s","executedQty":"%(quantity)s",'
    '"cummulativeQuoteQty":"%(value).8f","status":"FILLED","timeInForce":"GTC","type":"LIMIT","side":"BUY",'
    '"workingTime":%(time)d,"selfTradePreventionMode":"NONE","fills":[{"price":"%(price)s","qty":"%(quantity)s",'
    '"commission":"0.00000000","commissionAsset":"USDT","tradeId":%(id)d}]}'
)
_FILTERS = [
    {"filterType": "PRICE_FILTER", "minPrice": "0.01", "maxPrice": "1000000", "tickSize": "0.01"},
    {"filterType": "LOT_SIZE", "minQty": "0.001", "maxQty": "9000", "stepSize": "0.001"},
]
_SYMBOL = {"status": "TRADING", "quoteAsset": "USDT", "orderTypes": ["LIMIT"], "isSpotTradingAllowed": True}
_EXCHANGE = {
    "rateLimits": [
        {"rateLimitType": kind, "interval": interval, "intervalNum": number, "limit": 10**9}
        for kind, interval, number in (("REQUEST_WEIGHT", "MINUTE", 1), ("ORDERS", "SECOND", 10), ("ORDERS", "DAY", 1))
    ],
    "symbols": [_SYMBOL | {"symbol": f"{base}USDT", "baseAsset": base, "filters": _FILTERS} for base in BASES],
}


class Ledger:
    def __init__(self) -> None:
        self.arrivals: list[tuple[float, str]] = []
        self._trades: dict[str, list[dict]] = defaultdict(list)

    def place(self, payload: str, arrived: float) -> bytes:
        self.arrivals.append((arrived, payload))
        order = dict(field.split("=") for field in payload.split("&"))
        trades = self._trades[order["symbol"]]
        trades.append(order)
        value = float(order["price"]) * float(order["quantity"])
        order.update(id=len(trades), time=int(time.time() * 1000), value=value)
        return (_FILLED % order).encode()

    def read(self, name: str, query: dict[str, str]) -> object:
        if name == "account":
            held = {base: sum(float(one["quantity"]) for one in self._trades[f"{base}USDT"]) for base in BASES}
            return {"uid": 1, "balances": [{"asset": base, "free": str(free)} for base, free in held.items()]}
        if name == "myTrades":
            trades = self._trades[query["symbol"]]
            page = trades[max(int(query["fromId"]) - 1, 0) :][:1000] if "fromId" in query else trades[-1000:]
            return [
                {"id": one["id"], "orderId": one["id"], "price": one["price"], "qty": one["quantity"]}
                | {"time": one["time"], "isBuyer": True}
                for one in page
            ]
        now = {"serverTime": int(time.time() * 1000)}
        return {"time": now, "exchangeInfo": _EXCHANGE, "openOrders": [], "arrivals": self.arrivals}.get(name)


class _Http(asyncio.Protocol):
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._parser = ledger, httptools.HttpRequestParser(self)

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._write = transport.write

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_message_begin(self) -> None:
        self._arrived, self._url, self._body = time.monotonic(), b"", b""

    def on_url(self, part: bytes) -> None:
        self._url += part

    def on_body(self, part: bytes) -> None:
        self._body += part

    def on_message_complete(self) -> None:
        path, _, query = self._url.decode().partition("?")
        if path == "/api/v3/order" and self._parser.get_method() == b"POST":
            status, body = 200, self._ledger.place(self._body.decode() or query, self._arrived)
        else:
            found = self._ledger.read(path.removeprefix("/api/v3/"), dict(parse_qsl(query)))
            status, body = 404 if found is None else 200, msgspec.json.encode(found)
        self._write(_HEAD % (status, len(body), body))


async def _subscribe(socket: ServerConnection) -> None:
    await socket.recv()
    await socket.send('{"id":1,"status":200,"result":{"subscriptionId":0}}')
    await socket.wait_closed()


async def _serve() -> None:
    ledger = Ledger()
    rest = await asyncio.get_running_loop().create_server(lambda: _Http(ledger), "127.0.0.1", 0, backlog=1024)
    stream = await serve(_subscribe, "127.0.0.1", 0)
    print(rest.sockets[0].getsockname()[1], stream.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


class Responder:
    """The handle on its process. Both sides are timed and checked by `measure`."""

    def __init__(self, process: subprocess.Popen) -> None:
        rest, stream = process.stdout.readline().split()
        self.url, self.stream_url = f"http://127.0.0.1:{rest}", f"ws://127.0.0.1:{stream}/ws-api/v3"
        self._process = psutil.Process(process.pid)

    async def measure(self, place: Callable[[Order], Awaitable[None]], count: int, callers: int) -> Figures:
        work, called = orders(WARM_UP + count, len(BASES)), []

        async def call(order: Order) -> None:
            called.append(time.monotonic())
            await place(order)

        await in_parallel(place, work[:WARM_UP], callers)
        before = sum(self._process.cpu_times()[:2])
        with Stopwatch() as watch:
            await in_parallel(call, work[WARM_UP:], callers)
        figures = watch.rate(count) | {"responder_busy": (sum(self._process.cpu_times()[:2]) - before) / watch.seconds}
        arrived = self._checked_arrivals(work)[WARM_UP:]
        if callers == 1:
            figures |= percentiles([end - start for start, end in zip(called, arrived, strict=True)])
        return figures

    def _checked_arrivals(self, work: Sequence[Order]) -> list[float]:
        with build_opener(ProxyHandler({})).open(f"{self.url}/api/v3/arrivals") as reply:
            arrivals = msgspec.json.decode(reply.read())
        placed = Counter()
        for _, payload in arrivals:
            signed, _, signature = payload.rpartition("&signature=")
            check("a signature", signature, hmac.new(SECRET.encode(), signed.encode(), "sha256").hexdigest())
            order = dict(parse_qsl(signed))
            placed[order["symbol"], order["side"], float(order["quantity"]), float(order["price"])] += 1
        wanted = Counter((f"{one.symbol}USDT", "BUY", one.quantity, float(one.price)) for one in work)
        check("orders that only one side has", (placed - wanted) + (wanted - placed), Counter())
        return [at for at, _ in arrivals]


@contextmanager
def responding() -> Iterator[Responder]:
    """It ends when its input closes."""
    command = [sys.executable, "-m", "bench.responder"]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield Responder(process)


if __name__ == "__main__":
    uvloop.run(_serve())
