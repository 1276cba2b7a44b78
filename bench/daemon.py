"""`tradeonce serve` with a paper account, called from another process."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import psutil

from bench.embedded import BOUNDS, check_broker, intent
from bench.harness import Figures, Stopwatch, check, in_parallel, scratch
from bench.processes import Served
from bench.workload import Order, orders, totals
from tradeonce import Client
from tradeonce.adapters.simulator import Broker
from tradeonce.daemon.paper import PaperMarket, StoredPaper

TOKEN = "made-up-token"
_WARM_UP = 200
_PATIENCE = 60.0
_CONFIG = """listen = "127.0.0.1:0"
tokens.bench = {{ secret = "{token}", role = "operator" }}

[accounts.main]
venue = "paper"
limits = {limits}
prices = {prices}
"""


@contextmanager
def serving(folder: Path, prices: Mapping[str, int]) -> Iterator[Served]:
    def table(values: Mapping[str, int]) -> str:
        return "{" + ", ".join(f"{name} = {value}" for name, value in values.items()) + "}"

    config = folder / "tradeonce.toml"
    config.write_text(_CONFIG.format(token=TOKEN, limits=table(BOUNDS), prices=table(prices)))
    with Served(folder / "daemon.log", "serve", "--config", config) as daemon:
        yield daemon


async def stored_broker(folder: Path) -> Broker:
    """What the daemon's simulated broker wrote down."""
    paper = StoredPaper(folder / "main.db.paper", PaperMarket())
    async with paper.opened():
        return paper.broker


async def fill(count: int, callers: int) -> Figures:
    async def place(order: Order) -> None:
        check("the state", (await rt.submit(intent(order), wait=_PATIENCE)).state, "filled")

    work = orders(_WARM_UP + count)
    with scratch() as folder:
        with serving(folder, {}) as daemon:
            process = psutil.Process(daemon.process.pid)
            async with Client(daemon.url, token=TOKEN, account="main") as rt:
                await in_parallel(place, work[:_WARM_UP], callers)
                before = sum(process.cpu_times()[:2])
                with Stopwatch() as watch:
                    await in_parallel(place, work[_WARM_UP:], callers)
                spent = sum(process.cpu_times()[:2]) - before
                check("our positions", (await rt.book()).positions, totals(work))
        check_broker(await stored_broker(folder), work)
    return watch.rate(count) | {"daemon_cpu_us": spent / count * 1e6}
