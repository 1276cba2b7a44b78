"""Delivers messages to actors one at a time, and keeps their timers.

Actors here are objects, not tasks: a turn runs to its end without waiting, so one queue serves them all, sending
never blocks or drops, and a resting order costs no stack. Only waiting on the outside world needs a task.
"""

import contextvars
import decimal
import heapq
import itertools
import math
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar, TypeVarTuple

import anyio

from tradeonce.actors.errors import TradeonceError
from tradeonce.actors.values import EXACT

_Args = TypeVarTuple("_Args")
_T = TypeVar("_T")

Timer = list[Any]


class Restarting(Exception):
    """These actors have stopped. The call is safe to make again on their successors."""


def own_arithmetic() -> None:
    decimal.setcontext(EXACT.copy())


class Signal:
    """Wakes whoever is waiting now, and can be used again."""

    __slots__ = ("_event",)

    def __init__(self) -> None:
        self._event: anyio.Event | None = None

    def wake(self) -> None:
        if self._event is not None:
            self._event.set()
            self._event = None

    async def wait(self) -> None:
        if self._event is None:
            self._event = anyio.Event()
        await self._event.wait()


class Mailroom:
    def __init__(self, on_crash: Callable[[Exception], None]) -> None:
        self._on_crash = on_crash
        self._queue: deque[tuple[Callable[..., object], tuple[Any, ...]]] = deque()
        self._busy = False
        self._context = contextvars.copy_context()
        self._context.run(own_arithmetic)
        self._timers: list[Timer] = []
        self._dead_timers = 0
        self._order = itertools.count()
        self._sleep = anyio.CancelScope()

    def post(self, turn: Callable[[*_Args], object], *args: *_Args) -> None:
        """Run a turn: at once if none is running, or else after those already posted."""
        self._queue.append((turn, args))
        if not self._busy:
            self._busy = True
            self._context.run(self._deliver)

    def call(self, turn: Callable[[*_Args], _T], *args: *_Args) -> _T:
        """Run a turn for a task, and hand it the result or the refusal. A turn refuses before it changes anything."""
        if self._busy:
            raise Restarting
        self._busy = True
        try:
            return self._context.run(turn, *args)
        except (TradeonceError, Restarting):
            raise
        except BaseException as error:
            self._crash(error)
            # Not `Restarting`: a call that crashes the actors must not be made again until they give up.
            raise TradeonceError(f"the call was undone, because it crashed the actors: {error!r}") from error
        finally:
            if self._queue:
                self._context.run(self._deliver)
            self._busy = self._queue.maxlen == 0

    def close(self) -> None:
        self._busy = True
        self._queue = deque(maxlen=0)

    def _deliver(self) -> None:
        try:
            while self._queue:
                turn, args = self._queue.popleft()
                turn(*args)
        except BaseException as error:
            self._crash(error)
        self._busy = self._queue.maxlen == 0

    def _crash(self, error: BaseException) -> None:
        # Even a KeyboardInterrupt leaves half a turn behind, which must never be committed.
        self.close()
        self._on_crash(error if isinstance(error, Exception) else RuntimeError(f"interrupted by {error!r}"))
        if not isinstance(error, Exception):
            raise error

    def after(self, seconds: float, turn: Callable[[*_Args], object], *args: *_Args) -> Timer:
        return self.at(anyio.current_time() + seconds, turn, *args)

    def at(self, time: float, turn: Callable[[*_Args], object], *args: *_Args) -> Timer:
        timer: Timer = [time, next(self._order), turn, args]
        heapq.heappush(self._timers, timer)
        if timer[0] < self._sleep.deadline:
            self._sleep.deadline = timer[0]
        return timer

    def cancel(self, timer: Timer) -> None:
        if timer[2] is not None:
            timer[2] = timer[3] = None
            self._dead_timers += 1
            if self._dead_timers > 256 + len(self._timers) // 2:
                self._timers[:] = [timer for timer in self._timers if timer[2] is not None]
                heapq.heapify(self._timers)
                self._dead_timers = 0

    async def run(self) -> None:
        timers = self._timers
        while True:
            with anyio.CancelScope(deadline=timers[0][0] if timers else math.inf) as self._sleep:
                await anyio.sleep_forever()
            now = anyio.current_time()
            for _ in range(256):
                if not timers or timers[0][0] > now:
                    break
                timer = heapq.heappop(timers)
                if (turn := timer[2]) is None:
                    self._dead_timers -= 1
                else:
                    timer[2] = None
                    self.post(turn, *timer[3])
