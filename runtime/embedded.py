"""`Runtime`: one account and one journal, inside your own process."""

import logging
import math
import os
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack
from decimal import Decimal
from typing import Self, TypeVar, TypeVarTuple

import anyio
from msgspec.structs import replace

from tradeonce.actors import controls
from tradeonce.actors.book import Book, read_book
from tradeonce.actors.controls import Health
from tradeonce.actors.engine import Engine, Wiring
from tradeonce.actors.errors import InvalidInput, JournalError, NotRunning
from tradeonce.actors.feed import follow
from tradeonce.actors.forms.preview import Preview, preview
from tradeonce.actors.forms.terms import Flatten, Form
from tradeonce.actors.intent import Intent
from tradeonce.actors.limits import Caller, Limits
from tradeonce.actors.mailroom import Restarting
from tradeonce.actors.progress import Status
from tradeonce.actors.reconciler import Reconciliation
from tradeonce.actors.records import Entry, Event
from tradeonce.actors.settings import Settings
from tradeonce.actors.states import IntentState, OrderState
from tradeonce.actors.store import ExternalOrder, Filter, Store
from tradeonce.actors.supervisor import Supervisor
from tradeonce.actors.values import Number, choice, label, note, number, positive, tag, whole
from tradeonce.actors.venue import Instrument, Venue
from tradeonce.adapters.stores import store_for

log = logging.getLogger("tradeonce")

_T = TypeVar("_T")
_Args = TypeVarTuple("_Args")

LARGEST_PAGE = 1000
_OUTCOMES = ("not_placed", "cancelled", "filled")


class Runtime:
    """Use it as `async with Runtime(journal, venue) as rt`. Other keywords are fields of `Settings`.

    `by` and `reason`, where a call takes them, are recorded as who asked and why.
    """

    def __init__(
        self,
        journal: str | os.PathLike[str] | Store,
        venue: Venue,
        *,
        limits: Limits | None = None,
        listen: str | None = None,
        token: str | None = None,
        clock: Callable[[], float] = time.time,
        rng: random.Random | None = None,
        **settings: float | None,
    ) -> None:
        if not isinstance(venue, Venue):
            raise InvalidInput(f"venue must be an adapter such as Alpaca(...) or Paper(), not {type(venue).__name__}")
        if unknown := set(settings) - set(Settings.__struct_fields__):
            raise InvalidInput(f"{min(unknown)} is not a setting; these are: {', '.join(Settings.__struct_fields__)}")
        store = journal if isinstance(journal, Store) else store_for(journal)
        chosen = Settings(**settings)  # type: ignore[arg-type]
        self._wiring = Wiring(store, venue, Limits(), chosen, clock, rng or random.SystemRandom(), self._tell_observers)
        self._listen, self._token, self._api = listen, token, AsyncExitStack()
        self.url: str | None = None
        """Where the HTTP API is served, if `listen` was given."""
        self._supervisor: Supervisor | None = None
        self._observers: list[Callable[[list[Entry]], None]] = []
        self.set_limits(limits or Limits())

    async def __aenter__(self) -> Self:
        if self._supervisor is not None and not self._supervisor.stopped.is_set():
            raise InvalidInput("this runtime is already running")
        supervisor = self._supervisor = Supervisor(self._wiring)
        self._tasks = await anyio.create_task_group().__aenter__()
        self._tasks.start_soon(supervisor.run)
        try:
            await supervisor.ready()
            if self._listen is not None:
                from tradeonce.daemon.attach import attach

                self.url = await self._api.enter_async_context(attach(self, self._listen, self._token))
        except BaseException:
            await self._leave(supervisor)
            raise
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        supervisor = self._running()
        await self._leave(supervisor)
        for status in supervisor.unknown:
            text = "%r is still unknown; open this journal again to have it looked up, and do not send it by hand"
            log.warning(text, status.key, extra={"key": status.key})
        if kind is None and supervisor.failure is not None:
            raise supervisor.failure

    async def _leave(self, supervisor: Supervisor) -> None:
        supervisor.stop()
        try:
            with anyio.CancelScope(shield=True):
                await supervisor.stopped.wait()
        finally:
            supervisor.kill()
            try:
                await self._api.aclose()
            finally:
                # The group is not told of the block's exception, so the caller gets it bare, not in an ExceptionGroup.
                await self._tasks.__aexit__(None, None, None)

    @property
    def left_unknown(self) -> list[Status]:
        """After the block: the intents whose orders were still unknown when it ended."""
        return self._running().unknown

    async def stopped(self) -> None:
        """Wait until the runtime stops, and raise the cause if it failed."""
        supervisor = self._running()
        await supervisor.stopped.wait()
        if supervisor.failure is not None:
            raise supervisor.failure

    async def submit(self, intent: Intent | Form, *, wait: float | None = None, caller: Caller | None = None) -> Status:
        """Record the decision and return once it is durable. The same key and terms again is a harmless repeat.

        With `wait`, go on to wait for up to that many seconds, as `wait` does.
        """
        until = None if wait is None else _until("wait", wait)
        if isinstance(intent, Intent):
            status = await self._with(lambda engine: engine.desk.submit(intent, caller))
        else:
            form = _form(intent)
            status = await self._with(lambda engine: engine.parents.submit(form, caller))
        if wait is None or status.final:
            return status
        try:
            later = await self._with(lambda engine: engine.desk.wait(intent.key, until))
        except (NotRunning, JournalError):
            # The decision is recorded, and an error would suggest that it was not.
            return status
        return replace(later, repeat=True) if status.repeat else later

    async def preview(self, intent: Intent | Form, *, caller: Caller | None = None) -> Preview:
        """The orders that `submit` would make now, and any limit they would meet. Nothing is sent or recorded."""
        decision = intent if isinstance(intent, Intent) else _form(intent)
        return await self._with(lambda engine: preview(engine, decision, caller))

    async def flatten(self, key: str, symbol: str | None = None, *, caller: Caller | None = None) -> Status:
        """Cancel our orders and close the position, in one symbol or in all."""
        return await self.submit(Flatten(key=key, symbol=symbol), caller=caller)

    async def children(self, key: str) -> list[Status]:
        """The children that a parent has made so far."""
        return await self._with(lambda engine: engine.parents.children(key))

    async def wait(self, key: str, timeout: float | None = None) -> Status:
        """The status when it is final, or as it stands at the timeout."""
        until = None if timeout is None else _until("timeout", timeout)
        return await self._with(lambda engine: engine.desk.wait(key, until))

    async def status(self, key: str) -> Status:
        async def read(engine: Engine) -> Status:
            return await engine.desk.status(await engine.desk.actor(key))

        return await self._with(read)

    async def history(self, key: str) -> list[Event]:
        """Every record of one intent, attempts included, oldest first."""
        entries = await self._wiring.store.history((await self.status(key)).number)
        return [event for entry in entries for event in entry.events()]

    async def intents(
        self,
        *,
        state: str | Iterable[str] = (),
        symbol: str | None = None,
        strategy: str | None = None,
        owner: str | None = None,
        search: str | None = None,
        before: int | None = None,
        limit: int = 100,
    ) -> list[Status]:
        """Newest first. For the next page, pass the last one's `number` as `before`."""
        states = [choice("state", one, tuple(IntentState)) for one in ([state] if isinstance(state, str) else state)]
        where = Filter(
            states=states,
            symbol=tag("symbol", symbol),
            strategy=tag("strategy", strategy),
            owner=tag("owner", owner),
            search=search and note("search", search),
            before=None if before is None else whole("before", before),
            limit=whole("limit", limit, 1, LARGEST_PAGE),
        )
        await self._with(Engine.synced)
        return [progress.status() for progress in await self._wiring.store.intents(where)]

    async def external_orders(self, *, limit: int = 100) -> list[ExternalOrder]:
        """Orders in the account that are not ours, most recently changed first."""
        await self._with(Engine.synced)
        return await self._wiring.store.external(limit=whole("limit", limit, 1, LARGEST_PAGE))

    async def cancel(self, key: str, *, by: str = "caller", reason: str = "") -> Status:
        """Returns once the wish is durable. The order can still fill until `wait` says that it has ended."""

        async def cancel(engine: Engine) -> Status:
            return (await engine.desk.cancel([await engine.desk.actor(key)], *_who(by, reason)))[0]

        return await self._with(cancel)

    async def cancel_all(
        self,
        *,
        symbol: str | None = None,
        strategy: str | None = None,
        owner: str | None = None,
        by: str = "caller",
        reason: str = "",
    ) -> list[Status]:
        """Cancel every live intent that matches. Orders that are not ours are left alone."""
        wanted = (tag("symbol", symbol), tag("strategy", strategy), tag("owner", owner))
        return await self._with(lambda engine: engine.desk.cancel(engine.desk.matching(*wanted), *_who(by, reason)))

    async def replace(
        self,
        key: str,
        *,
        revision: int,
        quantity: Number | None = None,
        limit_price: Number | None = None,
        stop_price: Number | None = None,
        time_in_force: str | None = None,
        caller: Caller | None = None,
    ) -> Status:
        """New terms for a live intent. `quantity` is the new total, fills included; the first `revision` is 1."""
        given = {
            "quantity": quantity,
            "limit_price": limit_price,
            "stop_price": stop_price,
            "time_in_force": time_in_force,
        }
        changes = {name: value for name, value in given.items() if value is not None}
        if not changes:
            raise InvalidInput(f"replace needs one of {', '.join(given)}")
        revision = whole("revision", revision)
        return await self._with(lambda engine: engine.desk.replace(key, revision, changes, caller))

    async def requeue(self, key: str, *, caller: Caller | None = None) -> Status:
        """Try again for the rest of an intent that ended unfilled, unless someone has made the trade meanwhile."""
        return await self._with(lambda engine: engine.desk.requeue(key, caller))

    async def book(self) -> Book:
        return await self._turn(read_book)

    async def health(self) -> Health:
        """Alerts, the halt, queues and the state of the link to the broker."""
        return await self._turn(controls.read_health)

    async def instrument(self, symbol: str) -> Instrument:
        return await self._with(lambda engine: engine.market.instrument(label("symbol", symbol)))

    async def prices(self, symbols: str | Iterable[str]) -> dict[str, Decimal]:
        """Last prices, read now. A symbol without one is absent."""
        names = [label("symbol", symbol) for symbol in ([symbols] if isinstance(symbols, str) else symbols)]
        return await self._with(lambda engine: engine.market.prices(names, reuse=False))

    async def market_open(self) -> bool:
        return await self._with(lambda engine: engine.market.seems_open())

    async def events(self, after: int = 0) -> AsyncIterator[Event]:
        """Committed records past that sequence number, then new ones as they come, until the runtime stops."""
        async for event in follow(self._running(), whole("after", after)):
            yield event

    def observe(self, observer: Callable[[list[Entry]], None]) -> None:
        """Call `observer` with each commit's entries. It runs on the trading path, so it must be quick."""
        self._observers.append(observer)

    def set_limits(self, limits: Limits) -> None:
        """These apply to every order not yet sent."""
        if not isinstance(limits, Limits):
            raise InvalidInput(f"limits must be a Limits, not {type(limits).__name__}")
        self._wiring.limits = limits
        if self._supervisor is not None and self._supervisor.engine is not None:
            self._supervisor.engine.risk.set_limits(limits)

    async def halt(self, *, cancel: bool = False, by: str = "operator", reason: str = "") -> None:
        """Take no new exposure until `resume`, across restarts. With `cancel`, also cancel every live intent."""
        await self._turn(controls.halt, *_who(by, reason))
        if cancel:
            await self.cancel_all(by=by, reason=reason)

    async def resume(self, *, by: str = "operator", reason: str = "") -> None:
        await self._with(controls.check_disk)
        await self._turn(controls.resume, *_who(by, reason))

    async def reconcile(self, *, by: str = "operator", reason: str = "") -> Reconciliation:
        return await self._with(lambda engine: controls.reconcile(engine, *_who(by, reason)))

    async def resolve(
        self,
        key: str,
        outcome: str = "not_placed",
        *,
        filled: Number | None = None,
        price: Number | None = None,
        by: str = "operator",
        reason: str = "",
    ) -> Status:
        """Settle an unknown order as not_placed, cancelled or filled, unless a fresh lookup finds it."""
        state = OrderState(choice("outcome", outcome, _OUTCOMES))
        quantity = None if filled is None else positive("filled", filled)
        average = None if price is None else positive("price", price)
        return await self._with(
            lambda engine: controls.resolve(engine, key, state, quantity, average, *_who(by, reason))
        )

    async def accept_position(self, symbol: str, *, expected: Number, by: str = "operator", reason: str = "") -> None:
        """End a break by taking the broker's figure, which must be `expected`."""
        name, figure = label("symbol", symbol), number("expected", expected)
        await self._with(lambda engine: controls.accept_position(engine, name, figure, *_who(by, reason)))

    async def dismiss(self, alert: str, *, by: str = "operator", reason: str = "") -> None:
        """End an alert about something that has already happened, such as an overfill."""
        await self._turn(controls.dismiss, note("alert", alert), *_who(by, reason))

    def _running(self) -> Supervisor:
        if self._supervisor is None:
            raise NotRunning("the runtime is not running: use it as `async with Runtime(...) as rt`")
        return self._supervisor

    async def _with(self, call: Callable[[Engine], Awaitable[_T]]) -> _T:
        """Every call is safe to repeat, so one that meets a restart of the actors is simply made again."""
        supervisor = self._supervisor or self._running()
        while True:
            engine = supervisor.engine
            if engine is None or engine.journal.closed or engine.leaving:
                engine = await supervisor.ready()
            try:
                return await call(engine)
            except Restarting:
                continue

    async def _turn(self, turn: Callable[[Engine, *_Args], _T], *args: *_Args) -> _T:
        async def committed(engine: Engine) -> _T:
            result = engine.mailroom.call(turn, engine, *args)
            await engine.synced()
            await anyio.lowlevel.checkpoint()
            return result

        return await self._with(committed)

    def _tell_observers(self, entries: list[Entry]) -> None:
        for observer in self._observers:
            try:
                observer(entries)
            except Exception:
                log.exception("an observer raised")


def _until(name: str, seconds: float) -> float | None:
    if not (type(seconds) in (int, float) and seconds >= 0):
        seconds = math.inf if seconds == math.inf else max(float(number(name, seconds)), 0.0)
    return None if seconds == math.inf else anyio.current_time() + seconds


def _form(form: object) -> Form:
    if not isinstance(form, Form):
        raise InvalidInput(f"submit takes an Intent, or a form such as Target, not {type(form).__name__}")
    return form


def _who(by: str, reason: str) -> tuple[str, str]:
    return label("by", by), note("reason", reason)
