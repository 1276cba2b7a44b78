"""The supervisor: opens the journal and the venue, starts the actors, restarts them within a budget, and stops them."""

import logging
from contextlib import AsyncExitStack, suppress

import anyio
from anyio.abc import TaskGroup

from tradeonce.actors.engine import Engine, Opening, Wiring
from tradeonce.actors.errors import JournalError, LoginNeeded, NotRunning, TradeonceError, VenueError
from tradeonce.actors.identity import new_identity
from tradeonce.actors.mailroom import Restarting, Signal, own_arithmetic
from tradeonce.actors.progress import Status
from tradeonce.actors.records import Entry
from tradeonce.actors.states import SUBMITTING, UNKNOWN

log = logging.getLogger("tradeonce")

RESTARTS = 5
RESTART_WINDOW = 60.0
_FEED_TAIL = 5000


class Supervisor:
    def __init__(self, wiring: Wiring) -> None:
        self.wiring = wiring
        self.engine: Engine | None = None
        """The running actors, or None between their lives."""
        self.failure: Exception | None = None
        self.stopped = anyio.Event()
        self.followers = 0
        self.unknown: list[Status] = []
        self.last_entries: list[Entry] = []
        """The end of the feed, read before the journal closed."""
        self._current: Engine | None = None
        self.leaving = False
        self._changed = Signal()
        self._scope = anyio.CancelScope(shield=True)

    async def ready(self) -> Engine:
        while (engine := self.engine) is None or engine.journal.closed or engine.leaving:
            if self.failure is not None:
                raise self.failure.with_traceback(None)
            if self.leaving or self.stopped.is_set():
                raise NotRunning("the runtime has stopped")
            await self._changed.wait()
        return engine

    def stop(self) -> None:
        self.leaving = True
        if self.engine is not None:
            self.engine.stopping.set()
        else:
            self.kill()

    def kill(self) -> None:
        """Stop without draining, as the death of the process would."""
        self.leaving = True
        if self._current is not None:
            self._current.close()
        self._scope.cancel()

    async def run(self) -> None:
        """Shielded: the runtime owns its intents, so cancelling the caller's block drains them, as leaving does."""
        own_arithmetic()
        with anyio.CancelScope(shield=True):
            async with anyio.create_task_group() as watchers:
                await self._run(watchers)
                watchers.cancel_scope.cancel()

    async def _watch_store(self) -> None:
        try:
            await self.wiring.store.watch(self._step_down)
        except JournalError as error:
            if self.engine is not None:
                self.engine.fail(error)
            elif not self.leaving:
                self.failure = self.failure or error
                if self._current is not None:
                    self._current.fail(error)
                self._scope.cancel()

    def _step_down(self, why: JournalError) -> None:
        if self.engine is not None and not self.leaving:
            self.engine.fail(why, drain=True)

    async def _run(self, watchers: TaskGroup) -> None:
        stack = AsyncExitStack()
        try:
            with self._scope:
                stack.push_async_callback(self.wiring.store.close)
                await self.wiring.store.open()
                watchers.start_soon(self._watch_store)
                if self.wiring.store.may_be_behind:
                    # R5: the first pass looks for the orders that a copy lacks, and must be able to see them.
                    log.warning("the journal was restored or moved, so it waits for the broker's reads to catch up")
                    await anyio.sleep(self.wiring.venue.lag)
                await stack.enter_async_context(self.wiring.venue.opened())
                try:
                    await self._supervise()
                finally:
                    # The venue may hold cancel scopes of its own, so it is left inside ours.
                    await stack.aclose()
        except Exception as error:
            self.failure = error
        finally:
            with anyio.CancelScope(shield=True), suppress(TradeonceError):
                await stack.aclose()
            self.stopped.set()
            self._changed.wake()

    async def _supervise(self) -> None:
        crashes: list[float] = []
        while (error := await self._live_once()) is not None:
            now = anyio.current_time()
            crashes = [at for at in crashes if now - at < RESTART_WINDOW] + [now]
            if isinstance(error, JournalError):
                log.critical("the runtime has stopped: %s", error)
                self.failure = error
                return
            log.error("an actor crashed", exc_info=error)
            if len(crashes) > RESTARTS:
                self.failure = NotRunning(f"the actors crashed {len(crashes)} times in a minute; the last: {error!r}")
                return
            if self.leaving:
                return
            await anyio.sleep(0.05 * len(crashes))

    async def _live_once(self) -> Exception | None:
        recovery = await self.wiring.store.recover()
        opening = None if "identity" in recovery.facts else await self._read_opening()
        async with anyio.create_task_group() as tasks:
            try:
                engine = self._current = Engine(self.wiring, recovery, opening, tasks)
            except JournalError as error:
                return error
            try:
                await engine.start(recovery, opening)
                del recovery, opening
                self.engine = engine
                self._changed.wake()
                await engine.stopping.wait()
                await engine.drain()
            except Restarting:
                pass
            except Exception as error:
                engine.fail(error)
            finally:
                self.engine = None
                engine.close()
        if self.leaving and engine.failure is None:
            after = max(engine.journal.committed_seq - _FEED_TAIL, 0)
            self.last_entries = await self.wiring.store.entries(after, _FEED_TAIL) if self.followers else []
        if self.leaving and engine.parents.live:
            keys = ", ".join(map(repr, list(engine.parents.live)[:10]))
            log.warning("these will make no more orders, exits included, until this journal is opened again: %s", keys)
        self.unknown = [
            actor.durable.status()
            for actor in engine.directory.live.values()
            if any(order.state in (SUBMITTING, UNKNOWN) for order in actor.durable.orders)
        ]
        return engine.failure

    async def _read_opening(self) -> Opening:
        """A new journal cannot start without the broker: it must learn whose it is, and what is held."""
        wiring, venue = self.wiring, self.wiring.venue
        give_up_at = anyio.current_time() + wiring.settings.start_timeout
        while True:
            try:
                with anyio.move_on_after(max(wiring.settings.read_timeout, wiring.settings.start_timeout)):
                    account, activity = await venue.account(), await venue.activity(None)
                    orders, positions = await venue.open_orders(), await venue.positions()
                    await wiring.store.check_new(f"{venue.name} {account}")
                    identity = new_identity(f"{venue.name} {account}", wiring.now(), wiring.rng)
                    return Opening(identity, activity, orders, positions)
                raise VenueError(f"{venue.name} did not answer")
            except VenueError as error:
                if isinstance(error, LoginNeeded) or anyio.current_time() >= give_up_at:
                    raise
            await anyio.sleep(0.5)
