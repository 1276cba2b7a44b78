"""Offer an embedded runtime a fixed rate of orders, whether or not it keeps up, and cancel resting ones meanwhile.

Each latency counts from when the call was due, so time spent behind is not hidden.
"""

import asyncio
import logging
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Sequence

from bench.embedded import check_broker, intent, rest, running
from bench.harness import Figures, Stopwatch, check, fresh, percentiles, resident
from bench.workload import Order, orders
from tradeonce import Overloaded
from tradeonce.adapters.paper import Paper
from tradeonce.adapters.simulator import Broker

RATES = (1_000, 2_500, 5_000, 7_500, 10_000, 15_000, 30_000)
SECONDS = 2.5
CANCELS_A_SECOND = 50
# Each is a chance, and the seconds that the fault lasts.
FAULTS = {
    "reply_lost": (0.005, None),
    "error_after": (0.005, None),
    "not_sent": (0.005, None),
    "slow": (0.005, 0.1),
    "event_lost": (0.01, None),
    "event_repeated": (0.01, None),
}

_SYMBOLS = 500
_PATIENCE = 60


def measure(size: float, rates: Sequence[int] | None) -> list[dict]:
    steps = []
    for offered in sorted(rates or RATES):
        for faults in (False, True):
            print(f"load: {offered:,} a second{', with faults' * faults}", file=sys.stderr)
            step = {"offered": offered, "faults": faults}
            steps.append(step | fresh("load:offer", seconds=max(SECONDS * size, 0.1), **step))
    return steps


async def offer(offered: int, faults: bool, seconds: float) -> Figures:
    logging.disable(logging.WARNING)
    broker = Broker(seed=1, prices={"RESTS": 5})
    work = orders(max(round(offered * seconds), 1), _SYMBOLS)
    left = [Order(f"resting-{n}", "RESTS", 1, "1") for n in range(round(CANCELS_A_SECOND * seconds))]
    latencies, traded, denials, peak = defaultdict(list), {}, Counter(), resident()

    async def place(order: Order, due: float) -> None:
        try:
            await rt.submit(intent(order))
        except Overloaded:
            return latencies["refusal_"].append(time.perf_counter() - due)
        status = await rt.wait(order.key, _PATIENCE)
        if status.state == "denied":
            return denials.update([status.code])
        check(f"the state of {order.key}", status.state, "filled")
        latencies[""].append(time.perf_counter() - due)
        traded[order] = time.perf_counter() - began

    async def cancel(order: Order, due: float) -> None:
        nonlocal peak
        await rt.cancel(order.key)
        check(f"the state of {order.key}", (await rt.wait(order.key, _PATIENCE)).state, "cancelled")
        latencies["cancel_"].append(time.perf_counter() - due)
        peak = max(peak, resident())

    async with running(Paper(broker)) as rt:
        await rest(rt, left)
        await asyncio.gather(*map(rt.instrument, {order.symbol for order in work}))
        for fault, (chance, lasts) in FAULTS.items() if faults else ():
            broker.faults.rate(chance, fault, seconds=lasts)
        with Stopwatch() as watch:
            began = time.perf_counter()
            await asyncio.gather(_at_rate(place, work, offered), _at_rate(cancel, left, CANCELS_A_SECOND))
        broker.faults.calm()
    check_broker(broker, list(traded), cancelled=left)
    check("other denials", denials.keys() - {"earlier_unknown"}, set())
    counts = {"offers": len(work), "refused": len(latencies["refusal_"]), "denied": denials.total()}
    # A few orders that a fault holds up for seconds should not set the rate.
    most = len(traded) * 9 // 10
    figures = counts | {"rate": most and most / list(traded.values())[most], "mb": peak / 1e6, "seconds": watch.seconds}
    for prefix, sample in latencies.items():
        figures |= percentiles(sample, prefix)
    return figures


async def _at_rate(call: Callable[[Order, float], Awaitable[None]], work: Sequence[Order], rate: float) -> None:
    began = time.perf_counter()
    async with asyncio.TaskGroup() as tasks:
        for number, order in enumerate(work):
            due = began + number / rate
            while (early := due - time.perf_counter()) > 0:
                # uvloop would spin through any shorter sleep.
                await asyncio.sleep(max(early, 0.001))
            tasks.create_task(call(order, due))
