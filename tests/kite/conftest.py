import pytest

from tradeonce import Runtime
from tradeonce.adapters.kite import Kite
from tradeonce.adapters.simulator import Broker
from tradeonce.adapters.simulator.server import serving


@pytest.fixture
def server():
    broker = Broker(seed=1, prices={"NSE:INFY": 1500, "NSE:M&M": 3000, "BSE:SMALL": 10, "NFO:NIFTY27JANFUT": 25_000})
    with serving(broker, dialect="kite", key="api-key-1", secret="first-token") as server:
        yield server


@pytest.fixture
def runtime(server, tmp_path):
    def runtime(access_token="first-token", forgets_at=None, **settings):
        venue = Kite(key="api-key-1", access_token=access_token, url=server.url)
        venue.forgets_at = forgets_at or venue.forgets_at
        # Kite's own limits would only make these tests wait.
        for limit in ("others", "orders_a_second"):
            venue.pacer.set_limit(limit, 1000, 1)
        timings = {"request_timeout": 90, "market_deadline": 90, "start_timeout": 90}
        return Runtime(tmp_path / "journal.db", venue, **timings | settings)

    return runtime
