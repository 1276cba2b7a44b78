"""Submit to durable fill against `Paper`, with default settings, full sync and risk limits on."""

import tempfile
import time
from pathlib import Path

import anyio

from bench.workload import Order, share
from tradeonce import Intent, Limits, Runtime
from tradeonce.adapters.paper import Paper

LIMITS = Limits(max_position=1_000_000_000, max_order_notional=1_000_000)


async def measure(orders: list[Order], callers: int) -> float:
    paper = Paper()

    async def call(mine):
        for key, symbol, quantity, price in mine:
            await rt.submit(Intent(key=key, symbol=symbol, side="buy", quantity=quantity, limit_price=price))
            await rt.wait(key)

    # Beside this file, because the system's temporary folder may be in memory.
    with tempfile.TemporaryDirectory(dir=Path(__file__).parent, prefix=".run-") as folder:
        async with Runtime(Path(folder, "bench.db"), paper, limits=LIMITS) as rt:
            began = time.perf_counter()
            async with anyio.create_task_group() as tasks:
                for mine in share(orders, callers):
                    tasks.start_soon(call, mine)
            seconds = time.perf_counter() - began
            positions = (await rt.book()).positions
    broker = paper.broker
    wanted = sum(order.quantity for order in orders)
    if len(broker.orders) != len(orders) or positions != broker.positions or sum(positions.values()) != wanted:
        raise SystemExit(f"a wrong run: the broker has {len(broker.orders)} orders for {len(orders)} decisions")
    return len(orders) / seconds
