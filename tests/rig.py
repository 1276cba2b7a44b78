"""A simulated broker and a journal in memory, for tests on trio's virtual clock (`autojump_clock`)."""

import random
from contextlib import asynccontextmanager

import trio

from tradeonce import Intent, Runtime
from tradeonce.adapters.paper import Paper
from tradeonce.adapters.simulator import Broker
from tradeonce.adapters.stores.inline import Disk, InlineStore

START = 1_800_000_000.0  # 08:00 UTC


def buy(key, quantity=10, symbol="AAA", **terms):
    return Intent(key=key, symbol=symbol, side="buy", quantity=quantity, **terms)


def sell(key, quantity=10, symbol="AAA", **terms):
    return Intent(key=key, symbol=symbol, side="sell", quantity=quantity, **terms)


async def settle(rt, intent, timeout=1):
    """Submit, and return the status when it is final or as it stands at the timeout."""
    await rt.submit(intent)
    return await rt.wait(intent.key, timeout=timeout)


def crash(rt):
    """Die without draining. Leave the `async with` block next."""
    rt._supervisor.kill()


class Rig:
    """Keywords go to the `Broker`. AAA and BBB trade at 100, so a buy with `limit_price=90` rests."""

    def __init__(self, seed=1, **options):
        self.rng = random.Random(seed)
        self.disk = Disk()
        self.broker = Broker(**{"now": self.now, "seed": seed, "prices": {"AAA": 100, "BBB": 100}, **options})
        self.faults = self.broker.faults

    @staticmethod
    def now():
        return START + trio.current_time()

    @asynccontextmanager
    async def running(self, limits=None, *, venue=None, store=None, **settings):
        """Each call is a new process on the same disk and broker. It yields once the first reconciliation has run."""
        self.store = store or InlineStore(self.disk)
        self.venue = venue or Paper(self.broker)
        async with Runtime(self.store, self.venue, limits=limits, clock=self.now, rng=self.rng, **settings) as rt:
            await trio.sleep(0.1)
            yield rt

    def requests(self, kind):
        """The requests of one kind that reached the broker."""
        return [request for request in self.broker.requests if request.kind == kind]
