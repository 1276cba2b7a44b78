"""Which requests and events go wrong, by script or by seeded chance."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from random import Random

from tradeonce.actors.errors import InvalidInput
from tradeonce.adapters.simulator.clock import Clock


class Fault(StrEnum):
    NOT_SENT = "not_sent"
    REQUEST_LOST = "request_lost"
    LATE_ARRIVAL = "late_arrival"
    ERROR_BEFORE = "error_before"
    THROTTLED = "throttled"
    UNAUTHORIZED = "unauthorized"
    REJECTED = "rejected"
    REPLY_LOST = "reply_lost"
    ERROR_AFTER = "error_after"
    GARBLED = "garbled"
    HANG = "hang"
    SLOW = "slow"
    FILL_RACE = "fill_race"
    EVENT_LOST = "event_lost"
    EVENT_REPEATED = "event_repeated"
    EVENT_DELAYED = "event_delayed"
    EVENT_REORDERED = "event_reordered"
    EVENT_ANONYMOUS = "event_anonymous"
    STREAM_DROPPED = "stream_dropped"
    STREAM_SILENT = "stream_silent"


READS = ("lookup", "orders", "activity", "positions", "account", "instrument", "prices", "session")
REQUESTS = ("submit", "cancel", "replace", "connect", *READS)
_TARGETS = {"read": READS, "any": REQUESTS} | {kind: (kind,) for kind in (*REQUESTS, "event")}
_SECONDS = {
    Fault.LATE_ARRIVAL: 3.0,
    Fault.THROTTLED: 1.0,
    Fault.HANG: 3600.0,
    Fault.SLOW: 2.0,
    Fault.EVENT_DELAYED: 2.0,
    Fault.EVENT_REORDERED: 2.0,
    Fault.STREAM_SILENT: math.inf,
}

Names = str | Sequence[str]
Hit = tuple[Fault | None, float]
NO_FAULT: Hit = (None, 0.0)


@dataclass
class _Rule:
    faults: list[Fault]
    kinds: tuple[str, ...]
    seconds: float | None
    chance: float = 1.0
    every: int = 1
    left: float = math.inf
    until: float = math.inf
    seen: int = 0
    hits: int = 0


class Faults:
    """Rules are tried oldest first. A rule given several faults takes them in turn.

    `on` is a kind of request, `read` or `any`. It defaults to submits, to cancels for `fill_race`, and to events for
    the stream's faults. `seconds` is how late, how slow or for how long, according to the fault.
    """

    def __init__(self, clock: Clock, random: Random) -> None:
        self._clock = clock
        self._random = random
        self.rules: list[_Rule] = []
        self.counts: Counter[str] = Counter()
        self.lags = {"orders": 0.0, "executions": 0.0, "positions": 0.0}
        self.streams: list[Callable[[], None]] = []
        self.calmed = 0

    def next(self, fault: Names, on: str | None = None, *, count: int = 1, seconds: float | None = None) -> None:
        _within("count", count, 1)
        self._add(fault, on, seconds).left = count

    def every(self, nth: int, fault: Names, on: str | None = None, *, seconds: float | None = None) -> None:
        _within("every", nth, 1)
        self._add(fault, on, seconds).every = nth

    def rate(self, chance: float, fault: Names, on: str | None = None, *, seconds: float | None = None) -> None:
        _within("a fault's rate", chance, 0, 1)
        self._add(fault, on, seconds).chance = chance

    def during(self, duration: float, fault: Names, on: str | None = None, *, seconds: float | None = None) -> None:
        until = self._clock.now() + _within("duration", duration, 0)
        self._add(fault, on, seconds).until = until

    def outage(self, duration: float = math.inf) -> None:
        """Nothing gets through, while the market carries on."""
        self.during(duration, Fault.NOT_SENT, "any")
        self.drop_streams()

    def lag(self, orders: float = 0.0, executions: float = 0.0, positions: float = 0.0) -> None:
        """Answer each kind of read as of so many seconds ago."""
        lags = {"orders": orders, "executions": executions, "positions": positions}
        self.lags = {name: _within(f"the lag of {name}", seconds, 0) for name, seconds in lags.items()}

    def drop_streams(self) -> None:
        for drop in list(self.streams):
            drop()

    def calm(self) -> None:
        """End every rule, lag and silence. Requests and events that are already on their way still arrive."""
        self.rules.clear()
        self.lag()
        self.calmed += 1

    def draw(self, kind: str, now: float) -> Hit:
        if not self.rules:
            return NO_FAULT
        self.rules = [rule for rule in self.rules if rule.left and now < rule.until]
        hit = NO_FAULT
        for rule in self.rules:
            if kind not in rule.kinds:
                continue
            rule.seen += 1
            if hit is NO_FAULT and rule.seen % rule.every == 0 and self._random.random() < rule.chance:
                fault = rule.faults[rule.hits % len(rule.faults)]
                rule.hits += 1
                rule.left -= 1
                self.counts[fault.value] += 1
                hit = fault, _SECONDS.get(fault, 0.0) if rule.seconds is None else rule.seconds
        return hit

    def _add(self, names: Names, on: str | None, seconds: float | None) -> _Rule:
        names = [names] if isinstance(names, str) else names
        if not names or not set(names) <= set(Fault):
            raise InvalidInput(f"a fault is one of {', '.join(Fault)}, not {', '.join(names)!r:.80}")
        faults = [Fault(name) for name in names]
        on = on or _home(faults[0])
        if on not in _TARGETS:
            raise InvalidInput(f"a fault is on one of {', '.join(_TARGETS)}, not {on!r:.60}")
        for fault in faults:
            home = _home(fault)
            if on != home and (home != "submit" or on == "event"):
                raise InvalidInput(f"{fault} cannot happen on {on}")
        rule = _Rule(faults, _TARGETS[on], seconds if seconds is None else _within("seconds", seconds, 0))
        self.rules.append(rule)
        return rule


def _home(fault: Fault) -> str:
    return "event" if fault.startswith(("event", "stream")) else "cancel" if fault is Fault.FILL_RACE else "submit"


def _within(name: str, value: float, least: float, most: float = math.inf) -> float:
    if not least <= value <= most:
        bounds = f"at least {least}" if most == math.inf else f"from {least} to {most}"
        raise InvalidInput(f"{name} must be {bounds}, not {value}")
    return value
