"""NautilusTrader's live risk and execution engines, without persistence, and a venue that fills at once."""

import asyncio

from nautilus_trader.cache.cache import Cache
from nautilus_trader.common.component import LiveClock, MessageBus
from nautilus_trader.common.providers import InstrumentProvider
from nautilus_trader.config import LiveExecEngineConfig, LiveRiskEngineConfig, StrategyConfig
from nautilus_trader.live.execution_client import LiveExecutionClient
from nautilus_trader.live.execution_engine import LiveExecutionEngine
from nautilus_trader.live.risk_engine import LiveRiskEngine
from nautilus_trader.model.currencies import USD
from nautilus_trader.model.enums import AccountType, LiquiditySide, OmsType, OrderSide
from nautilus_trader.model.identifiers import AccountId, ClientId, TradeId, TraderId, VenueOrderId
from nautilus_trader.model.objects import AccountBalance, Money, Price, Quantity
from nautilus_trader.portfolio.portfolio import Portfolio
from nautilus_trader.test_kit.providers import TestInstrumentProvider
from nautilus_trader.trading.strategy import Strategy

from bench.harness import Figures, Stopwatch, check, in_parallel
from bench.workload import orders, totals

FREE = Money(0, USD)


class FillsAtOnce(LiveExecutionClient):
    filled = 0

    async def _connect(self):
        self._set_account_id(AccountId(f"{self.venue}-001"))
        cash = Money(9_000_000_000, USD)
        self.generate_account_state([AccountBalance(cash, FREE, cash)], [], True, self._clock.timestamp_ns())

    async def _disconnect(self):
        pass

    def submit_order(self, command):
        # The base class would start a task and log a line for each order.
        order, now = command.order, self._clock.timestamp_ns()
        self.filled += 1
        ids = (order.strategy_id, order.instrument_id, order.client_order_id)
        venue_id = VenueOrderId(str(self.filled))
        self.generate_order_submitted(*ids, now)
        self.generate_order_accepted(*ids, venue_id, now)
        terms = (order.side, order.order_type, order.quantity, order.price)
        self.generate_order_filled(
            *ids, venue_id, None, TradeId(str(self.filled)), *terms, USD, FREE, LiquiditySide.TAKER, now
        )


class Caller(Strategy):
    def __init__(self):
        super().__init__(StrategyConfig(log_events=False, log_commands=False))
        self.waiting = {}

    def on_order_filled(self, event):
        self.waiting.pop(event.client_order_id).set_result(None)


async def fill(count: int, callers: int) -> Figures:
    work = orders(count)
    loop, clock, cache, trader = asyncio.get_running_loop(), LiveClock(), Cache(), TraderId("BENCH-001")
    bus = MessageBus(trader, clock)
    portfolio = Portfolio(bus, cache, clock)
    instruments = {order.symbol: None for order in work}
    for symbol in instruments:
        instruments[symbol] = TestInstrumentProvider.equity(symbol, "XNAS")
        cache.add_instrument(instruments[symbol])
    notional = {str(instrument.id): 1_000_000 for instrument in instruments.values()}
    limits = LiveRiskEngineConfig(max_order_submit_rate="10000000/00:00:01", max_notional_per_order=notional)
    risk = LiveRiskEngine(loop, portfolio, bus, cache, clock, limits)
    execution = LiveExecutionEngine(loop, bus, cache, clock, LiveExecEngineConfig(reconciliation=False))
    name = instruments[work[0].symbol].id.venue
    account = (OmsType.NETTING, AccountType.CASH, USD)
    venue = FillsAtOnce(loop, ClientId(name.value), name, *account, InstrumentProvider(), bus, cache, clock)
    execution.register_client(venue)
    await venue._connect()
    strategy = Caller()
    strategy.register(trader, portfolio, bus, cache, clock)
    for part in (risk, execution, strategy):
        part.start()

    async def place(one):
        terms = (OrderSide.BUY, Quantity.from_int(one.quantity), Price.from_str(one.price))
        order = strategy.order_factory.limit(instruments[one.symbol].id, *terms)
        filled = strategy.waiting[order.client_order_id] = loop.create_future()
        strategy.submit_order(order)
        await filled

    with Stopwatch() as watch:
        await in_parallel(place, work, callers)
    check("the venue's fills", venue.filled, count)
    held = {position.instrument_id.symbol.value: int(position.quantity) for position in cache.positions_open()}
    check("positions", held, totals(work))
    for part in (strategy, risk, execution):
        part.stop()
    return watch.rate(count)
