"""ccxt's async `create_order`, with its rate limiter off and its markets loaded, to the responder."""

from ccxt.async_support import binance

from bench.harness import Figures, check
from bench.responder import KEY, SECRET, responding
from bench.workload import Order

_SPOT_ONLY = {"fetchMarkets": {"types": ["spot"]}, "fetchCurrencies": False, "fetchMargins": False}


async def fill(count: int, callers: int) -> Figures:
    async def place(order: Order) -> None:
        placed = await exchange.create_order(f"{order.symbol}/USDT", "limit", "buy", order.quantity, order.price)
        check("the state", placed["status"], "closed")

    with responding() as responder:
        exchange = binance({"apiKey": KEY, "secret": SECRET, "enableRateLimit": False, "options": _SPOT_ONLY})
        # Every address that it knows is replaced, so nothing can reach Binance.
        exchange.urls = {"api": dict.fromkeys(exchange.urls["api"], f"{responder.url}/api/v3")}
        async with exchange:
            await exchange.load_markets()
            return await responder.measure(place, count, callers)
