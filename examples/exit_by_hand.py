"""A person sells part of a holding by hand. The strategy's exit is cut to what is left. Runs on trio."""

from pathlib import Path
from tempfile import TemporaryDirectory

import trio

from tradeonce import Intent, Runtime
from tradeonce.adapters.paper import Paper


async def main(journal: Path) -> None:
    paper = Paper()
    paper.set_price("AAPL", "187.20")
    paper.broker.set_position("AAPL", 100)
    async with Runtime(journal, paper) as rt:
        paper.broker.trade("AAPL", "sell", 60)
        for key in ("stop-loss", "end-of-day"):
            await rt.submit(Intent(key=key, symbol="AAPL", side="sell", quantity=100, reduce_only=True))
            status = await rt.wait(key, timeout=30)
            print(f"{key}: {status.state} ({status.code}), sold {status.filled}")
    print("held at the broker:", paper.broker.positions)


with TemporaryDirectory() as folder:
    trio.run(main, Path(folder, "journal.db"))
