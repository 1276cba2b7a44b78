"""`tradeonce demo --console`: an account on the faulty broker, with trouble for an operator to deal with."""

import logging
import random
import secrets
import signal
from collections.abc import Callable
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio

from tradeonce.actors.forms.terms import Bracket, Twap
from tradeonce.actors.intent import Intent
from tradeonce.actors.limits import Limits
from tradeonce.adapters.paper import Paper
from tradeonce.adapters.simulator import Broker
from tradeonce.demo.plan import LOST, PRICES
from tradeonce.embedded import Runtime

_LIMITS = Limits(max_position=500, max_gross_notional=500_000, max_open_orders=40, max_daily_loss=5000)
_OPENING = {"AAPL": 220, "MSFT": 140, "NVDA": 160, "AMZN": 180, "TSLA": 120}
_STEADY = ("AAPL", "MSFT", "AMZN")
# Each of these clears up by itself, so the operator has only the planted trouble to deal with.
_FAULTS = {"reply_lost": 0.03, "error_after": 0.03, "throttled": 0.02, "event_lost": 0.05}


async def run(listen: str, announce: Callable[[str, str], None]) -> None:
    """Until SIGINT or SIGTERM. `announce` is given the address and a token that ends with the process."""
    logging.getLogger("tradeonce").setLevel(logging.ERROR)
    broker, token = Broker(prices=PRICES, partial_fills=0.2), secrets.token_hex(12)
    for symbol, quantity in _OPENING.items():
        broker.set_position(symbol, quantity)
    with (
        anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals,
        TemporaryDirectory(prefix="tradeonce-demo-") as folder,
    ):
        journal = Path(folder) / "journal.db"
        runtime = Runtime(
            journal,
            Paper(broker),
            limits=_LIMITS,
            listen=listen,
            token=token,
            investigation_window=3,
            reconcile_every=2,
            drain_timeout=1,
        )
        async with runtime, anyio.create_task_group() as tasks:
            tasks.start_soon(_trade, runtime, broker, lambda: announce(runtime.url or "", token))
            await anext(signals)
            tasks.cancel_scope.cancel()


async def _plant(rt: Runtime, broker: Broker) -> None:
    broker.faults.next(LOST)
    await rt.submit(Intent(key="rebalance-0142", symbol="TSLA", side="buy", quantity=100, strategy="rebalance"))
    while (await rt.wait("rebalance-0142", timeout=0.05)).state == "pending":
        pass
    broker.reject_next("insufficient buying power")
    await rt.submit(Intent(key="rebalance-0143", symbol="NVDA", side="buy", quantity=50, strategy="rebalance"))
    await rt.wait("rebalance-0143")
    broker.split("NVDA", 2)
    broker.trade("AAPL", "sell", 60)
    broker.place("MSFT", "buy", 25, limit_price=380)
    await rt.submit(Bracket(key="swing-17", symbol="MSFT", side="buy", quantity=40, take_profit=450, stop_loss=350))
    await rt.submit(Twap(key="build-3", symbol="AMZN", side="buy", quantity=120, duration=1200, slices=60))
    await rt.submit(Intent(key="dip-0007", symbol="AAPL", side="buy", quantity=80, limit_price=170, strategy="dip"))


async def _trade(rt: Runtime, broker: Broker, planted: Callable[[], None]) -> None:
    await _plant(rt, broker)
    planted()
    for fault, chance in _FAULTS.items():
        broker.faults.rate(chance, fault, seconds=0.3 if fault == "throttled" else None)
    broker.faults.rate(0.03, "late_arrival", seconds=1.5)
    broker.faults.rate(0.1, "slow", seconds=0.12)
    broker.faults.rate(0.7, "slow", seconds=0.03)
    for number in count(1):
        symbol, quantity = random.choice(_STEADY), random.randint(1, 20)
        broker.set_price(symbol, round(PRICES[symbol] * random.uniform(0.998, 1.002), 2))
        side = "buy" if broker.positions.get(symbol, 0) < _OPENING[symbol] + random.randint(-40, 40) else "sell"
        if number % 12:
            key = f"momentum-{number:04}"
            await rt.submit(Intent(key=key, symbol=symbol, side=side, quantity=quantity, strategy="momentum"))
        else:
            broker.trade(symbol, side, quantity)
        await anyio.sleep(random.uniform(0.2, 0.8))
