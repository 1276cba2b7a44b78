"""A venue's rate limits, shared by everything that talks to it."""

import math
from collections.abc import Mapping

import anyio

Cost = Mapping[str, int]

# How much of each limit a kind of request may fill. Orders leave a fifth for the other two.
ORDERS = 0.8
READS = 0.95
CANCELS = 1.0

_SLOTS = 20


class _Window:
    def __init__(self, capacity: int, seconds: float) -> None:
        self.capacity = capacity
        self.seconds = seconds
        self.used = 0
        self.lapses: dict[float, int] = {}
        self._next_lapse = math.inf

    def add(self, lapses_at: float, units: int) -> None:
        self.lapses[lapses_at] = self.lapses.get(lapses_at, 0) + units
        self.used += units
        if lapses_at < self._next_lapse:
            self._next_lapse = lapses_at

    def forget(self, now: float) -> None:
        if now >= self._next_lapse:
            self.lapses = {at: units for at, units in self.lapses.items() if at > now}
            self.used = sum(self.lapses.values())
            self._next_lapse = min(self.lapses, default=math.inf)

    def wait(self, now: float, units: int, share: float, count: int) -> float:
        self.forget(now)
        room = max(int(self.capacity * share), units)
        if self.used + units * count <= room:
            return 0.0
        rounds, before = divmod(count - 1, room // units)
        excess = self.used + units * (before + 1) - room
        free_at = now
        for at in sorted(self.lapses):
            if excess <= 0:
                break
            excess -= self.lapses[at]
            free_at = at
        return free_at - now + rounds * self.seconds


class Pacer:
    """Counts requests in sliding windows, and defers to the venue's own count where it gives one."""

    def __init__(self, **limits: tuple[int, float]) -> None:
        """Each limit is a name with its `(capacity, seconds)`. Costs under any other name are free."""
        self._windows = {name: _Window(*limit) for name, limit in limits.items()}
        self._paused_until = 0.0

    def set_limit(self, name: str, capacity: int, seconds: float) -> None:
        window = self._windows.setdefault(name, _Window(capacity, seconds))
        window.capacity, window.seconds = capacity, seconds

    def observe(self, name: str, used: int, resets_in: float) -> None:
        """Take the venue's word that `used` units are spent until its window resets."""
        window = self._windows.get(name)
        if window is None or resets_in <= 0:
            return
        now = anyio.current_time()
        window.forget(now)
        resets_at = _slot(now + min(resets_in, window.seconds), window.seconds)
        moved = sum(window.lapses.pop(at) for at in [at for at in window.lapses if at > resets_at])
        window.used -= moved
        window.add(resets_at, max(moved, used - window.used))

    def pause(self, seconds: float) -> None:
        """Let nothing through for a while, as after a 429."""
        self._paused_until = max(self._paused_until, anyio.current_time() + seconds)

    def wait(self, cost: Cost, share: float, count: int = 1) -> float:
        """Seconds until the last of `count` such requests could go."""
        wait = self._paused_until and max(0.0, self._paused_until - anyio.current_time())
        if not wait:
            self._paused_until = 0.0
        for name, units in cost.items():
            # Time only frees room, so with room already there is no need to read the clock.
            if units and (window := self._windows.get(name)) and window.used + units * count > window.capacity * share:
                wait = max(wait, window.wait(anyio.current_time(), units, share, count))
        return wait

    def spend(self, cost: Cost) -> None:
        now = anyio.current_time() if self._windows else 0.0
        for name, units in cost.items():
            if window := self._windows.get(name):
                window.forget(now)
                window.add(_slot(now + window.seconds, window.seconds), units)

    async def take(self, cost: Cost, share: float = READS) -> None:
        while wait := self.wait(cost, share):
            # A reply may raise the limit meanwhile, so look again at least every second.
            await anyio.sleep(min(max(wait, 0.001), 1.0))
        self.spend(cost)

    def headroom(self) -> dict[str, float]:
        """The unspent share of each limit."""
        for window in self._windows.values():
            window.forget(anyio.current_time())
        return {name: max(0.0, 1 - window.used / window.capacity) for name, window in self._windows.items()}


def _slot(at: float, seconds: float) -> float:
    """Round up, so that a window holds a bounded number of entries."""
    step = min(seconds / _SLOTS, 0.5 if seconds <= 60 else 60)
    return math.ceil(at / step) * step
