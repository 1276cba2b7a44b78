"""The comparisons: what each side runs, and the goals that they are held to."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bench.harness import Figures, fresh, scaled, scratch

Run = Callable[[], Figures]
Rounds = list[tuple[Figures, Figures]]


class Goal(NamedTuple):
    """Ours over theirs, unless `absolute`. A rate must reach the bound, and anything else must stay within it."""

    what: str
    figure: str
    unit: str
    bound: float
    absolute: bool = False


class Row(NamedTuple):
    beside: str
    sides: Callable[[float, Path], tuple[Run, Run]]
    goals: list[Goal]


def _pair(function: str, count: int, ours: dict, theirs: dict, **both: object) -> Callable:
    """`ours` and `theirs` hold what differs between the sides. The size scales `count` and `held`."""

    def side(size: float, differences: dict) -> Run:
        arguments = {"function": function, "count": count} | both | differences
        sized = {name: scaled(arguments[name], size) for name in ("count", "held") if arguments.get(name)}
        return partial(fresh, **arguments | sized)

    return lambda size, _: (side(size, ours), side(size, theirs))


def _start_up(size: float, folder: Path) -> tuple[Run, Run]:
    def side(finished: int) -> Run:
        journal = str(folder / f"{finished}.db")
        fresh("history:build", journal=journal, finished=finished, live=1000)
        return partial(fresh, "history:start", journal=journal, live=1000)

    return side(scaled(1_000_000, size)), side(0)


def _host(size: float, _: Path) -> tuple[Run, Run]:
    run = partial(fresh, "embedded:host_delay", seconds=max(4 * size, 1))
    return partial(run, rate=100), partial(run, rate=0)


_CCXT = {"function": "peer_ccxt:fill"}
ROWS = {
    "fill": Row(
        "NautilusTrader",
        _pair("embedded:fill", 15_000, {}, {"function": "peer_nautilus:fill"}, callers=64),
        [Goal("Submit to durable fill, in process, 64 callers", "rate", "/s", 2)],
    ),
    "wire": Row(
        "ccxt",
        _pair("wire:fill", 6_000, {}, _CCXT, callers=64),
        [Goal("Through the Binance adapter, 64 in flight", "rate", "/s", 2)],
    ),
    "latency": Row(
        "ccxt",
        _pair("wire:fill", 2_000, {}, _CCXT, callers=1),
        [Goal(f"Call to first byte at the broker, {rank}", rank, " ms", 1) for rank in ("p50", "p99")],
    ),
    "daemon": Row(
        "DBOS",
        _pair("daemon:fill", 5_000, {}, {"function": "peer_dbos:fill", "count": 300, "callers": 1}, callers=64),
        [Goal("Through the daemon's HTTP API, 64 callers", "rate", "/s", 20)],
    ),
    "slow-disk": Row(
        "no delay",
        _pair("embedded:fill", 15_000, {"commit_delay_us": 2000}, {}, callers=256),
        [Goal("2 ms added to each commit, 256 callers", "rate", "/s", 0.8)],
    ),
    "resting": Row(
        "none resting",
        _pair("embedded:beside_resting", 15_000, {"held": 50_000}, {"held": 0}, callers=64),
        [
            Goal("Submit to fill beside 50,000 resting orders", "rate", "/s", 1 / 1.2),
            Goal("Memory for each resting order", "kb_each", " kB", 8, absolute=True),
        ],
    ),
    "start-up": Row(
        "none finished",
        _start_up,
        [
            Goal("Start-up with a million finished intents and 1,000 live", "ms", " ms", 1.5),
            Goal("Memory after that start-up", "mb", " MB", 1.5),
        ],
    ),
    "host": Row(
        "an idle loop",
        _host,
        [Goal("Delay of the host's loop at 100 orders a second, p99", "p99", " ms", 2, absolute=True)],
    ),
}
HEADER = ("Row", "Measures", "tradeonce", "Beside", "Ratio", "Goal", "Met")


def measure(name: str, size: float, rounds: int) -> Rounds:
    """The sides take turns to go first."""
    with scratch() as folder:
        ours, theirs = ROWS[name].sides(size, folder)
        return [(theirs(), ours())[::-1] if number % 2 else (ours(), theirs()) for number in range(rounds)]


def lines(name: str, rounds: Rounds) -> Iterator[tuple[str, ...]]:
    row = ROWS[name]
    for goal in row.goals:
        ours, theirs = ([one[side][goal.figure] for one in rounds if goal.figure in one[side]] for side in (0, 1))
        judged = ours if goal.absolute else [a / b for a, b in zip(ours, theirs, strict=True)]
        middle, more = statistics.median(judged), goal.figure == "rate"
        yield (
            f"`{name}`",
            goal.what,
            spread(ours, goal.unit),
            f"{row.beside}: {spread(theirs, goal.unit)}" if theirs else "",
            "" if goal.absolute else spread(judged, "x"),
            f"{'at least' if more else 'at most'} {goal.bound:.2g}{goal.unit if goal.absolute else 'x'}",
            "yes" if (middle >= goal.bound if more else middle <= goal.bound) else "no",
        )


def figure(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2 if value >= 0.1 else 3}f}"


def spread(values: list[float], unit: str) -> str:
    middle = f"{figure(statistics.median(values))}{unit}"
    return f"{middle} ({figure(min(values))} to {figure(max(values))})" if values[1:] else middle
