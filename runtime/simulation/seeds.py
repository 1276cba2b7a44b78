"""One seed from storm to calm, and many of them on every core."""

import inspect
import multiprocessing
import signal
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from random import Random

import trio
from msgspec import Struct

from tradeonce.simulation.calm import calm
from tradeonce.simulation.client import Client
from tradeonce.simulation.rebuild import check_recovery
from tradeonce.simulation.scenario import draw
from tradeonce.simulation.storm import Storm
from tradeonce.simulation.timeline import Violation
from tradeonce.simulation.workload import Workload
from tradeonce.simulation.world import World

_WORTH_A_PROCESS = 10


class Run(Struct, frozen=True):
    seed: int
    violation: Violation | None
    reached: Counter[str]
    timeline: list[str]
    """Kept after a violation, or when asked for."""


def run_seed(seed: int, keep_timeline: bool = False) -> Run:
    rng = Random(f"seed {seed}")
    scenario = draw(seed, rng)
    timeline = World(scenario).play(lambda world: _storm_then_calm(world, rng))
    lines = [repr(scenario), *timeline.lines()] if keep_timeline or timeline.violation else []
    return Run(seed, timeline.violation, timeline.reached, lines)


def run_seeds(seeds: range, workers: int) -> Iterator[Run]:
    """In the order of the seeds."""
    workers = min(workers, len(seeds) // _WORTH_A_PROCESS)
    if workers <= 1:
        yield from map(run_seed, seeds)
        return
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(workers, context, signal.signal, (signal.SIGINT, signal.SIG_IGN))
    try:
        for start in range(0, len(seeds), 5000):
            yield from pool.map(run_seed, seeds[start : start + 5000], chunksize=5)
    finally:
        pool.shutdown(cancel_futures=True)


async def _storm_then_calm(world: World, rng: Random) -> None:
    await world.running()
    await trio.sleep(rng.choice((0, 8)))
    client, storm = Client(world), Storm(world, rng)
    workload = Workload(world, client, rng)
    acts: dict[Callable[[], object], float] = {workload.enter: 1}
    for offered, share in (
        (workload.acts(), 0.8),
        (workload.form_acts(), rng.choice((0, 0.6))),
        (storm.acts(), rng.choice((0.2, 0.5, 0.8))),
    ):
        acts |= {act: weight * rng.choice((1, 1, 3)) for act, weight in offered.items() if rng.random() < share}
    pace = rng.choice((0.1, 0.4, 1.0))
    storm.begin()
    async with trio.open_nursery() as callers:
        for act in rng.choices(list(acts), list(acts.values()), k=rng.randint(30, 90)):
            await trio.sleep(rng.expovariate(1 / pace))
            if inspect.iscoroutinefunction(act):
                callers.start_soon(act)
            else:
                act()
            if rng.random() < 0.03:
                await check_recovery(world)
        await trio.sleep(rng.choice((0, 10)))
        storm.end()
    await calm(world)
