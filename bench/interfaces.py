"""Each way of calling tradeonce, opened on a fresh journal, with a way to read its broker's orders."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import httpx

from bench.daemon import TOKEN, serving, stored_broker
from bench.embedded import LIMITS
from bench.processes import Served
from tradeonce import BlockingClient, BlockingRuntime, Client, Runtime
from tradeonce.adapters.alpaca import Alpaca
from tradeonce.adapters.binance import Binance
from tradeonce.adapters.kite import Kite
from tradeonce.adapters.kite.rest import LIMITS as KITE_LIMITS
from tradeonce.adapters.paper import Paper
from tradeonce.adapters.simulator import Broker

PRICE = 100
NAMES = [f"S{letter}" for letter in "ABCDEFGHIJKLMNOPQRST"]

_PRICES = dict.fromkeys(NAMES, PRICE)
_UNLIMITED = 10**8

Truth = list[tuple[str, Decimal]]


class Opened(NamedTuple):
    """`truth` gives the status and filled quantity of each order at the broker."""

    rt: Any
    truth: Callable[[], Awaitable[Truth]]
    symbols: list[str] = NAMES
    options: dict[str, str] | None = None


class _Awaited:
    """A blocking interface behind the async one's signatures. It blocks the loop, so it has one caller at a time."""

    def __init__(self, blocking: BlockingClient | BlockingRuntime) -> None:
        self._blocking = blocking

    def __getattr__(self, name: str) -> Callable[..., Awaitable[Any]]:
        async def call(*args: object, **keywords: object) -> Any:
            return getattr(self._blocking, name)(*args, **keywords)

        return call

    async def events(self) -> AsyncIterator[object]:
        for event in self._blocking.events():
            yield event


async def _truth(broker: Broker) -> Truth:
    return [(order.status, order.filled) for order in broker.orders]


@asynccontextmanager
async def _embedded(journal: Path | str) -> AsyncIterator[Opened]:
    paper = Paper(prices=_PRICES)
    async with Runtime(journal, paper, limits=LIMITS) as rt:
        yield Opened(rt, partial(_truth, paper.broker))


@asynccontextmanager
async def _postgres(_: Path) -> AsyncIterator[Opened]:
    from tests.stores.cluster import running_cluster

    with running_cluster() as cluster:
        async with _embedded(cluster.url("bench")) as opened:
            yield opened


@asynccontextmanager
async def _blocking_runtime(folder: Path) -> AsyncIterator[Opened]:
    paper = Paper(prices=_PRICES)
    with BlockingRuntime(folder / "bench.db", paper, limits=LIMITS) as rt:
        yield Opened(_Awaited(rt), partial(_truth, paper.broker))


@asynccontextmanager
async def _client(folder: Path, blocking: bool) -> AsyncIterator[Opened]:
    async def truth() -> Truth:
        return await _truth(await stored_broker(folder))

    with serving(folder, _PRICES) as daemon:
        if blocking:
            with BlockingClient(daemon.url, token=TOKEN) as rt:
                yield Opened(_Awaited(rt), truth)
        else:
            async with Client(daemon.url, token=TOKEN) as rt:
                yield Opened(rt, truth)


@asynccontextmanager
async def _adapter(folder: Path, dialect: str, spelling: str) -> AsyncIterator[Opened]:
    """No rate limit binds, or it would be all that was measured."""

    async def truth() -> Truth:
        found = httpx.get(f"{broker.url}/sim/truth", trust_env=False, timeout=60).json()
        return [(order["status"], Decimal(order["filled"])) for order in found["orders"]]

    symbols = [spelling.format(name) for name in NAMES]
    options = [f"--price={symbol}={PRICE}" for symbol in symbols] + [f"--cash={10**11}", f"--dialect={dialect}"]
    options += [f"--rate-limit={_UNLIMITED}"] * (dialect == "alpaca")
    with Served(folder / "broker.log", "broker", "--port=0", *options) as broker:
        if dialect == "kite":
            venue = Kite(key="made-up-key", access_token="made-up-token", url=broker.url)
            for name, (_, seconds) in KITE_LIMITS.items():
                venue.pacer.set_limit(name, _UNLIMITED, seconds)
        else:
            kind = Alpaca if dialect == "alpaca" else partial(Binance, symbols=symbols)
            venue = kind(key="made-up-key", secret="made-up-secret", url=broker.url)
        async with Runtime(folder / "bench.db", venue, limits=LIMITS) as rt:
            # The simulated market is open at any hour.
            yield Opened(rt, truth, symbols, {"variety": "regular"} if dialect == "kite" else None)


INTERFACES = {
    "asyncio": lambda folder: _embedded(folder / "bench.db"),
    "trio": lambda folder: _embedded(folder / "bench.db"),
    "PostgreSQL": _postgres,
    "BlockingRuntime": _blocking_runtime,
    "Client": partial(_client, blocking=False),
    "BlockingClient": partial(_client, blocking=True),
    "Alpaca": partial(_adapter, dialect="alpaca", spelling="{}"),
    "Binance": partial(_adapter, dialect="binance", spelling="{}USDT"),
    "Kite": partial(_adapter, dialect="kite", spelling="NSE:{}"),
}
