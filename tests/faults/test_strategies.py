"""Strategies that treat the runtime badly, with SQLite and the Alpaca wire."""

import asyncio
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress

import anyio
import pytest

from bench.kill_worker import runtime
from tests.rig import buy, settle
from tradeonce.adapters.simulator import Broker
from tradeonce.adapters.simulator.server import serving

PATIENCE = 90


@pytest.fixture
def server():
    with serving(Broker(seed=1, prices={"AAA": 100}, rate_limit=(10**6, 60))) as server:
        yield server


@pytest.fixture
def running(server, tmp_path):
    def running(**settings):
        timings = {"request_timeout": PATIENCE, "market_deadline": PATIENCE}
        return runtime(tmp_path / "journal.db", server.url, **timings | settings)

    return running


def placed(server):
    with server.locked() as broker:
        return Counter(order.quantity for order in broker.orders)


@pytest.mark.anyio
async def test_a_hidden_retry_in_the_http_layer(server, running):
    with server.locked() as broker:
        broker.faults.rate(1, "event_lost")
        broker.faults.next("error_after")
    async with running() as rt:
        assert (await settle(rt, buy("k"), PATIENCE)).state == "filled"
        records = [event.record for event in await rt.history("k") if event.kind == "reply"]
        assert [record.result for record in records if record.action == "submit"] == ["unknown"]
    with server.locked() as broker:
        assert [request.fault for request in broker.requests if request.kind == "submit"] == ["error_after"]


@pytest.mark.anyio
async def test_a_strategy_that_hogs_the_cpu_past_the_request_timeout(server, running):
    with server.locked() as broker:
        broker.faults.rate(1, "slow", seconds=0.05)
    async with running(request_timeout=0.1) as rt:
        for quantity in range(1, 4):
            await rt.submit(buy(str(quantity), quantity))
            while quantity not in placed(server) and (await rt.status(str(quantity))).state != "unknown":
                await anyio.sleep(0.001)
            until = time.monotonic() + 0.2
            while time.monotonic() < until:
                pass
            status = await rt.wait(str(quantity), timeout=5)
            arrived = placed(server)
            if status.state == "unknown":  # On a busy machine the timeout can fall before the request has left.
                assert (await rt.reconcile()).complete
                assert (await rt.status(str(quantity))).state == "filled" or quantity not in arrived
                break
            assert status.state == "filled"
        await rt.reconcile()
        with server.locked() as broker:
            positions = broker.positions
        assert (await rt.book()).positions == positions
    assert set(placed(server).values()) <= {1}


async def impatiently(call, seconds):
    """On asyncio, `wait_for` cancels the task itself, which no shield of anyio's stops."""
    if anyio.get_cancelled_exc_class() is asyncio.CancelledError:
        with suppress(TimeoutError):
            await asyncio.wait_for(call, seconds)
    else:
        with anyio.move_on_after(seconds):
            await call


@pytest.mark.anyio
async def test_a_strategy_that_cancels_its_own_calls(server, running):
    for numbers in (range(1, 6), range(1, 13)):
        async with running() as rt:
            for number in numbers:
                intent = buy(str(number), number)
                for seconds in (0.00001, 0.0002, 0.001):
                    await impatiently(rt.submit(intent), seconds)
                    await impatiently(rt.intents(), seconds)
                await impatiently(rt.reconcile(), 0.001)
                assert (await settle(rt, intent, PATIENCE)).state == "filled"
            assert (await rt.book()).positions == {"AAA": sum(numbers)}
    assert placed(server) == Counter(range(1, 13))


CARELESS = """
import asyncio, sys, anyio
from tradeonce import Intent, Runtime
from tradeonce.adapters.alpaca import Alpaca

async def main():
    global rt
    venue = Alpaca(key="key", secret="secret", url=sys.argv[2])
    rt = await Runtime(sys.argv[1], venue, request_timeout=90, market_deadline=90).__aenter__()
    await rt.submit(Intent(key="k", symbol="AAA", side="buy", quantity=10))
    print((await rt.wait("k")).state, flush=True)

"""


@pytest.mark.parametrize(
    "ending",
    [
        "asyncio.run(main())",
        "asyncio.new_event_loop().run_until_complete(main())",
        "anyio.run(main, backend='trio')",
    ],
)
def test_a_program_that_ends_without_leaving_the_block_does_not_hang(server, running, tmp_path, ending):
    command = [sys.executable, "-c", CARELESS + ending, tmp_path / "journal.db", server.url]
    assert subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE).stdout == "filled\n"

    async def again():
        async with running() as rt:
            return await rt.submit(buy("k"))

    assert (anyio.run(again).repeat, placed(server)) == (True, {10: 1})
