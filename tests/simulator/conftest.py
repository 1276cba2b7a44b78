import httpx
import pytest

from tradeonce.adapters.simulator import Broker
from tradeonce.adapters.simulator.server import serving


@pytest.fixture
def server(caplog):
    with serving(Broker(seed=1, prices={"AAA": 100, "BTC/USD": 50_000}), key="key", secret="secret") as server:
        yield server
    assert [record for record in caplog.get_records("call") if record.name.startswith("uvicorn")] == []


@pytest.fixture
def http(server):
    headers = {"APCA-API-KEY-ID": "key", "APCA-API-SECRET-KEY": "secret"}
    with httpx.Client(base_url=server.url, headers=headers, trust_env=False, timeout=60) as client:
        yield client
