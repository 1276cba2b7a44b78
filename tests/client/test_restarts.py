from collections import Counter

import anyio
import pytest

from tests.client.daemons import SYMBOLS, TOKEN, daemon_at
from tradeonce import Intent
from tradeonce.client import Client


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_repeated_puts_across_kills_make_one_order_per_key_and_an_unbroken_feed(tmp_path):
    """Each intent has its own quantity, by which the broker's records tell whose an order is."""
    statuses, heard, quantities, kills = {}, [], iter(range(1, 1000)), []

    async def call(symbol):
        while len(kills) < 2 or len(statuses) < kills[-1] + 20:
            quantity = next(quantities)
            intent = Intent(key=f"k{quantity}", symbol=symbol, side="buy", quantity=quantity, deadline=120)
            for _ in range(3):
                await rt.submit(intent)
            statuses[quantity] = await rt.wait(intent.key, timeout=1)

    async def follow():
        async for event in rt.events():
            heard.append(event.seq)

    with daemon_at(tmp_path, "unix:daemon.sock") as daemon:
        with daemon.server.locked() as broker:
            broker.faults.every(5, "slow", seconds=0.2)
        async with Client(daemon.url, token=TOKEN, retry_for=120) as rt, anyio.create_task_group() as feed:
            feed.start_soon(follow)
            async with anyio.create_task_group() as callers:
                for symbol in SYMBOLS[:8]:
                    callers.start_soon(call, symbol)
                for _ in range(2):
                    while len(statuses) < (kills[-1] if kills else 0) + 20:
                        await anyio.sleep(0.005)
                    daemon.kill()
                    await anyio.to_thread.run_sync(daemon.start)
                    kills.append(len(statuses))
            await rt.reconcile()
            final = {int(status.quantity): status for status in await rt.intents(limit=1000)}
            last = (await rt.health()).seq
            while len(heard) < last:
                await anyio.sleep(0.01)
            feed.cancel_scope.cancel()

    at_broker = Counter(int(order.quantity) for order in daemon.broker.orders)
    assert set(at_broker.values()) == {1}
    assert final.keys() == statuses.keys() >= at_broker.keys()
    assert len(at_broker) >= 20
    for quantity, status in final.items():
        if status.state == "filled":
            assert quantity in at_broker
        elif status.final:
            assert quantity not in at_broker
    assert heard == list(range(1, len(heard) + 1))
