"""Where callers' requests come in: submit, cancel, replace and requeue."""

from __future__ import annotations

import logging
from contextlib import suppress
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import anyio
from msgspec.structs import asdict

from tradeonce.actors import messages as m
from tradeonce.actors.checks import Proposal, charge, check
from tradeonce.actors.errors import (
    InvalidInput,
    KeyConflict,
    Overloaded,
    Refused,
    TradeonceError,
    UnknownKey,
    VenueError,
)
from tradeonce.actors.external import WIDE_SKEW
from tradeonce.actors.gate import Hold
from tradeonce.actors.gateway import failure
from tradeonce.actors.intent import BUY, SELL, Intent
from tradeonce.actors.intent_actor import IntentActor
from tradeonce.actors.limits import Caller, Rules, counts_notional
from tradeonce.actors.mailroom import Restarting
from tradeonce.actors.progress import Progress, Status, Verdict, denial
from tradeonce.actors.reconciler import LOOK_AGE
from tradeonce.actors.states import IntentState
from tradeonce.actors.values import ZERO, label, moment
from tradeonce.actors.venue import Instrument

if TYPE_CHECKING:
    from tradeonce.actors.engine import Engine

log = logging.getLogger("tradeonce")

_DONE = (IntentState.FILLED, IntentState.SATISFIED)
_ADOPTS_AHEAD = 64


class Desk:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._preparing: set[IntentActor] = set()
        self._gathering = 0

    async def actor(self, key: str) -> IntentActor:
        if actor := await self._engine.directory.get(label("key", key)):
            return actor
        raise UnknownKey(f"no intent has the key {key!r}")

    async def submit(self, intent: Intent, caller: Caller | None) -> Status:
        engine, directory = self._engine, self._engine.directory
        instrument: Instrument | None = None
        is_open = True
        while (actor := None if directory.is_new(intent.key) else await directory.get(intent.key)) is None:
            if actor := engine.mailroom.call(self._admit, intent, caller, instrument, is_open):
                return await self._decided(actor)
            if self._gathering >= engine.settings.max_queued:
                raise Overloaded(f"{self._gathering} intents are waiting for the broker's instruments or prices")
            instrument, is_open = await self._gather(intent, caller)
        if differences := actor.progress.intent.differences(intent):
            await engine.synced()
            raise KeyConflict(f"the key {intent.key!r} already names a decision with {'; '.join(differences)}")
        return await self.status(actor, repeat=True)

    async def status(self, actor: IntentActor, repeat: bool = False) -> Status:
        if actor.durable is actor.progress:
            await anyio.lowlevel.checkpoint()
        else:
            await self._engine.synced()
        return actor.durable.status(repeat)

    async def wait(self, key: str, until: float | None) -> Status:
        engine = self._engine
        actor = engine.directory.at_hand(key) or await self.actor(key)
        if not actor.durable.live and actor.durable is actor.progress:
            return actor.durable.status()
        if actor.progress.live:
            event = anyio.Event()
            actor.waiters = [*actor.waiters, event] if actor.waiters else [event]
            timer = None if until is None else engine.mailroom.at(until, event.set)
            try:
                await event.wait()
            finally:
                actor.waiters.remove(event)
                if timer is not None:
                    engine.mailroom.cancel(timer)
            if engine.journal.closed and not engine.leaving:
                raise Restarting
            if actor.durable.orders or actor.durable.verdict:
                return actor.durable.status()
        return await self.status(actor)

    def matching(self, symbol: str | None, strategy: str | None, owner: str | None) -> list[IntentActor]:
        wanted, symbols = symbol if symbol is None else label("symbol", symbol).upper(), self._engine.venue.symbols
        return [
            actor
            for actor in self._engine.directory.live.values()
            if strategy in (None, (progress := actor.progress).intent.strategy)
            and owner in (None, progress.owner)
            and (wanted in (None, progress.intent.symbol.upper()) or (wanted,) == tuple(symbols(progress.holding)))
        ]

    async def cancel(self, actors: list[IntentActor], by: str, reason: str) -> list[Status]:
        self._engine.mailroom.post(self._cancel, actors, m.Cancel(by, reason))
        await self._engine.synced()
        return [actor.durable.status() for actor in actors]

    def _cancel(self, actors: list[IntentActor], message: m.Cancel) -> None:
        for actor in actors:
            actor.receive(message)

    async def replace(self, key: str, revision: int, changes: dict[str, Any], caller: Caller | None) -> Status:
        progress = (await self.actor(key)).progress
        if progress.live and revision > progress.revision:
            instrument, _ = await self._gather(Intent(**asdict(progress.terms) | changes), caller)
            actor = await self.actor(key)
            if self._engine.mailroom.call(self._replace, actor, instrument, revision, changes, caller):
                return await self.status(actor)
        return await self.status(await self.actor(key), repeat=True)

    def _replace(
        self, actor: IntentActor, instrument: Instrument, revision: int, changes: dict[str, Any], caller: Caller | None
    ) -> bool:
        engine, progress, now = self._engine, actor.progress, self._engine.now()
        if not progress.live or progress.cancelled or revision <= progress.revision:
            return False
        terms = Intent(**asdict(progress.terms) | changes)
        self._validate(terms, instrument)
        held = sum((order.reserved for order in progress.orders), ZERO)
        proposal = self._propose(terms, instrument, terms.quantity - progress.filled, now, caller, held=held)
        if (rest := proposal.quantity) > 0:
            verdict = check(engine.risk, proposal)
            plain_sale = terms.side == SELL and not terms.reduce_only and not proposal.rules.allow_short
            if plain_sale and rest > held and engine.risk.exposure(progress.holding).worst(SELL) + rest - held > 0:
                verdict = verdict or denial("allow_short", f"allow_short is off, and selling {rest} could go short")
            if verdict:
                raise Refused(f"{terms.key!r} stands as it was, because {verdict.reason}")
            charge(engine.risk, proposal)
        actor.instrument = instrument
        actor.receive(m.Replace(terms, revision, self._deadline(terms, now, again=True), _name(caller)))
        return True

    async def requeue(self, key: str, caller: Caller | None) -> Status:
        engine, progress = self._engine, (await self.actor(key)).progress
        if not progress.live and progress.state not in _DONE:
            if not (result := await engine.reconciler.reconcile()).read:
                raise VenueError(
                    f"{key!r} was not requeued, because the broker's book could not be read: {result.reason}"
                )
            instrument, is_open = await self._gather(progress.terms, caller)
            await engine.synced()
            with engine.external.pinned():
                await engine.directory.read_external(progress.holding, progress.created_at - WIDE_SKEW)
                actor = await self.actor(key)
                # A concurrent requeue may have come and gone; this one was asked of the state before that.
                if (
                    actor.progress.issued == progress.issued
                    and not actor.progress.live
                    and actor.progress.state not in _DONE
                ):
                    engine.mailroom.call(self._open, actor, instrument, is_open, caller, _name(caller))
                    return await self._decided(actor)
        return await self.status(await self.actor(key), repeat=True)

    async def _decided(self, actor: IntentActor) -> Status:
        """A sale waits for a read of the book. That is quick, so let the caller hear its result."""
        engine = self._engine
        if engine.gateway.held:
            with anyio.move_on_after(LOOK_AGE):
                while engine.gateway.held.get(actor) in (Hold.LOOK, Hold.PASS):
                    await engine.wait_for(engine.reconciler.ended)
        return await self.status(actor)

    def _admit(
        self, intent: Intent, caller: Caller | None, instrument: Instrument | None, is_open: bool
    ) -> IntentActor | None:
        """None if the broker must be read first."""
        engine, market, now = self._engine, self._engine.market, self._engine.now()
        if instrument is None:
            instrument = market.known(engine.venue.listing(intent), now)
            if instrument is None:
                return None
            if _needs_open_market(intent, instrument) and not market.known_open(now):
                return None
            rules = engine.risk.rules(intent, instrument.holding)
            if (rules.scopes or caller) and not all(
                map(market.has_asked, self._to_price(intent, instrument, rules, caller))
            ):
                return None
        number, owner = engine.directory.last_number + 1, caller.name if caller else None
        progress = Progress(number, intent, instrument.holding, now, now, IntentState.PENDING, owner=owner)
        actor = IntentActor(engine, progress, instrument)
        self._open(actor, instrument, is_open, caller, None, now)
        return actor

    def _open(
        self,
        actor: IntentActor,
        instrument: Instrument,
        is_open: bool,
        caller: Caller | None,
        requeued_by: str | None,
        now: float | None = None,
    ) -> None:
        """Check and reserve in one step."""
        engine, progress, again = self._engine, actor.progress, requeued_by is not None
        terms, now = progress.revised or progress.intent, engine.now() if now is None else now
        deadline = self._deadline(terms, now, again)
        orphans = self._orphans(progress) if engine.external.orphans else ()
        if not orphans:
            self._validate(terms, instrument)
            self._refuse_overload(terms, deadline - now)
        proposal = self._propose(terms, instrument, progress.rest, now, caller, requeue=again)
        cancel_at = None if terms.cancel_after is None else moment(terms.cancel_after, now)
        verdict = engine.external.twin(progress) if again else None
        if orphans:
            verdict = Verdict(IntentState.SATISFIED, "adopted", "its order was found at the broker")
        elif cancel_at is not None and cancel_at <= now:
            verdict = verdict or denial("cancel_after", f"its cancel_after time, {terms.cancel_after}, has passed")
        elif not is_open:
            reason = "the market is closed; give a limit_price, or set wait_for_open to queue for the open"
            verdict = verdict or denial("market_closed", reason)
        if (verdict := verdict or check(engine.risk, proposal)) is None:
            charge(engine.risk, proposal)
        if not again:
            engine.directory.last_number = progress.number
            engine.directory.remember(terms.key)
        actor.instrument = instrument
        actor.receive(m.Admit(verdict, deadline, cancel_at, requeued_by), now, checked=True)
        if actor.progress is progress:
            raise RuntimeError(f"the actor of {terms.key!r} could not start")
        for issued, client_id in orphans:
            actor.absorb(engine.external.orphans[client_id], client_id, None, issued)
            actor.receive(m.Tick(now))

    def _orphans(self, progress: Progress) -> list[tuple[int, str]]:
        """R5: orders at the broker that a copy of this journal made for this key."""
        identity, first = self._engine.policy.identity, progress.issued + 1
        ids = (
            (number, identity.client_id(progress.intent.key, number)) for number in range(first, first + _ADOPTS_AHEAD)
        )
        return [(number, client_id) for number, client_id in ids if client_id in self._engine.external.orphans]

    def _propose(
        self,
        terms: Intent,
        instrument: Instrument,
        quantity: Decimal,
        now: float,
        caller: Caller | None,
        requeue: bool = False,
        held: Decimal = ZERO,
    ) -> Proposal:
        rules, market = self._engine.risk.rules(terms, instrument.holding), self._engine.market
        return Proposal(
            terms, instrument, rules, quantity, now, market.fresh_price, market.priced_as, caller, requeue, held
        )

    def _deadline(self, terms: Intent, now: float, again: bool) -> float:
        if terms.deadline is not None and ((deadline := moment(terms.deadline, now)) > now or not again):
            return deadline
        settings = self._engine.settings
        return now + (settings.market_deadline if terms.is_market else settings.priced_deadline)

    def _validate(self, terms: Intent, instrument: Instrument) -> None:
        # An exit is floored to the lot when it is sized (X3).
        if not terms.reduce_only:
            if instrument.lot and terms.quantity % instrument.lot:
                raise InvalidInput(
                    f"quantity {terms.quantity} is not a multiple of {terms.symbol}'s lot, {instrument.lot:f}"
                )
            if terms.quantity < instrument.min_quantity:
                raise InvalidInput(
                    f"quantity {terms.quantity} is below {terms.symbol}'s least, {instrument.min_quantity:f}"
                )
            if terms.limit_price and terms.quantity * terms.limit_price < instrument.min_notional:
                raise InvalidInput(f"the order is worth less than {terms.symbol}'s least, {instrument.min_notional:f}")
        if instrument.tick:
            for name, price in (("limit_price", terms.limit_price), ("stop_price", terms.stop_price)):
                if price is not None and price % instrument.tick:
                    raise InvalidInput(
                        f"{name} {price} is not a multiple of {terms.symbol}'s tick, {instrument.tick:f}"
                    )
        self._engine.venue.check(terms, instrument)

    def _refuse_overload(self, terms: Intent, time_left: float) -> None:
        """D5."""
        engine, settings = self._engine, self._engine.settings
        if engine.leaving:
            raise Restarting
        if time_left <= 0:
            raise InvalidInput(f"the deadline, {terms.deadline}, has passed")
        if not terms.reduce_only:
            if (waiting := engine.gateway.queued + engine.journal.backlog) >= settings.max_queued:
                raise Overloaded(f"{waiting} intents are waiting, and max_queued is {settings.max_queued}")
            if len(engine.directory.live) >= settings.max_live:
                raise Overloaded(f"{settings.max_live} intents are live, which is max_live")
        if (wait := engine.gateway.expected_wait(terms.reduce_only)) > time_left:
            raise Overloaded(
                f"the rate limit would hold this order for {wait:.0f} s, past its deadline of {time_left:.0f} s; "
                "submit the same key later, or with a longer deadline"
            )

    async def _gather(self, terms: Intent, caller: Caller | None) -> tuple[Instrument, bool]:
        """Read what the checks will need: the instrument, whether its market is open, and prices."""
        engine, market = self._engine, self._engine.market
        self._gathering += 1
        try:
            instrument = await market.instrument(engine.venue.listing(terms))
            is_open = not _needs_open_market(terms, instrument) or await market.is_open()
            rules = engine.risk.rules(terms, instrument.holding)
            if symbols := self._to_price(terms, instrument, rules, caller):
                with suppress(VenueError):
                    await market.prices(symbols)
            return instrument, is_open
        finally:
            self._gathering -= 1

    def _to_price(self, terms: Intent, instrument: Instrument, rules: Rules, caller: Caller | None) -> list[str]:
        if terms.reduce_only:
            return []
        if rules.needs_all_prices:
            risk, priced_as = self._engine.risk, self._engine.market.priced_as
            held = [priced_as(name) for name, one in risk.account.items() if one.worst(BUY) or one.worst(SELL)]
            return [instrument.symbol, *held]
        notional = rules.needs_notional or (
            caller and (counts_notional(caller.budget) or counts_notional(caller.run_budget))
        )
        limit_bounds_it = terms.side == BUY and terms.limit_price is not None
        return [instrument.symbol] if rules.needs_last_price or (notional and not limit_bounds_it) else []

    def prepare_later(self, actor: IntentActor) -> None:
        """An order recovered from the journal needs its instrument read again."""
        if actor not in self._preparing:
            self._preparing.add(actor)
            self._engine.tasks.start_soon(self._prepare, actor)

    async def _prepare(self, actor: IntentActor) -> None:
        while actor.progress.live and actor.instrument is None:
            try:
                await self._engine.reconciler.account_verified()
                actor.instrument, _ = await self._gather(actor.progress.terms, None)
            except Exception as error:
                log.warning("%r is held: %s", actor.progress.intent.key, failure(error))
                await anyio.sleep(2)
        self._preparing.remove(actor)
        self._engine.mailroom.post(self._engine.gateway.wake)

    def unpreparable(self, error: Exception) -> Verdict:
        return denial(error.code if isinstance(error, TradeonceError) else "adapter_error", failure(error))


def _name(caller: Caller | None) -> str:
    return caller.name if caller else "caller"


def _needs_open_market(terms: Intent, instrument: Instrument) -> bool:
    return terms.is_market and not (instrument.always_open or terms.wait_for_open)
