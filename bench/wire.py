"""An embedded runtime through the Binance adapter, to the responder."""

from bench.embedded import LIMITS, filled
from bench.harness import Figures, check, scratch
from bench.responder import BASES, KEY, SECRET, responding
from bench.workload import Order
from tradeonce import Runtime
from tradeonce.adapters.binance import Binance


async def fill(count: int, callers: int) -> Figures:
    async def place(order: Order) -> None:
        await filled(rt, Order(order.key, f"{order.symbol}USDT", order.quantity, order.price))

    with responding() as responder, scratch() as folder:
        symbols = [f"{base}USDT" for base in BASES]
        venue = Binance(key=KEY, secret=SECRET, symbols=symbols, url=responder.url, stream_url=responder.stream_url)
        async with Runtime(folder / "bench.db", venue, limits=LIMITS) as rt:
            figures = await responder.measure(place, count, callers)
            theirs = {f"{base}USDT": held.quantity for base, held in (await venue.positions()).items()}
            check("our positions", (await rt.book()).positions, theirs)
            check("alerts", list((await rt.health()).alerts), [])
    return figures
