"""One life of the actors: wired from what the journal recovered, run, and drained."""

import random
from collections.abc import Awaitable, Callable, Sequence

import anyio
from anyio.abc import TaskGroup
from msgspec import Struct

from tradeonce.actors import controls
from tradeonce.actors.admission import Admission
from tradeonce.actors.alerts import Alerts
from tradeonce.actors.desk import Desk
from tradeonce.actors.directory import Directory
from tradeonce.actors.errors import JournalError
from tradeonce.actors.external import LOOK_BACK, ExternalActivity
from tradeonce.actors.forms.parents import Parents
from tradeonce.actors.gateway import Gateway
from tradeonce.actors.identity import Identity
from tradeonce.actors.journal import Journal, Listener
from tradeonce.actors.limits import Limits
from tradeonce.actors.line import Line
from tradeonce.actors.mailroom import Mailroom, Restarting, Signal
from tradeonce.actors.market import Market
from tradeonce.actors.messages import Recovered
from tradeonce.actors.reconciler import Reconciler
from tradeonce.actors.risk import Risk
from tradeonce.actors.settings import Settings
from tradeonce.actors.states import LIVE, PREPARED, SUBMITTING, UNKNOWN, WORKING
from tradeonce.actors.step import Policy
from tradeonce.actors.store import Recovery, Store
from tradeonce.actors.venue import Activity, Held, Report, Venue


class Wiring(Struct):
    """What is injected."""

    store: Store
    venue: Venue
    limits: Limits
    settings: Settings
    now: Callable[[], float]
    rng: random.Random
    listener: Listener


class Opening(Struct, frozen=True):
    """The account as a new journal first finds it (R5)."""

    identity: Identity
    activity: Activity
    orders: Sequence[Report]
    positions: dict[str, Held]


class Engine:
    def __init__(self, wiring: Wiring, recovery: Recovery, opening: Opening | None, tasks: TaskGroup) -> None:
        self.store, self.venue, self.settings, self.now = wiring.store, wiring.venue, wiring.settings, wiring.now
        self.tasks = tasks
        self.leaving = False
        self.failure: Exception | None = None
        self.stopping = anyio.Event()
        self.mailroom = Mailroom(self.fail)
        self.journal = Journal(self.store, recovery, self.mailroom, self.now, wiring.listener)
        identity = opening.identity if opening else self.journal.facts("identity", Identity)[""]
        self.policy = Policy(self.settings, identity, wiring.rng, self.venue.refuses_reused_ids, self.venue.lag)
        self.alerts = Alerts(self.journal, self.now)
        self.risk = Risk(self.journal, wiring.limits, self.venue)
        self.directory = Directory(self, recovery.last_number)
        self.external = ExternalActivity(self)
        self.gateway = Gateway(self, tasks)
        written_at = None if opening else recovery.last_at or identity.opened_at
        self.reconciler = Reconciler(self, written_at, verified=opening is not None)
        self.market = Market(self.venue, self.settings, self.now, self.reconciler.login_refused)
        self.admission = Admission(self)
        self.line = Line(self)
        self.desk = Desk(self)
        self.parents = Parents(self)

    async def start(self, recovery: Recovery, opening: Opening | None) -> None:
        """Returns once the first pass has ended, well or not, or `start_timeout` has passed."""
        for vital in (*[self.journal.run] * self.store.depth, self.mailroom.run):
            self._spawn(vital, vital=True)
        self.mailroom.post(self._recover, recovery)
        if opening is not None:
            self.mailroom.post(self._open, opening)
        oldest = self.external.lookout.oldest(recovery.intents)
        for progress in recovery.intents:
            if any(order.state in (PREPARED, SUBMITTING, UNKNOWN) for order in progress.orders):
                oldest[progress.holding] = min(progress.created_at, oldest.get(progress.holding, progress.created_at))
        for holding, since in oldest.items():
            await self.directory.read_external(holding, since - LOOK_BACK)
        await controls.check_disk(self)
        await self.synced()
        for task in (self.directory.run, self.line.run, self.reconciler.run, self.gateway.listen):
            self._spawn(task)
        self._spawn(lambda: controls.watch_disk(self))
        self._spawn(lambda: controls.prune_bodies(self))
        with anyio.move_on_after(self.settings.start_timeout):
            while not self.reconciler.attempted:
                await self.wait_for(self.reconciler.ended)
        self._spawn(self.directory.fill_filter)
        await self.synced()

    def _recover(self, recovery: Recovery) -> None:
        self.external.install(recovery.external)
        actors = [self.directory.install(progress) for progress in recovery.intents]
        for progress in recovery.intents:
            for order in progress.orders:
                self.risk.reserve(progress.terms, progress.holding, None, order)
        for alert in list(self.alerts.active.values()):
            if alert.code == "actor_failed":
                self.alerts.clear(alert.code, alert.key or "", f"the actor of {alert.key!r} has been restarted")
        for actor in actors:
            actor.receive(Recovered())

    def _open(self, opening: Opening) -> None:
        self.journal.set("identity", opening.identity)
        self.reconciler.passes.set_cursor(opening.activity.cursor)
        for execution in opening.activity.executions:
            self.external.hear(execution, opening=True)
        for report in opening.orders:
            self.external.hear(report, opening=True)
        for adjustment in opening.activity.adjustments:
            self.external.adjust(adjustment, opening=True)
        for holding, held in opening.positions.items():
            if held.quantity:
                self.risk.adjust(holding, held.quantity, "opening")
                self.risk.exposure(holding).position.cost = held.average_price and held.average_price * held.quantity

    def _spawn(self, task: Callable[[], Awaitable[None]], vital: bool = False) -> None:
        async def guarded() -> None:
            try:
                await task()
            except Exception as error:
                self.fail(error, drain=not vital and not isinstance(error, JournalError))

        self.tasks.start_soon(guarded)

    def fail(self, error: Exception, drain: bool = False) -> None:
        self.failure = self.failure if isinstance(self.failure, JournalError) else error
        self.stopping.set()
        if not drain:
            self.close()

    async def synced(self) -> None:
        if syncing := self.journal.syncing():
            await syncing.wait()
        if self.journal.closed:
            raise Restarting

    async def wait_for(self, signal: Signal) -> None:
        if not self.journal.closed:
            await signal.wait()
        if self.journal.closed:
            raise Restarting

    async def drain(self) -> None:
        """D6: give requests under way a bounded time to finish, then commit what they brought."""
        self.leaving = self.failure is None
        self.gateway.closed = self.failure is not None
        # Nobody takes new intents during a drain, so what a standby can finish is left to it.
        if self.leaving and await self.store.has_standby():
            self.gateway.closed = True
        with anyio.move_on_after(self.settings.drain_timeout):
            while not self.journal.closed and (
                self.gateway.in_flight or (not self.gateway.closed and self._unsettled())
            ):
                await anyio.sleep(0.01)
        self.gateway.closed = True
        if syncing := self.journal.syncing():
            await syncing.wait()

    def _unsettled(self) -> bool:
        parents = self.parents.live.values()
        if parents and (not self.journal.idle or any(parent.busy for parent in parents)):
            return True
        return any(
            order.cancelling if order.state in WORKING else order.state in LIVE and not order.unresolved
            for actor in self.directory.live.values()
            for order in actor.progress.orders
        )

    def close(self) -> None:
        """Stop at once: nothing more is decided, committed or sent."""
        self.mailroom.close()
        self.journal.close()
        self.reconciler.ended.wake()
        self.parents.wake()
        self.line.close()
        for actor in self.directory.in_memory():
            actor.wake_waiters()
        self.tasks.cancel_scope.cancel()
