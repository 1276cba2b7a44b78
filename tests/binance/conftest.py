import time

import pytest

from tests.binance.desk import KEY, PATIENCE, PRICES, SECRET, Drift
from tradeonce import Runtime
from tradeonce.adapters.binance import Binance
from tradeonce.adapters.simulator import Broker
from tradeonce.adapters.simulator.server import serving


@pytest.fixture
def drift():
    return Drift()


@pytest.fixture
def server(drift):
    broker = Broker(seed=1, prices=PRICES, now=lambda: time.time() + drift.seconds)
    with serving(broker, dialect="binance", key=KEY, secret=SECRET) as server:
        yield server


@pytest.fixture
def runtime(server, tmp_path):
    def runtime(symbols=("BTCUSDT", "ETHUSDT"), **settings):
        venue = Binance(key=KEY, secret=SECRET, symbols=symbols, url=server.url)
        # No lag, so that a difference is a break at once. Long waits, so that a slow machine adds no faults.
        venue.lag = 0.01
        timings = {"request_timeout": PATIENCE, "market_deadline": PATIENCE, "drain_timeout": 0.1}
        return Runtime(tmp_path / "journal.db", venue, **timings | settings)

    return runtime
