"""Forms through the Alpaca adapter, with real processes and a real journal."""

import subprocess
import sys
import threading
from collections import Counter

import anyio
import pytest

from tradeonce import Bracket, Runtime
from tradeonce.adapters.alpaca import Alpaca
from tradeonce.adapters.simulator import Broker
from tradeonce.adapters.simulator.server import serving

STOCKS = [f"S{letter}{other}" for letter in "ABCDE" for other in "ABCDEFGH"]
JOB = """
import asyncio, sys
from tradeonce import Basket, Runtime, Target
from tradeonce.adapters.alpaca import Alpaca

async def main(journal, url, *stocks):
    async with Runtime(journal, Alpaca(key="k", secret="s", url=url)) as rt:
        await rt.submit(Basket(key="day", targets=[Target(key=name, symbol=name, quantity=50) for name in stocks]))
        while not (status := await rt.wait("day", timeout=0.5)).final:
            legs = [leg for leg in await rt.children("day") if not leg.final]
            if status.filled + len(legs) == len(stocks) and all(leg.state == "unknown" for leg in legs):
                break
        print(status.state, status.reason)

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.mark.timeout(600)
def test_forty_stocks_at_200_requests_a_minute_killed_three_times(tmp_path):
    broker = Broker(prices=dict.fromkeys(STOCKS, 20), rate_limit=(200, 60))
    for name in STOCKS[:20]:
        broker.trade(name, "buy", 100)
    by_hand, submits, struck = len(broker.orders), [], threading.Event()

    def strike(request):
        submits.extend([request] * (request.kind == "submit"))
        if request.kind == "submit" and len(submits) >= kill_at:
            struck.set()

    broker.on_request = strike
    with serving(broker) as server:
        command = [sys.executable, "-c", JOB, str(tmp_path / "main.db"), server.url, *STOCKS]
        for _ in range(3):
            kill_at = len(submits) + 4
            struck.clear()
            with subprocess.Popen(command) as job:
                while not struck.wait(0.5) and job.poll() is None:
                    pass
                job.kill()
        said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    ours = Counter(order.symbol for order in list(broker.orders)[by_hand:])
    assert set(ours.values()) == {1}
    missed = [name for name in STOCKS if broker.positions.get(name) != 50]
    assert said.startswith("unknown" if missed else "filled")
    assert sum(f"'day~~{name}'" in said for name in missed) == min(len(missed), 20)


@pytest.mark.anyio
async def test_a_bracket_uses_alpacas_linked_pair(tmp_path):
    with serving(Broker(prices={"AAPL": 100})) as server:
        async with Runtime(tmp_path / "main.db", Alpaca(key="k", secret="s", url=server.url)) as rt:
            await rt.submit(Bracket(key="k", symbol="AAPL", side="buy", quantity=10, take_profit=110, stop_loss=90))
            with anyio.fail_after(60):
                while [len(child.orders) for child in await rt.children("k")] != [1, 2]:
                    await anyio.sleep(0.05)
            with server.locked() as broker:
                broker.set_price("AAPL", 89)
            assert (await rt.wait("k", timeout=60)).code == "stopped_out"
        with server.locked() as broker:
            assert (broker.positions, list(broker.open_orders)) == ({}, [])
