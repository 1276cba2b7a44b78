"""tradeonce's side, as a process that can be killed: `python -m tradeonce.demo.strategy JOURNAL URL`.

It reads one decision a line and answers each with an empty line. An empty line asks for its `Belief`.
"""

import sys

import anyio
import msgspec

from tradeonce.actors.intent import Intent
from tradeonce.actors.progress import Status
from tradeonce.adapters.alpaca import Alpaca
from tradeonce.demo.plan import KEY, SECRET, Belief, Decision
from tradeonce.embedded import Runtime


async def trade(journal: str, url: str) -> None:
    async with Runtime(journal, Alpaca(key=KEY, secret=SECRET, url=url)) as rt:
        latest: dict[str, str] = {}
        while (line := await anyio.to_thread.run_sync(sys.stdin.readline)).strip():
            decision = msgspec.json.decode(line, type=Decision)
            # A purchase is denied while an earlier one in the same symbol is unknown.
            if decision.symbol in latest:
                await _settled(rt, latest[decision.symbol])
            latest[decision.symbol] = key = decision.key
            status = await rt.submit(Intent(key=key, symbol=decision.symbol, side="buy", quantity=decision.quantity))
            while status.state == "pending":
                status = await rt.wait(key, timeout=0.02)
            print(flush=True)
        if line:
            unknown = [key for key in latest.values() if not (await _settled(rt, key)).final]
            print(msgspec.json.encode(Belief((await rt.book()).positions, unknown)).decode(), flush=True)


async def _settled(rt: Runtime, key: str) -> Status:
    while not (status := await rt.wait(key, timeout=0.1)).final and status.code != "unresolved":
        pass
    return status


if __name__ == "__main__":
    anyio.run(trade, sys.argv[1], sys.argv[2])
