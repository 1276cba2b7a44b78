"""The broker takes an order and the reply is lost. The strategy restarts and asks again. It trades once."""

import asyncio
from pathlib import Path
from tempfile import TemporaryDirectory

from tradeonce import Intent, Runtime
from tradeonce.adapters.paper import Paper


async def main(journal: Path) -> None:
    paper = Paper()
    paper.set_price("AAPL", "187.20")
    paper.broker.faults.next("reply_lost")
    for _ in range(2):
        async with Runtime(journal, paper) as rt:
            submitted = await rt.submit(Intent(key="open-AAPL", symbol="AAPL", side="buy", quantity=100))
            status = await rt.wait("open-AAPL", timeout=30)
            print(f"{status.state} {status.filled}, repeat: {submitted.repeat}")
    print("orders at the broker:", len(paper.broker.orders))


with TemporaryDirectory() as folder:
    asyncio.run(main(Path(folder, "journal.db")))
