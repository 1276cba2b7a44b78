"""Rest a bid, move it, and meet a limit, through the Alpaca adapter against the simulated broker.

For an Alpaca paper account, give its key and secret, leave out `url`, and keep the journal.
"""

import asyncio
from pathlib import Path
from tempfile import TemporaryDirectory

from tradeonce import Intent, Limits, Runtime
from tradeonce.adapters.alpaca import Alpaca
from tradeonce.adapters.simulator import Broker
from tradeonce.adapters.simulator.server import serving


async def main(journal: Path, url: str) -> None:
    venue = Alpaca(key="any", secret="any", url=url)
    async with Runtime(journal, venue, limits=Limits(max_position=150)) as rt:
        await rt.submit(Intent(key="bid", symbol="AAPL", side="buy", quantity=100, limit_price="186.00"))
        second = await rt.submit(Intent(key="more", symbol="AAPL", side="buy", quantity=100, limit_price="185.00"))
        print(f"{second.state}: {second.reason}")

        await rt.replace("bid", revision=1, limit_price="187.20")
        status = await rt.wait("bid", timeout=30)
        print(f"{status.state} {status.filled} at {status.average_price:.2f}")


with TemporaryDirectory() as folder, serving(Broker(prices={"AAPL": "187.20"})) as server:
    asyncio.run(main(Path(folder, "journal.db"), server.url))
