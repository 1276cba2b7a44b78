"""A daily rebalancer. Its decision code sees the book and prices, says what to hold, and is safe to run twice."""

import asyncio
from pathlib import Path
from tempfile import TemporaryDirectory

from tradeonce import Runtime, Strategy
from tradeonce.adapters.paper import Paper
from tradeonce.adapters.simulator import Broker


async def decide(strategy: Strategy, key: str) -> None:
    if not (await strategy.book()).halted:
        await strategy.rebalance(key, {"AAPL": "0.6", "MSFT": "0.3"})


async def main(journal: Path) -> None:
    paper = Paper(Broker(cash=100_000, prices={"AAPL": "187.20", "MSFT": 400}))
    key = "rebalance-2027-01-04"
    for _ in range(2):
        async with Runtime(journal, paper) as rt:
            await decide(Strategy(rt, "sixty-thirty"), key)
            await rt.wait(key, timeout=60)
            print({symbol: str(held) for symbol, held in sorted((await rt.book()).positions.items())})
        paper.set_price("AAPL", 150)
    print("orders at the broker:", len(paper.broker.orders))


with TemporaryDirectory() as folder:
    asyncio.run(main(Path(folder, "journal.db")))
