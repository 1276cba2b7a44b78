"""The real daemon against `tradeonce broker` under faults, at a steady rate: python -m bench.soak --minutes 20

It exits with 1 unless the books are equal, no key has two orders, and memory and file handles are flat. Linux only.
"""

import argparse
import os
import random
import statistics
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

import anyio
import httpx

from bench.processes import Served
from tradeonce import Intent, Overloaded, Refused, UnknownKey, VenueError
from tradeonce.client import Client

SYMBOLS = [f"S{letter}" for letter in "ABCDEFGHIJKLMNOPQRST"]
FAULTS = [
    "reply_lost=0.03",
    "error_after=0.02",
    "garbled=0.01",
    "late_arrival=0.01",
    "slow=0.01",
    "throttled=0.002",
    "reply_lost@cancel=0.05",
    "fill_race@cancel=0.1",
    "error_before@read=0.02",
    "event_lost=0.03",
    "event_repeated=0.03",
    "event_reordered=0.03",
    "stream_dropped=0.002",
]
CONFIG = """listen = "127.0.0.1:0"
tokens.soak = {{ secret = "soak", role = "operator" }}

[accounts.main]
venue = "alpaca"
url = "{url}"
key = "key"
secret = "secret"
limits = {{ allow_short = true }}
"""
# SQLite's page caches fill as the journal grows, up to their bounds.
MEMORY_SLACK_MIB = 12
HANDLE_SLACK = 8


def usage(pid: int) -> tuple[float, int]:
    """Resident MiB and open files."""
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20, len(os.listdir(f"/proc/{pid}/fd"))


async def trade(rt: Client, key: str, rng: random.Random) -> None:
    side, rests = rng.choice(["buy", "sell"]), rng.random() < 0.2
    price = (90 if side == "buy" else 110) if rests else None
    intent = Intent(key=key, symbol=rng.choice(SYMBOLS), side=side, quantity=rng.randint(1, 99), limit_price=price)
    with suppress(Overloaded, VenueError):
        await rt.submit(intent)
        await rt.submit(intent)
        if not (await rt.wait(key, 2 if rests else 20)).final:
            await rt.cancel(key)
    # A rejection whose reply was lost leaves no order to find, so an operator has to settle it.
    with suppress(UnknownKey):
        while not (status := await rt.wait(key, 15)).final:
            if status.code == "unresolved":
                with suppress(VenueError, Refused):
                    await rt.resolve(key, reason="the broker has no such order")


async def soak(daemon: Served, broker: httpx.AsyncClient, seconds: float, rate: float, seed: int) -> list[str]:
    rng, samples, heard = random.Random(seed), [], Counter()

    async def follow() -> None:
        async for event in rt.events():
            heard["gaps"] += event.seq != heard["seq"] + 1
            heard["seq"] = event.seq

    async with Client(daemon.url, token="soak") as rt, anyio.create_task_group() as background:
        background.start_soon(follow)
        began = anyio.current_time()
        async with anyio.create_task_group() as callers:
            callers.cancel_scope.deadline = began + seconds + 120
            for number in range(int(seconds * rate)):
                await anyio.sleep_until(began + number / rate)
                callers.start_soon(trade, rt, f"soak-{number}", random.Random(rng.random()))
                samples.append(usage(daemon.process.pid))
                if number % 100 == 99:
                    by_hand = {"symbol": rng.choice(SYMBOLS), "side": "buy", "quantity": 7}
                    (await broker.post("/sim/trade", json=by_hand)).raise_for_status()
        (await broker.post("/sim/calm")).raise_for_status()
        with anyio.move_on_after(60):
            while not (await rt.reconcile()).complete or (await rt.health()).live_intents:
                await anyio.sleep(1)
        statuses = page = await rt.intents(limit=1000)
        while page:
            statuses = statuses + (page := await rt.intents(limit=1000, before=page[-1].number))
        book, health = await rt.book(), await rt.health()
        with anyio.move_on_after(10):
            while heard["seq"] < health.seq:
                await anyio.sleep(0.1)
        background.cancel_scope.cancel()
    truth = (await broker.get("/sim/truth")).json()
    print(f"{len(statuses):,} intents: {dict(Counter(str(status.state) for status in statuses))}")
    print(f"{sum(truth['faults'].values()):,} faults: {truth['faults']}")
    problems = [*disagreements(truth, statuses, book.positions), *growth(samples)]
    problems += [f"the alert {alert.name} stands" for alert in health.alerts if alert.code in ("break", "unresolved")]
    if heard["gaps"] or heard["seq"] < health.seq:
        problems.append(f"the event feed had {heard['gaps']} gaps, and reached {heard['seq']} of {health.seq}")
    return problems


def disagreements(truth: dict, statuses: list, positions: dict[str, Decimal]) -> Iterator[str]:
    theirs = {symbol: Decimal(held) for symbol, held in truth["positions"].items() if Decimal(held)}
    if theirs != positions:
        yield f"the broker holds {theirs}, and our book {positions}"
    keys = {order.client_id: status.key for status in statuses for order in status.orders}
    orders = [order for order in truth["orders"] if not order["by_hand"]]
    counts = Counter(keys.get(order["client_id"]) for order in orders)
    filled = {keys.get(order["client_id"]): Decimal(order["filled"]) for order in orders}
    if counts[None] or not any(filled.values()):
        yield f"of the broker's {len(orders)} orders, {counts[None]} have no intent, or none filled"
    for status in statuses:
        if counts[status.key] > 1 or not status.final or status.filled != filled.get(status.key, 0):
            yield (
                f"{status.key} is {status.state} with {status.filled} filled; "
                f"the broker has {counts[status.key]} orders and {filled.get(status.key, 0)} filled"
            )


def growth(samples: list[tuple[float, int]]) -> Iterator[str]:
    """The last quarter's medians against the second's. The first quarter is warming up."""
    quarter = max(len(samples) // 4, 1)
    for name, slack, values in zip(
        ("resident MiB", "open files"), (MEMORY_SLACK_MIB, HANDLE_SLACK), zip(*samples, strict=True), strict=True
    ):
        early, late = statistics.median(values[quarter : 2 * quarter]), statistics.median(values[-quarter:])
        print(f"{name}: {early:.1f} in the second quarter, {late:.1f} in the last")
        if late > early + slack:
            yield f"{name} grew from {early:.1f} to {late:.1f}"


async def run(minutes: float, rate: float, seed: int) -> list[str]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        script = [*(f"--price={symbol}=100" for symbol in SYMBOLS), *(f"--fault={fault}" for fault in FAULTS)]
        script += ["--port=0", f"--seed={seed}", "--partial-fills=0.2", "--lag=0.3", "--cash=1000000000"]
        with Served(folder / "broker.log", "broker", *script) as broker:
            (folder / "soak.toml").write_text(CONFIG.format(url=broker.url))
            with Served(folder / "daemon.log", "serve", "--config", folder / "soak.toml") as daemon:
                async with httpx.AsyncClient(base_url=broker.url, trust_env=False, timeout=60) as control:
                    problems = await soak(daemon, control, minutes * 60, rate, seed)
                daemon.process.terminate()
                if code := daemon.process.wait(60):
                    problems.append(f"the daemon exited with {code}")
                return problems + [line for line in daemon.log.read_text().splitlines() if "Traceback" in line]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--rate", type=float, default=5, help="intents a second")
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    problems = anyio.run(run, given.minutes, given.rate, given.seed)
    print(*problems or ["The books are equal, no key has two orders, and memory and file handles are flat."], sep="\n")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
