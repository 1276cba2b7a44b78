"""An embedded runtime against `Paper`, with default settings, full sync and risk limits on."""

import _sqlite3
import asyncio
import ctypes
import gc
import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial

import anyio

from bench.harness import Figures, Stopwatch, check, in_parallel, percentiles, resident, scratch
from bench.workload import MARKET, Order, orders, resting, totals
from tradeonce import Intent, Limits, Runtime, Status
from tradeonce.adapters.paper import Paper
from tradeonce.adapters.simulator import Broker

BOUNDS = {"max_position": 1_000_000_000, "max_order_notional": 1_000_000}
LIMITS = Limits(**BOUNDS)

_TICK = 0.001


def intent(order: Order) -> Intent:
    key, symbol, quantity, price = order
    return Intent(key=key, symbol=symbol, side="buy", quantity=quantity, limit_price=price)


async def trade(rt: Runtime, order: Order) -> Status:
    await rt.submit(intent(order))
    return await rt.wait(order.key)


async def filled(rt: Runtime, order: Order) -> None:
    check("the state", (await trade(rt, order)).state, "filled")


async def rest(rt: Runtime, work: Sequence[Order]) -> None:
    """Returns once the broker's acknowledgement of each is durable."""
    await in_parallel(lambda order: rt.submit(intent(order)), work, 64)
    while await rt.intents(state=("pending", "unknown"), limit=1):
        await anyio.sleep(0.01)


def check_broker(
    broker: Broker, traded: Sequence[Order], left: Sequence[Order] = (), cancelled: Sequence[Order] = ()
) -> None:
    placed = Counter((one.symbol, one.quantity, float(one.limit_price)) for one in broker.orders)
    wanted = Counter((one.symbol, one.quantity, float(one.price)) for one in (*traded, *left, *cancelled))
    check("orders that only one side has", (placed - wanted) + (wanted - placed), Counter())
    check("the broker's open orders", len(broker.open_orders), len(left))
    check("the broker's positions", broker.positions, totals(traded))


@asynccontextmanager
async def running(paper: Paper) -> AsyncIterator[Runtime]:
    with scratch() as folder:
        async with Runtime(folder / "bench.db", paper, limits=LIMITS) as rt:
            yield rt
            check("our positions", (await rt.book()).positions, paper.broker.positions)


async def fill(count: int, callers: int, commit_delay_us: int = 0) -> Figures:
    if commit_delay_us:
        _delay_commits(commit_delay_us)
    paper, work = Paper(), orders(count)
    async with running(paper) as rt:
        with Stopwatch() as watch:
            await in_parallel(partial(filled, rt), work, callers)
        began = time.perf_counter()
        await rt.halt()
        check("a commit was delayed", time.perf_counter() - began > commit_delay_us / 1e6, True)
    check_broker(paper.broker, work)
    return watch.rate(count)


async def beside_resting(count: int, callers: int, held: int) -> Figures:
    paper, work, left = Paper(prices=MARKET), orders(count), resting(held)
    async with running(paper) as rt:
        before = resident()
        await rest(rt, left)
        # Setting up must not leave its collection to the timed part.
        gc.collect()
        grown = resident() - before
        with Stopwatch() as watch:
            await in_parallel(partial(filled, rt), work, callers)
    check_broker(paper.broker, work, left)
    return watch.rate(count) | ({"kb_each": grown / held / 1000} if held else {})


async def host_delay(seconds: float, rate: int) -> Figures:
    """How late a task of the host's wakes from each short sleep. At a rate of 0 there is no runtime."""
    if not rate:
        return await _lateness(seconds)
    paper, work = Paper(), orders(round(seconds * rate))
    async with running(paper) as rt, asyncio.TaskGroup() as tasks:
        began, late = anyio.current_time(), tasks.create_task(_lateness(seconds))
        for number, order in enumerate(work):
            await anyio.sleep_until(began + number / rate)
            tasks.create_task(filled(rt, order))
    check_broker(paper.broker, work)
    return late.result()


async def _lateness(seconds: float) -> Figures:
    delays, end = [], time.perf_counter() + seconds
    while (began := time.perf_counter()) < end:
        await asyncio.sleep(_TICK)
        delays.append(max(time.perf_counter() - began - _TICK, 0))
    return percentiles(delays)


def _delay_commits(microseconds: int) -> None:
    """Make the C library's `usleep` the commit hook of every SQLite connection opened from now on.

    Like a slow disk, and unlike a sleep in Python, it holds up the writer's thread without taking the GIL again.
    """
    sqlite, pointer = ctypes.CDLL(getattr(_sqlite3, "__file__", None)), ctypes.c_void_p
    sqlite.sqlite3_commit_hook.argtypes = pointer, pointer, pointer

    @ctypes.CFUNCTYPE(ctypes.c_int, pointer, pointer, pointer)
    def on_open(database: int, *_: int) -> int:
        sqlite.sqlite3_commit_hook(database, ctypes.CDLL(None).usleep, microseconds)
        return 0

    _delay_commits.keep_alive = on_open
    sqlite.sqlite3_auto_extension(on_open)
