"""Submit to fill, in process, beside NautilusTrader. The sides take turns, each run in a process of its own."""

import importlib
import multiprocessing
import statistics
import sys

import uvloop

from bench.workload import orders

SIDES = ("tradeonce", "nautilus")


def run(side: str, count: int, callers: int) -> float:
    return uvloop.run(importlib.import_module(f"bench.{side}_fill").measure(orders(count), callers))


def main(rounds: int = 5) -> None:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for callers, count in ((1, 3_000), (64, 20_000)):
            rates = {side: [] for side in SIDES}
            for _ in range(rounds):
                for side in SIDES:
                    rates[side].append(pool.apply(run, (side, count, callers)))
            medians = [statistics.median(rates[side]) for side in SIDES]
            figures = (
                f"{s} {m:,.0f}/s ({min(rates[s]):,.0f} to {max(rates[s]):,.0f})"
                for s, m in zip(SIDES, medians, strict=True)
            )
            print(f"{callers:>2} callers: {', '.join(figures)}: {medians[0] / medians[1]:.2f}x")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
