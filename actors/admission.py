"""Makes a new order, or refuses it: validation, overload, then risk's check and reservation in one turn."""

from __future__ import annotations

import logging
from contextlib import suppress
from typing import TYPE_CHECKING

import anyio

from tradeonce.actors import messages as m
from tradeonce.actors.checks import Proposal, charge, check
from tradeonce.actors.errors import (
    InvalidInput,
    KeyConflict,
    Overloaded,
    Refused,
    TradeonceError,
    Unsupported,
    VenueError,
)
from tradeonce.actors.forms.terms import SEPARATOR
from tradeonce.actors.gateway import failure
from tradeonce.actors.intent import BUY, SELL, Intent
from tradeonce.actors.intent_actor import IntentActor
from tradeonce.actors.limits import Caller, Rules, counts_notional
from tradeonce.actors.mailroom import Restarting
from tradeonce.actors.progress import Progress, Verdict, denial
from tradeonce.actors.states import IntentState
from tradeonce.actors.values import ZERO, moment
from tradeonce.actors.venue import Instrument

if TYPE_CHECKING:
    from tradeonce.actors.engine import Engine

log = logging.getLogger("tradeonce")

Gathered = tuple[Instrument, bool]
"""An intent's instrument, and whether its market will take it now."""

MARKET_CLOSED = denial(
    "market_closed", "the market is closed; give a limit_price, or set wait_for_open to queue for the open"
)
RESERVED_KEY = f"{SEPARATOR} in a key is kept for the children of targets, baskets and the like"

_PENDING = IntentState.PENDING
_ADOPTS_AHEAD = 64


class Admission:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._preparing: set[IntentActor] = set()
        self._gathering = 0
        self._traded_as = engine.journal.facts("traded_as:", tuple[str, ...])

    def symbols(self, holding: str) -> tuple[str, ...]:
        """The venue's symbols for a holding, and any other spelling that an intent has used for it."""
        return tuple(dict.fromkeys((*self._engine.venue.symbols(holding), *self._traded_as.get(holding, ()))))

    def admit(
        self, intent: Intent, caller: Caller | None, gathered: Gathered | None, parent: str | None = None
    ) -> IntentActor | None:
        """None if the broker must be read first."""
        engine, market = self._engine, self._engine.market
        if parent is None and SEPARATOR in intent.key:
            raise InvalidInput(RESERVED_KEY)
        now, listing = engine.now(), engine.venue.listing(intent)
        instrument, is_open = gathered or (market.known(listing, now), True)
        if instrument is None:
            return None
        rules = engine.risk.rules(intent, instrument.holding)
        if gathered is None:
            if intent.limit_price is None and _needs_open_market(intent, instrument) and not market.known_open(now):
                return None
            for symbol in self._to_price(intent, instrument, rules, caller):
                if not market.has_asked(symbol):
                    return None
        number, owner = engine.directory.last_number + 1, caller.name if caller else None
        progress = Progress(number, intent, instrument.holding, now, now, _PENDING, owner=owner, parent=parent)
        actor = IntentActor(engine, progress, instrument)
        new = Proposal(intent, instrument, rules, intent.quantity, now, market.fresh_price, market.priced_as, caller)
        self._open(actor, new, is_open)
        engine.directory.admitted(number, intent.key)
        holding, spelt = instrument.holding, self._traded_as.get(instrument.holding, ())
        if actor.progress.orders and listing not in engine.venue.symbols(holding) and listing not in spelt:
            self._traded_as[holding] = (*spelt, listing)
            engine.journal.set(f"traded_as:{holding}", self._traded_as[holding])
        return actor

    def requeue(self, actor: IntentActor, caller: Caller | None, gathered: Gathered) -> None:
        new = self._propose(actor.progress.terms, actor.progress, gathered[0], caller)
        new.requeue = True
        self._open(actor, new, gathered[1])

    def replace(
        self, actor: IntentActor, terms: Intent, revision: int, caller: Caller | None, instrument: Instrument
    ) -> None:
        """The child is checked now, while a refusal can still leave its parent standing."""
        risk, progress = self._engine.risk, actor.progress
        self.validate(terms, instrument)
        new = self._propose(terms, progress, instrument, caller)
        new.held_price = self._propose(progress.terms, progress, instrument, caller).price
        if new.quantity > 0:
            verdict, more = check(risk, new), new.quantity - new.held
            plain_sale = terms.side == SELL and not terms.reduce_only and not new.rules.allow_short
            if plain_sale and more > 0 and risk.exposure(progress.holding).worst(SELL) + more > 0:
                verdict = verdict or denial(
                    "allow_short", f"allow_short is off, and selling {more} more could go short"
                )
            if verdict:
                raise Refused(f"{terms.key!r} stands as it was, because {verdict.reason}")
            charge(risk, new)
        actor.instrument = instrument
        actor.receive(m.Replace(terms, revision, self._deadline(terms, new.now, again=True), _name(caller)))

    def _propose(self, terms: Intent, progress: Progress, instrument: Instrument, caller: Caller | None) -> Proposal:
        engine, market = self._engine, self._engine.market
        rules, rest = engine.risk.rules(terms, instrument.holding), terms.quantity - progress.filled
        held = sum((order.reserved for order in progress.orders), ZERO)
        prices = (market.fresh_price, market.priced_as)
        return Proposal(terms, instrument, rules, rest, engine.now(), *prices, caller, held=held)

    def _open(self, actor: IntentActor, new: Proposal, is_open: bool) -> None:
        engine, progress, terms, now = self._engine, actor.progress, new.intent, new.now
        if engine.leaving and (new.requeue or progress.parent is None):
            raise Restarting
        deadline = self._deadline(terms, now, new.requeue)
        cancel_at = None if terms.cancel_after is None else moment(terms.cancel_after, now)
        verdict = engine.external.twin(progress) if new.requeue else None
        orphans = self._orphans(progress) if engine.external.orphans else ()
        for _, client_id in orphans:
            found = engine.external.orders[engine.external.orphans[client_id]]
            if (found.holding, found.side) != (progress.holding, terms.side):
                raise KeyConflict(f"the key {terms.key!r} already names an order to {found.side} {found.symbol}")
        if orphans:
            verdict = Verdict(IntentState.SATISFIED, "adopted", "its order was found at the broker")
        elif verdict is None:
            self.validate(terms, new.instrument)
            self._refuse_overload(terms, deadline - now)
            if cancel_at is not None and cancel_at <= now:
                verdict = denial("cancel_after", f"its cancel_after time, {terms.cancel_after}, has passed")
            elif not is_open:
                verdict = MARKET_CLOSED
            elif (verdict := check(engine.risk, new)) is None:
                charge(engine.risk, new)
        actor.instrument = new.instrument
        cleared = None if verdict or new.requeue else engine.gateway.clear_at_once(actor)
        actor.receive(m.Admit(verdict, deadline, cancel_at, _name(new.caller) if new.requeue else None, cleared), now)
        if actor.progress is progress:
            raise Refused(f"{terms.key!r} was not recorded, because its actor crashed; the log has the cause")
        if orphans:
            self.adopt(actor)

    def adopt(self, actor: IntentActor) -> None:
        for issued, client_id in self._orphans(actor.progress):
            actor.absorb(self._engine.external.orphans[client_id], client_id, None, issued)
            actor.receive(m.Tick(self._engine.now()))

    def _orphans(self, progress: Progress) -> list[tuple[int, str]]:
        """R5: orders at the broker that a copy of this journal made for this key."""
        engine, numbers = self._engine, range(progress.issued + 1, progress.issued + 1 + _ADOPTS_AHEAD)
        made = ((number, engine.policy.identity.client_id(progress.intent.key, number)) for number in numbers)
        return [(number, client_id) for number, client_id in made if client_id in engine.external.orphans]

    def _deadline(self, terms: Intent, now: float, again: bool) -> float:
        if terms.deadline is not None and ((deadline := moment(terms.deadline, now)) > now or not again):
            return deadline
        settings = self._engine.settings
        return now + (settings.priced_deadline if terms.limit_price or terms.has_trigger else settings.market_deadline)

    def validate(self, terms: Intent, instrument: Instrument) -> None:
        quantity, symbol = terms.quantity, terms.symbol
        # An exit is floored to the lot when it is sized (X3).
        if not terms.reduce_only:
            if instrument.lot and quantity % instrument.lot:
                raise InvalidInput(f"quantity {quantity} is not a multiple of {symbol}'s lot, {instrument.lot:f}")
            if quantity < instrument.min_quantity:
                raise InvalidInput(f"quantity {quantity} is below {symbol}'s least, {instrument.min_quantity:f}")
            if instrument.min_notional and terms.limit_price and quantity * terms.limit_price < instrument.min_notional:
                raise InvalidInput(f"the order is worth less than {symbol}'s least, {instrument.min_notional:f}")
        if instrument.tick:
            for name in ("limit_price", "stop_price", "oco_stop_price", "trail_amount"):
                if (price := getattr(terms, name)) is not None and price % instrument.tick:
                    raise InvalidInput(f"{name} {price} is not a multiple of {symbol}'s tick, {instrument.tick:f}")
        if terms.trail_amount or terms.trail_percent or terms.oco_stop_price:
            venue, feature = self._engine.venue, "oco" if terms.oco_stop_price else "trail"
            if feature not in venue.features:
                lacks = "oco_stop_price; submit an Oco" if terms.oco_stop_price else "trailing stops"
                raise Unsupported(f"{venue.name} has no {lacks}")
        try:
            self._engine.venue.check(terms, instrument)
        except TradeonceError:
            raise
        except Exception as error:
            raise Unsupported(failure(error)) from None

    def _refuse_overload(self, terms: Intent, time_left: float) -> None:
        """D5."""
        engine, settings = self._engine, self._engine.settings
        if time_left <= 0:
            raise InvalidInput(f"the deadline, {terms.deadline}, has passed")
        queued = engine.gateway.queued
        if not terms.reduce_only:
            self.refuse_if_full(queued)
            if len(engine.directory.live) >= settings.max_live:
                raise Overloaded(f"{settings.max_live} intents are live, which is max_live")
        if (wait := engine.gateway.expected_wait(terms.reduce_only, queued)) > time_left:
            raise Overloaded(
                f"the rate limit would hold this order for {wait:.0f} s, past its deadline of {time_left:.0f} s; "
                "submit the same key later, or with a longer deadline"
            )

    def refuse_if_full(self, queued: int) -> None:
        engine = self._engine
        if (waiting := queued + engine.journal.backlog) >= engine.settings.max_queued:
            raise Overloaded(f"{waiting} intents are waiting, and max_queued is {engine.settings.max_queued}")

    async def gather(self, terms: Intent, caller: Caller | None) -> Gathered:
        """Read what the checks will need: the instrument, whether its market is open, and prices."""
        engine, market = self._engine, self._engine.market
        if self._gathering >= engine.settings.max_queued:
            raise Overloaded(f"{self._gathering} intents are waiting for the broker's instruments or prices")
        self._gathering += 1
        try:
            instrument = await market.instrument(engine.venue.listing(terms))
            is_open = not _needs_open_market(terms, instrument) or await market.is_open()
            if symbols := self._to_price(terms, instrument, engine.risk.rules(terms, instrument.holding), caller):
                with suppress(VenueError):
                    await market.prices(symbols)
            return instrument, is_open
        finally:
            self._gathering -= 1

    def _to_price(self, terms: Intent, instrument: Instrument, rules: Rules, caller: Caller | None) -> tuple[str, ...]:
        symbols, currencies = self._to_value(terms, instrument, rules, caller), self._engine.risk.currencies
        if currencies and (symbols if terms.reduce_only else rules.needs_rates or _has_notional_budget(caller)):
            return (*symbols, *dict.fromkeys(currency.symbol for currency in currencies.values()))
        return symbols

    def _to_value(self, terms: Intent, instrument: Instrument, rules: Rules, caller: Caller | None) -> tuple[str, ...]:
        if terms.reduce_only:
            return (instrument.symbol,) if caller and caller.pays_for_exits else ()
        if rules.needs_all_prices:
            risk, priced_as = self._engine.risk, self._engine.market.priced_as
            held = (priced_as(name) for name, one in risk.account.items() if one.worst(BUY) or one.worst(SELL))
            return (instrument.symbol, *held)
        if terms.side == BUY and terms.limit_price and not (terms.oco_stop_price or rules.needs_last_price):
            return ()
        budgeted = _has_notional_budget(caller)
        return (instrument.symbol,) if rules.needs_last_price or rules.needs_notional or budgeted else ()

    def prepare_later(self, actor: IntentActor) -> None:
        """An order recovered from the journal needs its instrument read again."""
        if actor not in self._preparing:
            self._preparing.add(actor)
            self._engine.tasks.start_soon(self._prepare, actor)

    async def _prepare(self, actor: IntentActor) -> None:
        while actor.progress.live and actor.instrument is None:
            try:
                await self._engine.reconciler.account_verified()
                actor.instrument, _ = await self.gather(actor.progress.terms, None)
            except Exception as error:
                log.warning("%r is held: %s", actor.progress.intent.key, failure(error))
                await anyio.sleep(2)
        self._preparing.remove(actor)
        self._engine.mailroom.post(self._engine.gateway.wake)


def _name(caller: Caller | None) -> str:
    return caller.name if caller else "caller"


def _has_notional_budget(caller: Caller | None) -> bool:
    return caller is not None and (counts_notional(caller.budget) or counts_notional(caller.run_budget))


def _needs_open_market(terms: Intent, instrument: Instrument) -> bool:
    return terms.is_market and not (instrument.always_open or terms.wait_for_open)
