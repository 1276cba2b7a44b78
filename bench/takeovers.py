"""Two daemons share a PostgreSQL journal while clients trade, and the leader is made to fail, over and over.

Every intent has a quantity of its own, so the broker's records alone show whether one traded twice.
"""

import argparse
import itertools
import random
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack, closing, suppress
from pathlib import Path

import anyio

from bench.workload import orders, share
from tests.stores.cluster import Proxy, running_cluster
from tradeonce import Intent, Refused, Runtime, TradeonceError
from tradeonce.adapters.paper import Paper
from tradeonce.adapters.simulator import Broker
from tradeonce.adapters.simulator.server import serving
from tradeonce.adapters.stores.postgres.address import LEASE
from tradeonce.client import Client, OutcomeUnknown, Unreachable

FAILURES = ("kill", "freeze", "cut", "restart")
SYMBOLS = [f"S{n}" for n in range(200)]
TOKEN = "made-up-token-for-the-takeover-bench"
PATIENCE = 90
CONFIG = """
listen = "127.0.0.1:{port}"

[accounts.main]
venue = "alpaca"
journal = "{journal}"
url = "{broker}"
key = "made-up-key"
secret = "made-up-secret"

[tokens.operator]
secret = "{token}"
role = "operator"
"""


class Daemon:
    """A `tradeonce serve` that reaches the database through a proxy of its own."""

    def __init__(self, config, cluster, name, broker):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.url, self.proxy, self.config = f"http://127.0.0.1:{port}", Proxy(cluster.port), config
        journal = cluster.url(name, self.proxy.port)
        config.write_text(CONFIG.format(port=port, journal=journal, broker=broker, token=TOKEN))
        self.client = Client(self.url, token=TOKEN, retry_for=0)
        self.start()

    def start(self):
        with self.config.with_suffix(".log").open("ab") as log:
            command = [sys.executable, "-m", "tradeonce", "serve", "--config", self.config]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)

    async def start_again(self):
        await anyio.to_thread.run_sync(self.process.wait)
        self.start()

    async def state(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"a daemon exited: {self.config.with_suffix('.log').read_text()[-2000:]}")
        with suppress(Unreachable):
            return (await self.client.access()).accounts[0].state
        return "down"

    def close(self):
        self.process.kill()
        self.process.wait()
        self.proxy.close()


class Trial:
    def __init__(self, cluster, server, daemons):
        self.cluster, self.server, self.daemons = cluster, server, daemons
        self.numbers = itertools.count(1)
        self.acknowledged = {}
        self.seconds = defaultdict(list)
        self.stopping = False

    def client(self, daemons):
        return Client([one.url for one in daemons], token=TOKEN, account="main", timeout=1, retry_for=PATIENCE)

    async def submit(self, rt):
        number = next(self.numbers)
        intent = Intent(key=f"k{number}", symbol=SYMBOLS[number % len(SYMBOLS)], side="buy", quantity=number)
        while True:
            with suppress(OutcomeUnknown):
                status = self.acknowledged[number] = await rt.submit(intent)
                return status

    async def load(self, pause):
        async with self.client(self.daemons) as rt:
            while not self.stopping:
                status = await self.submit(rt)
                if random.random() < 0.25:
                    with suppress(OutcomeUnknown):
                        await rt.submit(status.intent)
                await anyio.sleep(random.uniform(0, 2 * pause))

    async def settled(self):
        """The leader and the standby, once there is one of each."""
        while True:
            states = [await daemon.state() for daemon in self.daemons]
            if states.count("standby") == 1 and not {"down", "starting", "failed"} & set(states):
                return self.daemons[::-1] if states[0] == "standby" else self.daemons
            await anyio.sleep(0.1)

    async def trading_at(self, daemons):
        """When the broker got the first order that one of these daemons would take, by this machine's clock."""
        while all([await daemon.state() in ("standby", "starting", "down") for daemon in daemons]):
            await anyio.sleep(0.05)
        async with self.client(daemons) as rt:
            while (status := await rt.wait((await self.submit(rt)).key, timeout=2)).state != "filled":
                pass
        with self.server.locked() as broker:
            return next(order.created_at for order in reversed(broker.orders) if order.quantity == status.quantity)

    async def take_over(self, kind):
        leader, standby = await self.settled()
        await anyio.sleep(random.uniform(0.2, 0.7))
        # Strike while an order is under way.
        async with self.client(self.daemons) as rt, anyio.create_task_group() as tasks:
            await rt.health()
            tasks.start_soon(self.submit, rt)
            await anyio.sleep(random.uniform(0, 0.01))
            began = time.time()
            if kind == "cut":
                leader.proxy.flowing.clear()
            elif kind == "restart":
                await anyio.to_thread.run_sync(self.cluster.stop)
                await anyio.sleep(LEASE)
                began = time.time()
                await anyio.to_thread.run_sync(self.cluster.start)
            else:
                number = {"kill": signal.SIGKILL, "freeze": signal.SIGSTOP, "shutdown": signal.SIGTERM}[kind]
                leader.process.send_signal(number)
            self.seconds[kind].append(await self.trading_at(self.daemons if kind == "restart" else [standby]) - began)
            leader.proxy.flowing.set()
            leader.process.send_signal(signal.SIGCONT)
            if kind in ("kill", "shutdown"):
                await leader.start_again()

    async def judge(self):
        """An order that died between its commit and the wire stays unknown, so resolve it as an operator would."""
        await self.settled()
        async with Client([one.url for one in self.daemons], token=TOKEN, retry_for=PATIENCE) as rt:
            with anyio.fail_after(PATIENCE):
                while live := await rt.intents(state=("pending", "working", "unknown"), limit=1000):
                    # It is refused until an earlier leader can no longer send the order.
                    with suppress(Refused):
                        for status in live:
                            if status.state == "unknown":
                                await rt.resolve(status.key)
                    await anyio.sleep(0.1)
            ours, before = {}, None
            while page := await rt.intents(before=before, limit=1000):
                ours, before = ours | {int(status.quantity): status for status in page}, page[-1].number
            positions = (await rt.book()).positions
        with self.server.locked() as broker:
            placed = Counter(int(order.quantity) for order in broker.orders)
            filled = {int(order.quantity): order.filled for order in broker.orders}
            sent = Counter(request.client_id for request in broker.requests if request.kind == "submit")
            equal = positions == {symbol: held for symbol, held in broker.positions.items() if held}
        lost = [n for n, told in self.acknowledged.items() if n not in ours or ours[n].created_at != told.created_at]
        faults = {
            "doubled": sum(count > 1 for count in placed.values()),
            "sent twice": sum(count > 1 for count in sent.values()),
            "lost": len(lost) + len(placed.keys() - ours.keys()),
            "misreported": sum(status.filled != filled.get(n, 0) for n, status in ours.items()),
            "unequal books": int(not equal),
        }
        return faults, Counter(status.code or str(status.state) for status in ours.values())


async def run(cluster, kinds, name="bench", callers=4, pause=0.1):
    """Takeover seconds by kind, the count of each fault, how the intents ended, and how many were ever unknown."""
    # A broker that took a client order ID twice is the one on which a second send would trade twice.
    broker = Broker(prices=dict.fromkeys(SYMBOLS, 1), cash=10**11, duplicates="off", rate_limit=(10**5, 60))
    broker.faults.rate(0.5, "slow", seconds=0.1)  # So that most failures find an order in flight.
    async with AsyncExitStack() as stack:
        folder, server = Path(stack.enter_context(tempfile.TemporaryDirectory())), stack.enter_context(serving(broker))
        daemons = [
            stack.enter_context(closing(Daemon(folder / f"{one}.toml", cluster, name, server.url))) for one in "ab"
        ]
        for daemon in daemons:
            await stack.enter_async_context(daemon.client)
        trial = Trial(cluster, server, daemons)
        async with anyio.create_task_group() as tasks:
            for _ in range(callers):
                tasks.start_soon(trial.load, pause)
            for kind in kinds:
                with anyio.fail_after(PATIENCE):
                    await trial.take_over(kind)
                print(f"{kind}: {trial.seconds[kind][-1]:.2f} s", file=sys.stderr)
            trial.stopping = True
        faults, endings = await trial.judge()
    [(doubted,)] = cluster.sql(
        """SELECT count(DISTINCT intent) FROM records WHERE body LIKE '%"after":"unknown"%'""", name
    )
    return trial.seconds, faults, endings, doubted


def run_pair(kinds, pause):
    """Each pair has a database of its own to restart."""
    with running_cluster() as cluster:
        return anyio.run(run, cluster, kinds, "bench", 4, pause)


async def rate(journal, count, callers):
    """Intents a second from submit to fill, against the in-process broker."""

    async def place(work):
        for key, symbol, quantity, price in work:
            await rt.submit(Intent(key=key, symbol=symbol, side="buy", quantity=quantity, limit_price=price))
            if (status := await rt.wait(key)).state != "filled":
                raise TradeonceError(f"{key} is {status.state}: {status.reason}")

    work = share(orders(count), callers)
    async with Runtime(journal, Paper(Broker(cash=10**11))) as rt:
        began = time.perf_counter()
        async with anyio.create_task_group() as tasks:
            for part in work:
                tasks.start_soon(place, part)
        return count / (time.perf_counter() - began)


def throughput(cluster, rounds):
    with tempfile.TemporaryDirectory() as folder:
        for callers, count in ((1, 2_000), (64, 10_000)):
            rates = defaultdict(list)
            for name in (f"rate-{callers}-{n}" for n in range(rounds)):
                for side, journal in (("SQLite", Path(folder, name)), ("PostgreSQL", cluster.url(name))):
                    rates[side].append(anyio.run(rate, journal, count, callers, backend_options={"use_uvloop": True}))
            figures = (f"{s} {statistics.median(r):,.0f}/s ({min(r):,.0f} to {max(r):,.0f})" for s, r in rates.items())
            print(f"{callers:>2} callers: {', '.join(figures)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--takeovers", type=int, default=100, help="failures; a tenth as many clean shutdowns are added"
    )
    parser.add_argument("--throughput", type=int, nargs="?", const=3, metavar="ROUNDS", help="compare with SQLite")
    parser.add_argument("--pairs", type=int, default=4, help="pairs of daemons that share the failures, all at once")
    parser.add_argument("--rate", type=float, default=20, help="intents a second offered to each pair, at most")
    options = parser.parse_args()
    if options.throughput:
        with running_cluster() as cluster:
            return throughput(cluster, options.throughput)
    kinds = [FAILURES[number % len(FAILURES)] for number in range(options.takeovers)]
    kinds += ["shutdown"] * (options.takeovers // 10)
    random.shuffle(kinds)
    began, seconds, faults, endings, doubted = time.monotonic(), defaultdict(list), Counter(), Counter(), 0
    with ProcessPoolExecutor(options.pairs) as pool:
        runs = [pool.submit(run_pair, kinds[n :: options.pairs], 4 / options.rate) for n in range(options.pairs)]
        for its_seconds, its_faults, its_endings, its_doubted in (one.result() for one in runs):
            for kind, times in its_seconds.items():
                seconds[kind] += times
            faults.update(its_faults)
            endings.update(its_endings)
            doubted += its_doubted
    for kind, times in sorted(seconds.items()):
        print(f"{kind:>8}: {len(times)} times, median {statistics.median(times):.2f} s, longest {max(times):.2f} s")
    slow = sum(one > 5 for times in seconds.values() for one in times)
    print(f"{slow} of {len(kinds)} took longer than 5 s; the run took {time.monotonic() - began:.0f} s")
    print(f"{endings.total():,} intents: " + ", ".join(f"{count:,} {how}" for how, count in endings.most_common()))
    print(f"{doubted:,} were unknown for a time")
    print(", ".join(f"{count} {fault}" for fault, count in faults.items()))
    return int(any(faults.values()))


if __name__ == "__main__":
    sys.exit(main())
