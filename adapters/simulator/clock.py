"""The broker's time, and what is due to happen in it."""

import heapq
import itertools
import math
from collections.abc import Callable


class Clock:
    """Never runs backwards. It needs no task: whatever fell due happens, at its own time, when the clock is read."""

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self.time = -math.inf
        self._due: list[tuple[float, int, Callable[[], object]]] = []
        self._numbers = itertools.count()
        self._catching_up = False
        self.watchers: list[Callable[[], object]] = []

    def now(self) -> float:
        if self._catching_up:
            return self.time
        now = self._now()
        while self._due and self._due[0][0] <= now:
            self.time, _, action = heapq.heappop(self._due)
            self._catching_up = True
            try:
                action()
            finally:
                self._catching_up = False
        if now > self.time:
            self.time = now
        return self.time

    def catch_up(self) -> None:
        if self._due:
            self.now()

    def after(self, seconds: float, action: Callable[[], object]) -> None:
        """Counts from the last reading, so that nothing else happens in the middle of the caller's step."""
        heapq.heappush(self._due, (self.time + seconds, next(self._numbers), action))
        for wake in self.watchers:
            wake()

    def idle_for(self) -> float:
        """Seconds until something is due. At least a millisecond, which a float of Unix seconds can still count."""
        return max(self._due[0][0] - self._now(), 0.001) if self._due else math.inf
