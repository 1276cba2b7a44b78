"""One life of a simulated process: a real `Runtime` whose disk, wire and clock are watched, and can fail."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from random import Random
from typing import TYPE_CHECKING, TypeVar

import trio

from tradeonce.actors.engine import Engine
from tradeonce.actors.errors import JournalError, JournalInUse, NotRunning
from tradeonce.actors.store import Batch
from tradeonce.actors.venue import Activity, Held, News, OrderRef, Outcome, Report, Ticket
from tradeonce.adapters.paper import Paper
from tradeonce.adapters.stores.inline import InlineStore
from tradeonce.embedded import Runtime
from tradeonce.simulation.timeline import true_time

if TYPE_CHECKING:
    from tradeonce.simulation.world import World

_T = TypeVar("_T")

CURRENT: ContextVar[Process] = ContextVar("process")


class Injected(Exception):
    """A crash that the simulation caused. Any other is a violation."""


class Process:
    def __init__(self, world: World) -> None:
        scenario = world.scenario
        self.world = world
        self.dead = False
        self.fenced = False
        self.commit_fails: str | None = None
        """Whether the next commit reports failure `before` or `after` it is written."""
        self.crashes_in: int | None = None
        """Readings of the clock until one raises, in the middle of whatever is being done."""
        self.store = _Store(self)
        self.venue = _Venue(self)
        self.runtime = Runtime(
            self.store,
            self.venue,
            limits=scenario.limits,
            clock=self._clock,
            rng=Random(world.rng.getrandbits(64)),
            **scenario.settings,
        )
        self.runtime.observe(world.published.extend)
        self.up = False
        self._stay = trio.CancelScope()

    @property
    def engine(self) -> Engine | None:
        supervisor = self.runtime._supervisor
        return supervisor.engine if supervisor else None

    @property
    def is_listening(self) -> bool:
        """Actors that have crashed hear nothing, though their tasks run until they next wait."""
        actors = self.runtime._supervisor._current if self.runtime._supervisor else None
        return not (self.dead or self.fenced or (actors and actors.journal.closed))

    async def run(self) -> None:
        CURRENT.set(self)
        try:
            with self._stay:
                async with self.runtime:
                    self.up = True
                    self.world.started.wake()
                    await self.runtime.stopped()
        except Exception as error:
            self.world.timeline.note("process", None, "stopped:", error)
            if not self._explains(error):
                self.world.timeline.fail("crash", f"the runtime stopped with {error!r}")
        finally:
            self.kill()

    def _explains(self, error: Exception) -> bool:
        if isinstance(error, JournalInUse):
            self.world.timeline.reached["D1"] += 1
            return self.fenced
        if isinstance(error, JournalError):
            return self.dead or self.commit_fails is not None
        return isinstance(error, Injected) or (
            isinstance(error, NotRunning) and (self.dead or "Injected" in str(error))
        )

    def leave(self) -> None:
        self._stay.cancel()

    def kill(self) -> None:
        if not (self.dead or self.fenced):
            self.world.truth.forget_uncommitted()
        self.dead, self.up = True, False
        self._stay.cancel()
        if self.runtime._supervisor is not None:
            self.runtime._supervisor.kill()

    def passing(self, point: str) -> None:
        if not self.dead:
            self.world.passing(self, point)

    def _clock(self) -> float:
        if self.crashes_in is not None:
            self.crashes_in -= 1
            if self.crashes_in <= 0:
                self.crashes_in = None
                self.world.crash_actor()
        return true_time() + self.world.skew


class _Store(InlineStore):
    """A commit is written at the start or the end of its time, so a crash can fall on either side of that."""

    def __init__(self, process: Process) -> None:
        super().__init__(process.world.disk, 0)
        self._process = process

    async def open(self) -> None:
        await super().open()
        self._process.world.took_over(self._process)

    async def commit(self, batch: Batch) -> None:
        process, world = self._process, self._process.world
        if written_late := world.rng.random() < 0.5:
            await trio.sleep(world.scenario.commit_seconds)
        process.passing("before a commit")
        if process.dead or process.commit_fails == "before":
            raise JournalError("the simulated disk failed")
        try:
            await super(InlineStore, self).commit(batch)
        except JournalError as error:
            if process.fenced and not isinstance(error, JournalInUse):
                world.timeline.fail("D1", f"a replaced worker's commit was stopped only by chance: {error}")
            raise
        if process.fenced:
            world.timeline.fail("D1", "a worker committed after another had taken the journal")
        world.checker.committed(batch)
        process.passing("after a commit")
        if not written_late:
            await trio.sleep(world.scenario.commit_seconds)
        if process.dead or process.commit_fails == "after":
            raise JournalError("the simulated disk failed")


class _Venue(Paper):
    def __init__(self, process: Process) -> None:
        super().__init__(process.world.broker, lag=process.world.scenario.lag)
        self._process = process
        self._world = process.world
        self._has_read, self._started = False, true_time()
        self.features = process.world.scenario.features

    async def submit(self, ticket: Ticket, request: str) -> Outcome:
        world = self._world
        await self._alive("before a send")
        if not self._has_read:
            world.timeline.fail("R1", f"{ticket.intent.key!r} was sent before this process had read the broker's book")
        sent = world.checker.sending(ticket, true_time() + world.skew, self._started)
        await self._travel()
        outcome = await super().submit(ticket, request)
        await self._replied(ticket.intent.symbol, outcome)
        world.checker.answered(sent, outcome)
        return outcome

    async def cancel(self, order: OrderRef) -> Outcome:
        await self._alive("before a send")
        self._world.checker.cancelling(order)
        await self._travel()
        outcome = await super().cancel(order)
        await self._replied(order.symbol, outcome)
        return outcome

    async def lookup(self, order: OrderRef) -> Report | None:
        report = await self._slowly(super().lookup(order))
        self._tell([report])
        if report is None and (sent := self._world.truth.sent.get(order.client_id or "")):
            sent.not_found = True
        return report

    async def stream(self, hear: Callable[[News], None]) -> None:
        def overhear(news: News) -> None:
            self._tell([news], "stream")
            hear(news)

        await super().stream(overhear)

    async def open_orders(self) -> Sequence[Report]:
        reports = await self._slowly(super().open_orders())
        self._tell(reports)
        return reports

    async def recent_orders(self, since: float) -> Sequence[Report]:
        reports = await self._slowly(super().recent_orders(since))
        self._tell([report for report in reports if report.client_id])
        return reports

    async def activity(self, cursor: str | None) -> Activity:
        activity = await self._slowly(super().activity(cursor))
        self._tell([*activity.executions, *activity.adjustments])
        self._world.timeline.note("wire", None, "read", len(activity.executions), "executions")
        return activity

    async def positions(self) -> dict[str, Held]:
        positions = await self._slowly(super().positions())
        self._world.timeline.note("wire", None, "read positions", *(f"{s}={h.quantity}" for s, h in positions.items()))
        self._world.timeline.reached["R1"] += not self._has_read
        self._world.checker.positions_read_at, self._has_read = true_time(), True
        return positions

    async def _slowly(self, read: Awaitable[_T]) -> _T:
        result = await read
        await self._travel()
        await self._alive()
        return result

    async def _replied(self, symbol: str, outcome: Outcome) -> None:
        await self._alive("after a send")
        await self._travel()
        await self._alive()
        self._world.timeline.note("wire", symbol, "reply", outcome.result, outcome.reason)
        self._tell([outcome.report])

    async def _travel(self) -> None:
        if latency := self._world.scenario.latency:
            await trio.sleep(self._world.rng.uniform(0, latency))

    async def _alive(self, point: str | None = None) -> None:
        if point:
            self._process.passing(point)
        if self._process.dead:
            raise NotRunning("the process has died")

    def _tell(self, facts: Sequence[object], channel: str | None = None) -> None:
        world = self._world
        if self._process.is_listening:
            for fact in facts:
                if channel and isinstance(fact, Report):
                    world.timeline.note(channel, fact.symbol, fact.broker_id[-3:], fact.state, "filled", fact.filled)
                    world.timeline.reached["F1"] += any(world.truth.knows(one.id) for one in fact.executions)
                    world.timeline.reached["F2"] += world.truth.knows(fact.broker_id, fact.at + 1e-6)
            world.truth.tell(facts)
