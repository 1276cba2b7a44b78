import pytest

from tests.agents.rig import SYMBOLS, config
from tests.daemon.rig import Daemon, until
from tradeonce.adapters.simulator import Broker
from tradeonce.adapters.simulator.server import serving


@pytest.fixture(scope="module")
def broker():
    with serving(Broker(prices=dict.fromkeys(SYMBOLS, 100)), key="the-key", secret="the-broker-secret") as server:
        yield server


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, broker):
    with Daemon(tmp_path_factory.mktemp("daemon"), config(broker)) as running:
        until(running.ready)
        yield running
