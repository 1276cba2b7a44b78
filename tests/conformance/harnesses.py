"""Each built-in adapter, set against the simulated broker."""

import math
from contextlib import contextmanager, nullcontext

from tradeonce.adapters.alpaca import Alpaca
from tradeonce.adapters.binance import Binance
from tradeonce.adapters.conformance import Link, Simulated
from tradeonce.adapters.kite import Kite
from tradeonce.adapters.paper import Paper
from tradeonce.adapters.simulator import Broker, Fault
from tradeonce.adapters.simulator.server import serving

KEY, SECRET = "conformance-key-01", "conformance-secret-01"


class Direct(Link):
    """Paper has no wire, so what only HTTP can do to a reply becomes a server error."""

    def __init__(self, broker):
        self.broker = broker

    @property
    def requests(self):
        return len(self.broker.requests) + self.broker.faults.counts[Fault.REQUEST_LOST]

    @contextmanager
    def failing(self, mishap, after=0):
        assert not after
        self.broker.faults.during(math.inf, mishap if mishap in set(Fault) else Fault.ERROR_AFTER, "any")
        yield
        self.broker.faults.calm()

    def refusing(self):
        return self.failing(Fault.NOT_SENT)

    def drop_streams(self):
        self.broker.faults.drop_streams()


class InProcess(Simulated):
    def __init__(self, adapter=Paper, **settings):
        self.broker = Broker(prices={"ABCD": 100}, **settings)
        self.symbol = self._listed = "ABCD"
        self._venue = lambda _: adapter(self.broker)

    def locked(self):
        return nullcontext(self.broker)

    def link(self):
        return nullcontext(Direct(self.broker))


@contextmanager
def alpaca(adapter=Alpaca):
    with serving(Broker(prices={"ABCD": 100}, duplicates="open"), key=KEY, secret=SECRET) as server:
        yield Simulated(
            server, lambda url: adapter(key=KEY, secret=SECRET, url=url), "ABCD", secrets=(KEY, SECRET), page=500
        )


@contextmanager
def binance():
    def venue(url):
        return Binance(key=KEY, secret=SECRET, symbols=["BTCUSDT"], url=url)

    with serving(Broker(prices={"BTCUSDT": 100}), dialect="binance", key=KEY, secret=SECRET) as server:
        yield Simulated(server, venue, "BTCUSDT", secrets=(KEY, SECRET), page=1000)


@contextmanager
def kite():
    def venue(url):
        return Kite(key=KEY, access_token=SECRET, url=url)

    with serving(Broker(prices={"NSE:INFY": 100}), dialect="kite", key=KEY, secret=SECRET) as server:
        yield Simulated(server, venue, "NSE:INFY", secrets=(KEY, SECRET))
