"""The broker, the disk and the processes of one run, and the exact replay of it."""

from __future__ import annotations

import logging
import traceback
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from random import Random
from typing import Any, NoReturn
from unittest.mock import patch

import trio
import trio.testing

from tradeonce.actors import directory, intent_actor, line
from tradeonce.actors.decide import decide
from tradeonce.actors.errors import Refused
from tradeonce.actors.mailroom import Signal
from tradeonce.actors.records import Entry
from tradeonce.actors.step import Step
from tradeonce.adapters.simulator import Broker
from tradeonce.adapters.stores.inline import Disk
from tradeonce.simulation.checker import Checker
from tradeonce.simulation.process import CURRENT, Injected, Process
from tradeonce.simulation.promises import Promises
from tradeonce.simulation.scenario import PRICE, Scenario
from tradeonce.simulation.timeline import Timeline, true_time
from tradeonce.simulation.truth import Truth

_MOST_TURNS = 300_000
_MOST_SECONDS = 3600


class World:
    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.rng = Random(f"world {scenario.seed}")
        self.timeline = Timeline(self._end)
        self.disk = Disk()
        prices = dict.fromkeys(scenario.symbols, PRICE)
        self.broker = Broker(now=true_time, seed=scenario.seed, prices=prices, **scenario.broker)
        self.truth = Truth(self.broker, self.timeline, 2 * scenario.commit_seconds + 1e-4)
        self.promises = Promises(self.truth, self.timeline)
        self.checker = Checker(scenario, self.disk, self.truth, self.promises, self.timeline)
        self.published: list[Entry] = []
        self.started = Signal()
        self.skew = 0.0
        self.downtime = 0.1
        self.failing_decisions = 0
        self.crash_when: Callable[[str], bool] = lambda _: False
        """Asked before and after each commit and each send."""
        self._processes: list[Process] = []
        self._scope = trio.CancelScope()

    @property
    def process(self) -> Process:
        return self._processes[-1]

    async def running(self) -> Process:
        while not (self._processes and self.process.up):
            await self.started.wait()
        return self.process

    def start_worker(self) -> None:
        """Start a process, and another whenever it ends, until a newer worker takes its place."""
        self.tasks.start_soon(self._keep_running)

    async def _keep_running(self) -> None:
        while True:
            self._processes.append(process := Process(self))
            self.timeline.note("process", None, "starts")
            await process.run()
            await trio.sleep(self.downtime)
            if self.process is not process:
                return

    def took_over(self, process: Process) -> None:
        self.truth.forget_uncommitted()
        for other in self._processes:
            other.fenced = other is not process

    def passing(self, process: Process, point: str) -> None:
        if self.crash_when(point):
            self.timeline.note("process", None, "is killed", point)
            process.kill()

    def crash_actor(self) -> NoReturn:
        self.timeline.note("process", None, "an actor crashes")
        self.timeline.reached["D3"] += 1
        self.truth.forget_uncommitted()
        raise Injected

    def _decide(self, *arguments: Any) -> Step:
        if self.failing_decisions:
            self.failing_decisions -= 1
            self.crash_actor()
        return decide(*arguments)

    def _end(self) -> None:
        self._scope.cancel()
        for process in self._processes:
            process.kill()

    def play(self, script: Callable[[World], Awaitable[None]]) -> Timeline:
        """Run the script to its end, or to the first violation. The same scenario and script give the same run."""
        with self._patched():
            clock = trio.testing.MockClock(autojump_threshold=0)
            trio.run(self._play, script, clock=clock, instruments=[_Watchdog(self.timeline)])
        self.disk.database.close()
        return self.timeline

    async def _play(self, script: Callable[[World], Awaitable[None]]) -> None:
        for symbol, quantity in self.scenario.opening.items():
            self.broker.set_position(symbol, quantity)
        await trio.sleep(10)
        try:
            with self._scope:
                async with trio.open_nursery() as self.tasks:
                    self.start_worker()
                    with trio.move_on_after(_MOST_SECONDS) as patience:
                        await script(self)
                    if patience.cancelled_caught:
                        self.timeline.fail("stuck", "a call never returned")
                    self._end()
        except Exception as error:
            self.timeline.fail("crash", "".join(traceback.format_exception(error)))

    @contextmanager
    def _patched(self) -> Iterator[None]:
        log, scheduler = logging.getLogger("tradeonce"), trio._core._run
        level = log.level
        with ExitStack() as stack:
            for target, name, value in (
                (scheduler, "_ALLOW_DETERMINISTIC_SCHEDULING", True),
                (scheduler, "_r", Random(self.scenario.seed)),
                (directory, "KEEP_FINISHED", self.scenario.keep_finished),
                (directory, "_FILTER_BITS", 256),
                (line, "BURST", self.scenario.burst),
                (intent_actor, "decide", self._decide),
                (log, "handlers", [_Crashes(self.timeline)]),
                (log, "propagate", False),
            ):
                stack.enter_context(patch.object(target, name, value))
            log.setLevel(logging.ERROR)
            stack.callback(log.setLevel, level)
            yield


class _Crashes(logging.Handler):
    """The runtime survives an actor's crash and logs it, so the log is where one shows."""

    def __init__(self, timeline: Timeline) -> None:
        super().__init__()
        self._timeline = timeline

    def emit(self, record: logging.LogRecord) -> None:
        # A worker that has lost the journal reads its successor's rows, and can neither commit nor send.
        if (process := CURRENT.get(None)) and process.fenced:
            return
        if record.exc_info and (error := record.exc_info[1]) and not _follows_from_injection(error):
            self._timeline.fail("crash", f"{record.getMessage()}\n{''.join(traceback.format_exception(error))}")


def _follows_from_injection(error: BaseException) -> bool:
    """A parent is refused a child whose actor crashed. That crash is logged too, and judged by itself."""
    refused = isinstance(error, Refused) and "its actor crashed" in str(error)
    return refused or isinstance(error, Injected) or isinstance(error.__cause__, Injected)


class _Watchdog(trio.abc.Instrument):
    """A busy loop would hold the virtual clock still for ever."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._turns = 0

    def before_io_wait(self, timeout: float) -> None:
        self._turns += 1
        if self._turns == _MOST_TURNS:
            self._timeline.fail("stuck", "the runtime is in a busy loop")
