"""A caller of the runtime. It notes what it asks for and what it is told, for the checker to hold the runtime to."""

from collections.abc import Awaitable, Callable
from decimal import Decimal
from typing import TypeVar

import trio

from tradeonce.actors.errors import KeyConflict, Overloaded, TradeonceError, UnknownKey
from tradeonce.actors.forms.terms import Form
from tradeonce.actors.intent import Intent
from tradeonce.actors.progress import Status
from tradeonce.embedded import Runtime
from tradeonce.simulation.process import Injected
from tradeonce.simulation.promises import describe
from tradeonce.simulation.timeline import said
from tradeonce.simulation.world import World

_T = TypeVar("_T")
_LONGEST_CALL = 300


class Client:
    """Each call gives None if it was refused, or if the process died before answering."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._promises = world.promises
        self._timeline = world.timeline
        self._requeuing: list[str] = []
        self._resumes = self._resuming = 0

    async def call(self, words: str, key: str | None, call: Callable[[Runtime], Awaitable[_T]]) -> _T | None:
        promises, timeline = self._promises, self._timeline
        process = await self._world.running()
        symbol = promises.intents[key].symbol if key in promises.intents else None
        earlier = promises.statuses.get(key or "")
        timeline.note("caller", symbol, key, words)
        try:
            with trio.fail_after(_LONGEST_CALL):
                result = await call(process.runtime)
        except trio.TooSlowError:
            timeline.fail("stuck", f"{key or ''} {words} never returned".strip(), symbol)
            return None
        except (TradeonceError, Injected) as error:
            timeline.note("caller", symbol, key, words, "raised", repr(error))
            timeline.reached["D5"] += isinstance(error, Overloaded)
            timeline.reached["S2"] += isinstance(error, KeyConflict)
            if isinstance(error, UnknownKey) and earlier is not None:
                timeline.fail("forgotten", f"{key!r} was {describe(earlier)}, and is now unheard of", symbol)
            return None
        if process.dead or process.fenced:
            return None
        if isinstance(result, Status):
            timeline.note("caller", symbol, key, "is told", describe(result))
            promises.answered(earlier, result)
        return result

    async def submit(self, intent: Intent, wait: float | None = None) -> Status | None:
        promises, checker = self._promises, self._world.checker
        promises.ask(intent)
        known, doubts = intent.key in promises.statuses, checker.in_doubt(intent)
        if status := await self.call(f"submit {said(intent)}", intent.key, lambda rt: rt.submit(intent, wait=wait)):
            checker.admitted(intent, status, doubts)
            self._timeline.reached["S7"] += any(order.state == "prepared" for order in status.orders)
            if intent != promises.intents[intent.key] or (known and not status.repeat):
                self._timeline.fail("S2", f"{intent.key!r} was taken as a new decision", intent.symbol)
        return status

    async def submit_form(self, form: Form, wait: float | None = None) -> Status | None:
        self._world.checker.forms.ask(form)
        known = form.key in self._promises.statuses
        status = await self.call(f"submit {form.kind} {said(form)}", form.key, lambda rt: rt.submit(form, wait=wait))
        if status and known and not status.repeat:
            self._timeline.fail("S2", f"{form.key!r} was taken as a new decision")
        return status

    async def status(self, key: str) -> Status | None:
        return await self.call("status", key, lambda rt: rt.status(key))

    async def wait(self, key: str, timeout: float) -> Status | None:
        return await self.call("wait", key, lambda rt: rt.wait(key, timeout))

    async def cancel(self, key: str) -> Status | None:
        requeues, contested = self._promises.requeues[key], key in self._requeuing
        status = await self.call("cancel", key, lambda rt: rt.cancel(key))
        if status and not contested and requeues == self._promises.requeues[key]:
            self._promises.cancelled.add(key)
        return status

    async def cancel_all(self, symbol: str | None = None, strategy: str | None = None) -> None:
        """It must take every intent that matches and could trade, and no other."""
        promises, truth = self._promises, self._world.truth
        known, requeues, contested = [*promises.statuses], promises.requeues.copy(), [*self._requeuing]

        def matches(key: str) -> bool:
            intent = promises.intents[key]
            return symbol in (None, intent.symbol) and strategy in (None, intent.strategy)

        words = f"cancel all in {symbol or 'any symbol'} of {strategy or 'any strategy'}"
        statuses = await self.call(words, None, lambda rt: rt.cancel_all(symbol=symbol, strategy=strategy))
        if statuses is None:
            return
        taken = [status.key for status in statuses]
        for key in (*taken, *known):
            if key in contested or requeues[key] != promises.requeues[key]:
                continue
            if key in taken:
                promises.cancelled.add(key)
                if key in promises.intents and not matches(key):
                    self._timeline.fail("F4", f"{key!r} was cancelled by a call to {words}", symbol)
            elif key in promises.intents and matches(key) and truth.could_trade(key) > truth.excess[key]:
                self._timeline.fail("F4", f"{key!r} could trade, and was left by a call to {words}", symbol)

    async def replace(self, key: str, revision: int, quantity: Decimal, price: Decimal | None = None) -> Status | None:
        self._promises.quantities[key].append((revision, quantity))
        words = f"replace, revision {revision}: {quantity} at {price}"
        return await self.call(
            words, key, lambda rt: rt.replace(key, revision=revision, quantity=quantity, limit_price=price)
        )

    async def requeue(self, key: str) -> Status | None:
        self._promises.requeues[key] += 1
        self._promises.cancelled.discard(key)
        self._requeuing.append(key)
        try:
            return await self.call("requeue", key, lambda rt: rt.requeue(key))
        finally:
            self._requeuing.remove(key)

    async def resolve(self, key: str) -> Status | None:
        return await self.call("resolve", key, lambda rt: rt.resolve(key))

    async def book(self) -> None:
        halted, resumes = self._promises.halted, self._resumes
        if book := await self.call("book", None, lambda rt: rt.book()):
            self._promises.check_book(book, self._world.scenario.symbols)
            if halted and resumes == self._resumes and not book.halted:
                self._timeline.fail("forgotten", "a confirmed halt has ended by itself")

    async def halt(self) -> None:
        async def halt(rt: Runtime) -> bool:
            await rt.halt()
            return True

        resumes, contested = self._resumes, self._resuming
        if await self.call("halt", None, halt) and not contested and resumes == self._resumes:
            self._promises.halted = True

    async def resume(self) -> None:
        self._promises.halted = False
        self._resumes += 1
        self._resuming += 1
        try:
            await self.call("resume", None, lambda rt: rt.resume())
        finally:
            self._resuming -= 1
